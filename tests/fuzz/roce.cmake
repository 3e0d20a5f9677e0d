sv_fuzz_target(roce SOURCES roce.c LIBRARIES sv_packet)
