# How a folder of tests/ declares its programs and tests.

find_library(CMOCKA cmocka REQUIRED)
find_library(SYSTEM_IBVERBS ibverbs REQUIRED)
find_library(SYSTEM_RDMACM rdmacm REQUIRED)

# sv_test(NAME COMMAND WORD... [TIMEOUT SECONDS] [LABELS LABEL...]): runs a command through support/run-test.
# Labels: `outside` runs programs that are not ours, and so is left out of the sanitizer runs; `slow` takes minutes.
function(sv_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" TIMEOUT "COMMAND;LABELS")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/support/run-test ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABELS}"
    ENVIRONMENT "SV_BUILD=${PROJECT_BINARY_DIR};SV_SANITIZE=${SOFTVERBS_SANITIZE}")
endfunction()

# sv_script_test(NAME SCRIPT [ARGS WORD...] [TIMEOUT ...] [LABELS ...]): a script that sources support/lib.sh.
function(sv_script_test name script)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" TIMEOUT "ARGS;LABELS")
  sv_test(${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${arg_ARGS} TIMEOUT ${arg_TIMEOUT} LABELS ${arg_LABELS})
endfunction()

# sv_unit_test(NAME SOURCES FILE... [LIBRARIES sv_FOLDER...] [TIMEOUT ...] [LABELS ...]): cmocka on our own code.
function(sv_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" TIMEOUT "SOURCES;LIBRARIES;LABELS")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} ${CMOCKA})
  sv_test(${name} COMMAND $<TARGET_FILE:${name}> TIMEOUT ${arg_TIMEOUT} LABELS ${arg_LABELS})
endfunction()

# sv_program(NAME SOURCES FILE... [LIBRARIES ...]): an RDMA program linked as a user's is, to the system's libraries.
function(sv_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} ${SYSTEM_RDMACM} ${SYSTEM_IBVERBS} Threads::Threads)
  add_dependencies(${name} softverbs)
endfunction()

# sv_api_test(NAME SOURCES FILE... [LIBRARIES ...] [OPTIONS OPTION...] [TIMEOUT ...] [LABELS ...]):
# such a program with cmocka, run by `softverbs run OPTION...`.
function(sv_api_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" TIMEOUT "SOURCES;LIBRARIES;OPTIONS;LABELS")
  sv_program(${name} SOURCES ${arg_SOURCES} LIBRARIES ${arg_LIBRARIES} ${CMOCKA})
  sv_test(${name} COMMAND softverbs run ${arg_OPTIONS} -- $<TARGET_FILE:${name}>
    TIMEOUT ${arg_TIMEOUT} LABELS ${arg_LABELS})
endfunction()
