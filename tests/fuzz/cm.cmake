sv_fuzz_target(cm SOURCES cm.c ../cm/network.c LIBRARIES sv_cm)
