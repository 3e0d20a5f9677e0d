sv_program(soak SOURCES supervisor.c worker.c links.c xrc_lane.c LIBRARIES api_harness)

sv_script_test(soak_one_host place.sh ARGS one-host 50 1 TIMEOUT 300)
sv_script_test(soak_rings_only place.sh ARGS rings-only 25 2 TIMEOUT 300)
sv_script_test(soak_wire place.sh ARGS wire 40 3 TIMEOUT 300)

sv_program(soak_threads SOURCES threads.c LIBRARIES api_harness)
set(run_threads -- $<TARGET_FILE:soak_threads>)
sv_test(soak_threads COMMAND env API_JOBS=2 softverbs run --quiet ${run_threads})
sv_test(soak_threads_rings_only COMMAND env API_JOBS=2 API_REFUSE_CMA=1 softverbs run --quiet ${run_threads})
sv_test(soak_threads_map_memory COMMAND env API_JOBS=2 softverbs run --quiet --map-memory ${run_threads} LABELS slow)
