# What one QP, one life of a QP or one thread does must not reach another.
sv_program(isolation_cases SOURCES fairness_test.c lock_test.c psn_test.c reset_test.c ../robust/crowd.c LIBRARIES cm_ids)
