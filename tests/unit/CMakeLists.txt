# base/ and core/, each on its own. The simulator's world stands in for core's host.
sv_unit_test(unit_base SOURCES base_test.c LIBRARIES sv_base)
sv_unit_test(unit_copy SOURCES copy_test.c LIBRARIES sv_base)
# The copies that processors other than x86-64 use. TSan does not survive their longjmp out of a signal handler.
if(NOT SOFTVERBS_SANITIZE STREQUAL "thread")
  sv_unit_test(unit_copy_portable SOURCES copy_test.c ${PROJECT_SOURCE_DIR}/src/base/copy.c)
  target_compile_definitions(unit_copy_portable PRIVATE SV_PORTABLE_COPY)
endif()
foreach(part keys queues tags)
  sv_unit_test(unit_${part} SOURCES ${part}_test.c LIBRARIES sim_world)
endforeach()
