sv_fuzz_target(ring SOURCES ring.c LIBRARIES sv_link_shm sim_world)
