# Each example also builds alone: cc NAME.c loopback.c -libverbs
foreach(name extended_polling stale_key tag_matching xrc)
  sv_program(example_${name} SOURCES ${name}.c loopback.c)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

sv_program(example_failover SOURCES failover.c)
set_target_properties(example_failover PROPERTIES OUTPUT_NAME failover)
