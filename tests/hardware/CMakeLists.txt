# Real devices: the front on a stand-in, and then in guests on the kernel's rxe, siw and vmw_pvrdma.
sv_program(hardware_subject SOURCES subject.c)

# It comes before a sanitizer's runtime, which calls getenv as it starts.
add_library(hardware_stand_in SHARED stand_in.c)
target_compile_options(hardware_stand_in PRIVATE -fno-sanitize=all)
target_link_options(hardware_stand_in PRIVATE -fno-sanitize=all)
sv_script_test(hardware_front front.sh)
