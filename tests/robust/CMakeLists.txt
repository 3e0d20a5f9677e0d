sv_program(robust_cases SOURCES crowd.c death_test.c fork_test.c host_test.c memory_test.c signal_test.c thread_test.c
  LIBRARIES api_harness)
foreach(topic death fork host memory signal thread)
  sv_test(robust_${topic} COMMAND softverbs run -- $<TARGET_FILE:robust_cases> ${topic}_)
endforeach()
sv_test(robust_rings_only COMMAND env API_REFUSE_CMA=1 softverbs run -- $<TARGET_FILE:robust_cases> memory_ death_)

sv_program(robust_scale SOURCES crowd.c limit_test.c scale_test.c LIBRARIES api_harness)
sv_test(robust_limits COMMAND env API_JOBS=2 softverbs run --quiet -- $<TARGET_FILE:robust_scale> limit_
  LABELS slow)
sv_test(robust_scale COMMAND env API_JOBS=1 softverbs run -- $<TARGET_FILE:robust_scale> scale_ TIMEOUT 300 LABELS slow)

# It replaces malloc, as the sanitizers do.
if(NOT SOFTVERBS_SANITIZE)
  sv_program(robust_starved SOURCES crowd.c famine.c starved_test.c LIBRARIES api_harness)
  set_target_properties(robust_starved PROPERTIES ENABLE_EXPORTS ON)
  sv_test(robust_starved COMMAND softverbs run --quiet -- $<TARGET_FILE:robust_starved>)
endif()

add_executable(robust_unload unload.c)
target_link_libraries(robust_unload PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(robust_unload softverbs)
sv_test(robust_unload COMMAND $<TARGET_FILE:robust_unload>)

sv_script_test(robust_containers containers.sh LABELS slow)
sv_script_test(robust_users users.sh LABELS outside)
set_property(TEST robust_users APPEND PROPERTY ENVIRONMENT SV_KEEP_ROOT=1)
