# The engine in a simulated world. `sim_engine --seeds 10000` is the long form.
add_library(sim_world STATIC world.c link.c objects.c fastpath.c direct.c)
target_include_directories(sim_world PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(sim_world PUBLIC sv_engine)

add_executable(sim_engine main.c reliable.c unreliable.c tagged.c)
target_link_libraries(sim_engine PRIVATE sim_world)
set(seeds 300)
if(SOFTVERBS_SANITIZE)
  set(seeds 30)
endif()
sv_test(sim_engine COMMAND $<TARGET_FILE:sim_engine> --seeds ${seeds})

sv_unit_test(sim_cases SOURCES cases_test.c LIBRARIES sim_world)
sv_unit_test(sim_congestion SOURCES congestion_test.c LIBRARIES sim_world)
