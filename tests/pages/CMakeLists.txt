# --map-memory: the moving of pages, with each hazard that it has.
sv_unit_test(pages_mover SOURCES mover_test.c LIBRARIES sv_os)
sv_unit_test(pages_mappings SOURCES mappings_test.c LIBRARIES sv_os)
sv_unit_test(pages_restartable SOURCES restartable_test.c LIBRARIES sv_os)

sv_program(pages_peers SOURCES peers_test.c LIBRARIES api_harness sv_os)
sv_test(pages_peers COMMAND softverbs run --map-memory -- $<TARGET_FILE:pages_peers>)
