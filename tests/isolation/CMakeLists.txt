# What one QP, one life of a QP or one thread does must not reach another.
sv_program(isolation_cases SOURCES answer_test.c fairness_test.c lock_test.c psn_test.c reset_test.c 
  ../robust/crowd.c LIBRARIES cm_ids)

set(run_cases softverbs run -- $<TARGET_FILE:isolation_cases>)
sv_test(isolation_locks COMMAND ${run_cases} lock_)
sv_test(isolation_resets COMMAND ${run_cases} psn_ reset_)
sv_test(isolation_resets_rings_only COMMAND env API_REFUSE_CMA=1 ${run_cases} answer_ psn_ reset_)
sv_test(isolation_resets_map_memory COMMAND env SOFTVERBS_MAP_MEMORY=1 ${run_cases} psn_ reset_ LABELS slow)
# Three of these take 512 MiB each.
sv_test(isolation_fairness COMMAND env API_JOBS=2 ${run_cases} fair_ TIMEOUT 300 LABELS slow)
sv_test(isolation_fairness_rings_only COMMAND env API_JOBS=2 API_REFUSE_CMA=1 ${run_cases} fair_beside_a_large TIMEOUT 300
  LABELS slow)
