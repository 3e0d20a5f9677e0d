# Real devices: the front on a stand-in, and then in guests on the kernel's rxe, siw and vmw_pvrdma.
sv_program(hardware_subject SOURCES subject.c)

# It comes before a sanitizer's runtime, which calls getenv as it starts.
add_library(hardware_stand_in SHARED stand_in.c)
target_compile_options(hardware_stand_in PRIVATE -fno-sanitize=all)
target_link_options(hardware_stand_in PRIVATE -fno-sanitize=all)
sv_script_test(hardware_front front.sh)

sv_program(hardware_survey SOURCES survey.c)
foreach(device rxe pvrdma)
  sv_script_test(hardware_in_${device} in-${device}.sh TIMEOUT 1500 LABELS outside interop)
  set_tests_properties(hardware_in_${device} PROPERTIES RUN_SERIAL ON)
  set_property(TEST hardware_in_${device} APPEND PROPERTY ENVIRONMENT SV_KEEP_ROOT=1)
endforeach()
