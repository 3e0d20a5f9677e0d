sv_fuzz_target(rsocket SOURCES rsocket.c
  ${PROJECT_SOURCE_DIR}/src/rsocket/wire.c ${PROJECT_SOURCE_DIR}/src/rsocket/flow.c)
