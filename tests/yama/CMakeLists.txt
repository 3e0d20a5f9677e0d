sv_program(yama_subject SOURCES subject.c)
sv_script_test(yama_guest guest.sh TIMEOUT 600 LABELS outside interop)
set_property(TEST yama_guest APPEND PROPERTY ENVIRONMENT SV_KEEP_ROOT=1)
