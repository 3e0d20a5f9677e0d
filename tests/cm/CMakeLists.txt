# The connection manager: its codec and state machines alone, then librdmacm, then the programs that use it.
sv_unit_test(cm_mad SOURCES mad_test.c LIBRARIES sv_packet)
sv_unit_test(cm_machine SOURCES machine_test.c network.c LIBRARIES sv_cm)
sv_unit_test(cm_simulation SOURCES simulation.c network.c LIBRARIES sv_cm)
