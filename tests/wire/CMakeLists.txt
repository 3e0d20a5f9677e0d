# The wire: the codec and the link alone, then real programs between network namespaces.
sv_unit_test(wire_codec SOURCES codec_test.c LIBRARIES sv_packet)

add_executable(wire_link_test link_test.c)
target_include_directories(wire_link_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(wire_link_test PRIVATE sv_link ${CMOCKA})
sv_script_test(wire_link link.sh)

sv_program(wire_traffic SOURCES traffic.c)
