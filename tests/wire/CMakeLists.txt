# The wire: the codec alone, then real programs between network namespaces.
add_executable(wire_codec codec_test.c)
target_link_libraries(wire_codec PRIVATE sv_packet cmocka)
target_compile_definitions(wire_codec PRIVATE CAPTURES="${CMAKE_CURRENT_SOURCE_DIR}/captures")
add_test(NAME wire_codec COMMAND wire_codec)
