sv_fuzz_target(engine SOURCES engine.c LIBRARIES sim_world)
