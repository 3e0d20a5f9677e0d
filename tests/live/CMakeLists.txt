# Faults that are set while a program runs, by softverbs.h and by `softverbs fault`; and those of devices and ports.
sv_program(live_cases SOURCES header_test.c devices_test.c ports_test.c ../diag/said.c LIBRARIES cm_ids ${CMAKE_DL_LIBS})
target_include_directories(live_cases PRIVATE ${PROJECT_BINARY_DIR}/include)
sv_test(live_cases COMMAND softverbs run -- $<TARGET_FILE:live_cases>)

sv_program(live_subject SOURCES subject.c LIBRARIES ${CMAKE_DL_LIBS})
target_include_directories(live_subject PRIVATE ${PROJECT_BINARY_DIR}/include)
sv_script_test(live_command command.sh LABELS outside)
