# That the benchmark works. No figure is judged here.
sv_script_test(bench_runs runs.sh LABELS outside)
sv_test(bench_arithmetic COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/arithmetic.py LABELS outside)
