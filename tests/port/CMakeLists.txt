# Other kinds of programs and projects. The scripts without a suffix try other systems, for `make portability` and `make debian13`.
add_executable(spawner spawner.c)
sv_script_test(port_programs programs.sh LABELS outside)
sv_script_test(port_sysfs sysfs.sh LABELS outside)

# The test builds this itself; here it gets the project's warnings and lint.
sv_program(kit_hello SOURCES ${PROJECT_SOURCE_DIR}/examples/project/hello.c)
sv_script_test(port_kit kit.sh LABELS outside)
set_tests_properties(port_kit PROPERTIES FIXTURES_REQUIRED packages)

# Not through run-test, whose user cannot write the build's list of installed files.
add_test(NAME port_uninstall COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/uninstall.sh ${PROJECT_BINARY_DIR})
set_tests_properties(port_uninstall PROPERTIES LABELS outside)
