# --chaos: the ordering model in the simulator, each behaviour through the verbs, and others' programs under it.
add_executable(chaos_model model.c)
target_link_libraries(chaos_model PRIVATE sim_world sv_chaos)
set(seeds 300)
if(SOFTVERBS_SANITIZE)
  set(seeds 40)
endif()
sv_test(chaos_model COMMAND $<TARGET_FILE:chaos_model> ${seeds})

sv_program(chaos_cases SOURCES behaviours_test.c ../diag/said.c LIBRARIES api_harness)
sv_test(chaos_cases COMMAND softverbs run -- $<TARGET_FILE:chaos_cases>)
sv_script_test(chaos_programs programs.sh ARGS 1 LABELS outside TIMEOUT 300)
