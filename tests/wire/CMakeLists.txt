# The wire: the codec and the link alone, then real programs between network namespaces.
sv_unit_test(wire_codec SOURCES codec_test.c LIBRARIES sv_packet)

add_executable(wire_link_test link_test.c)
target_include_directories(wire_link_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(wire_link_test PRIVATE sv_link_roce ${CMOCKA})
sv_script_test(wire_link link.sh)

sv_program(wire_traffic SOURCES traffic.c)
sv_script_test(wire_port port.sh)
sv_script_test(wire_kills kills.sh TIMEOUT 300)
sv_script_test(wire_loss_2 loss.sh ARGS 2 9000 6 500)
sv_script_test(wire_loss_10 loss.sh ARGS 10 1500 4 200)
sv_script_test(wire_strays strays.sh LABELS outside)
sv_script_test(wire_capture capture.sh LABELS outside)

set(verbs send write read atomic)
foreach(mtu 1500 9000)
  foreach(family 4 6)
    list(POP_FRONT verbs verb)
    sv_script_test(wire_tools_${mtu}_ipv${family} tools.sh ARGS ${mtu} ${family} ${verb} LABELS outside)
    sv_script_test(wire_api_${mtu}_ipv${family} api.sh ARGS ${mtu} ${family} TIMEOUT 300 LABELS slow)
  endforeach()
endforeach()

set(tools ${PROJECT_SOURCE_DIR}/tests/tools)
sv_test(wire_pingpong_1500_ipv6 COMMAND ${tools}/pingpong.sh two-hosts 1500 6 LABELS outside)
sv_test(wire_pingpong_9000_ipv4 COMMAND ${tools}/pingpong.sh two-hosts 9000 4 LABELS outside)

# The emulated guest needs a core to itself, or its peers time out.
sv_script_test(wire_interop interop.sh TIMEOUT 900 LABELS outside interop)
set_tests_properties(wire_interop PROPERTIES RUN_SERIAL ON)
set_property(TEST wire_interop APPEND PROPERTY ENVIRONMENT SV_KEEP_ROOT=1)
