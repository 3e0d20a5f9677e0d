# --strict with the allocator's hooks, --suppress, and what the sanitizers are told.
sv_unit_test(strict_intervals SOURCES intervals_test.c LIBRARIES sv_strict)

sv_program(strict_cases SOURCES found.c memory_test.c requests_test.c ../diag/said.c LIBRARIES api_harness)
sv_test(strict_cases COMMAND softverbs run --strict -- $<TARGET_FILE:strict_cases>)
sv_script_test(strict_sanitizers sanitizers.sh LABELS outside)
sv_script_test(strict_sanitizers_clang sanitizers.sh ARGS clang LABELS outside clang)
sv_test(strict_known COMMAND env "SV_STACK_OPTIONS=--strict --quiet --suppress known"
  ${PROJECT_SOURCE_DIR}/tests/stacks/mpi.sh ucx 1 LABELS outside)
