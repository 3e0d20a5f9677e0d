# The harness supplies main(). Other folders link it too, and include "api/harness/harness.h".
file(GLOB harness CONFIGURE_DEPENDS harness/*.c)
add_library(api_harness STATIC ${harness})

file(GLOB cases CONFIGURE_DEPENDS *.c)
sv_program(api_cases SOURCES ${cases} LIBRARIES api_harness)

# The sanitizer runs take the four main modes; the label `slow` spares them the rest.
set(run_cases softverbs run -- $<TARGET_FILE:api_cases>)
sv_test(api_processes COMMAND ${run_cases})
sv_test(api_threads COMMAND env API_PEER=thread ${run_cases})
sv_test(api_without_cma COMMAND env API_REFUSE_CMA=1 ${run_cases} LABELS slow)
sv_test(api_one_core COMMAND env API_ONE_CORE=1 ${run_cases} LABELS slow)
sv_test(api_map_memory COMMAND softverbs run --map-memory -- $<TARGET_FILE:api_cases>)
# Only cases in which nothing fails: a lost NAK turns any error into IBV_WC_RETRY_EXC_ERR, as it does on hardware.
sv_test(api_lossy COMMAND softverbs run --fault drop=3% --fault duplicate=3% --fault reorder=3% --seed 1 --
  $<TARGET_FILE:api_cases> transfer_rc transfer_xrc atomics_ post_order srq_keeps tm_races tm_long_messages
  tm_rendezvous_many tm_rendezvous_of xrc_one_queue LABELS slow)
sv_script_test(api_roce one_host.sh ARGS --roce)
sv_script_test(api_wire_only one_host.sh ARGS --roce --wire-only LABELS slow)
sv_script_test(examples examples.sh)
