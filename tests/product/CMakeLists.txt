sv_unit_test(product_settings SOURCES settings_test.c LIBRARIES sv_base)
sv_unit_test(product_fabric_dir SOURCES fabric_dir_test.c LIBRARIES sv_os)

sv_api_test(product_newer SOURCES newer_test.c OPTIONS --log explanations)

sv_program(product_release SOURCES release_test.c LIBRARIES api_harness sv_link)
sv_test(product_release COMMAND softverbs run -- $<TARGET_FILE:product_release>)

sv_program(stateless SOURCES stateless.c)
sv_script_test(product_stateless stateless.sh)

# Not through run-test: this reads the static libraries, which a copy of the build leaves out.
if(NOT SOFTVERBS_SANITIZE)
  add_test(NAME product_layering COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layering.py ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
endif()
sv_script_test(product_symbols symbols.sh LABELS outside)
sv_script_test(product_launcher launcher.sh LABELS outside)

add_executable(glob glob.c)
sv_script_test(product_view view.sh LABELS outside)
# The test compiles this itself; here it gets the project's warnings and lint.
sv_program(loopback SOURCES loopback.c)
sv_script_test(product_debuggers debuggers.sh LABELS outside)
# `make test` leaves out the label `clang`, to spare users its packages. CI runs it.
sv_script_test(product_debuggers_clang debuggers.sh ARGS clang LABELS outside clang)

add_test(NAME product_package COMMAND ${PROJECT_SOURCE_DIR}/tools/package ${PROJECT_BINARY_DIR}/packages)
set_tests_properties(product_package PROPERTIES ENVIRONMENT BUILD=${PROJECT_BINARY_DIR} FIXTURES_SETUP packages
  LABELS outside)
sv_script_test(product_install install.sh LABELS outside)
set_tests_properties(product_install PROPERTIES FIXTURES_REQUIRED packages)
