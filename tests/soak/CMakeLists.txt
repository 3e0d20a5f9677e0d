sv_program(soak SOURCES supervisor.c worker.c links.c xrc_lane.c LIBRARIES api_harness)

sv_script_test(soak_one_host place.sh ARGS one-host 50 1 TIMEOUT 300)
sv_script_test(soak_rings_only place.sh ARGS rings-only 25 2 TIMEOUT 300)
sv_script_test(soak_wire place.sh ARGS wire 40 3 TIMEOUT 300)
