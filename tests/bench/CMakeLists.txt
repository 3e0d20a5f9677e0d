# That the benchmark works. No figure is judged here. `make test` leaves out the label `bench`, which needs more packages.
sv_script_test(bench_runs runs.sh LABELS outside bench)
sv_test(bench_arithmetic COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/arithmetic.py LABELS outside)
