sv_fuzz_target(fault_spec SOURCES fault_spec.c LIBRARIES sv_diag)
