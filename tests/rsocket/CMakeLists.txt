sv_unit_test(rsocket_protocol SOURCES protocol_test.c
  ${PROJECT_SOURCE_DIR}/src/rsocket/wire.c ${PROJECT_SOURCE_DIR}/src/rsocket/flow.c)

add_library(rsocket_support STATIC sockets.c)
target_include_directories(rsocket_support PRIVATE ${PROJECT_SOURCE_DIR}/tests)
foreach(topic connect stream iomap datagram poll)
  sv_api_test(rsocket_${topic} SOURCES ${topic}_test.c LIBRARIES rsocket_support ${CMAKE_DL_LIBS})
endforeach()

sv_script_test(rsocket_tools tools.sh LABELS outside)
