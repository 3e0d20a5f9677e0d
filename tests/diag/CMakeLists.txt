sv_unit_test(diag_parsers SOURCES parsers_test.c LIBRARIES sv_diag)

sv_program(diag_cases SOURCES said.c cm_test.c completions_test.c faults_test.c probes_test.c profiles_test.c
  refusals_test.c
  strict_test.c LIBRARIES api_harness)
sv_test(diag_cases COMMAND softverbs run -- $<TARGET_FILE:diag_cases>)

sv_program(diag_subject SOURCES subject.c)
sv_script_test(diag_launcher launcher.sh)
sv_script_test(diag_looking looking.sh)
sv_script_test(diag_programs programs.sh LABELS outside)

add_executable(error_reference error_reference.c)
target_link_libraries(error_reference PRIVATE sv_base)
add_custom_target(error_reference_update COMMAND error_reference > ${PROJECT_SOURCE_DIR}/docs/errors.md)
sv_script_test(diag_error_reference error_reference.sh)
