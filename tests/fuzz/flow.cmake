sv_fuzz_target(flow SOURCES flow.c LIBRARIES sv_flow)
