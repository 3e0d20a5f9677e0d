# The benchmark's own programs. Like any client, they link the system's libraries and run under the launcher.
add_library(bench_harness STATIC harness.c)
add_library(bench_device STATIC device.c)
target_link_libraries(bench_device PUBLIC bench_harness -libverbs)

function(bench_program name)
  add_executable(bench_${name} ${name}.c)
  target_link_libraries(bench_${name} PRIVATE ${ARGN})
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endfunction()

bench_program(limits bench_harness)
bench_program(connect bench_harness -lrdmacm -libverbs)
bench_program(pingpong bench_device)
bench_program(polling bench_device)
bench_program(scale bench_device)
