# Raw packets: the pure module against a model, then the verbs on each path, then others' programs and a second host.
sv_unit_test(raw_model SOURCES model_test.c LIBRARIES sv_flow)

file(GLOB cases CONFIGURE_DEPENDS *_cases.c)
sv_program(raw_cases SOURCES ${cases} frames.c LIBRARIES api_harness)
sv_script_test(raw_paths paths.sh)
sv_program(raw_station SOURCES station.c frames.c LIBRARIES api_harness)
sv_script_test(raw_hosts hosts.sh)
sv_script_test(raw_perftest perftest.sh LABELS outside)
