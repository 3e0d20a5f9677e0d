# Waits that break no rule are explained with no option.
sv_program(stall_cases SOURCES stalls_test.c ../diag/said.c LIBRARIES api_harness)
sv_test(stall_cases COMMAND softverbs run -- $<TARGET_FILE:stall_cases>)
sv_script_test(stall_paths paths.sh LABELS outside)
