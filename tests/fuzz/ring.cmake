sv_fuzz_target(ring SOURCES ring.c LIBRARIES sv_link sim_world)
