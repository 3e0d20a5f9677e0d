# Fuzz targets. Each NAME.cmake in this folder declares one.
option(SOFTVERBS_FUZZ "Link the fuzz targets with libFuzzer; tests/fuzz/run sets it" OFF)

add_custom_target(fuzzers)

# sv_fuzz_target(NAME SOURCES FILE... LIBRARIES TARGET...): the program fuzz_NAME, from sources that define
# LLVMFuzzerTestOneInput(), and the test fuzz_NAME, which replays the files in corpus/NAME.
function(sv_fuzz_target name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(fuzz_${name} ${arg_SOURCES})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES})
  add_dependencies(fuzzers fuzz_${name})
  if(SOFTVERBS_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
    set_tests_properties(fuzz_${name} PROPERTIES TIMEOUT 120 LABELS "fuzz;sanitize")
  endif()
endfunction()

file(GLOB declarations CONFIGURE_DEPENDS *.cmake)
foreach(declaration ${declarations})
  include(${declaration})
endforeach()
