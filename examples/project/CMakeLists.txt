# A project of its own that builds on an installed softverbs. Copy this folder anywhere, and run:
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.18)
project(hello_rdma C)
find_package(softverbs REQUIRED)
enable_testing()

# As it would ship, linked to the system's libraries. Only its test has the software device.
add_executable(hello hello.c)
target_link_libraries(hello PRIVATE rdmacm ibverbs)
softverbs_add_test(NAME launched OPTIONS --strict --expect-traffic COMMAND hello "a private fabric")

# These two run with no launcher.
add_executable(hello_linked hello.c)
target_link_libraries(hello_linked PRIVATE softverbs::softverbs)
add_test(NAME linked COMMAND hello_linked)

add_executable(hello_static hello.c)
target_link_libraries(hello_static PRIVATE softverbs::static)
add_test(NAME static COMMAND hello_static)
