# Hosts on real networks: crowds, bottlenecks, delay, and links that come and go. Each case makes its own namespaces.
sv_program(network_cases SOURCES hosts.c congestion_test.c unreliable_test.c port_test.c ../robust/crowd.c LIBRARIES cm_ids)
set_target_properties(network_cases PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(network_cases bench_delay_line)

sv_script_test(network_ports cases.sh ARGS port_ devices_)
sv_script_test(network_congestion cases.sh ARGS crowd_ path_ unreliable_ TIMEOUT 300 LABELS slow)
sv_script_test(network_failover failover.sh)
