sv_fuzz_target(profile SOURCES profile.c LIBRARIES sv_diag)
