# find_package(softverbs) gives:
#
#   softverbs::softverbs  libibverbs and librdmacm, for a program that runs with no launcher
#   softverbs::static     the same, inside the program
#   softverbs::launcher   the softverbs command
#   softverbs_add_test()  add_test(), with the test under `softverbs run --private`

if(NOT TARGET softverbs::softverbs)
  get_filename_component(_softverbs_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)
  set(_softverbs_libraries "${_softverbs_prefix}/lib/softverbs")

  add_library(softverbs::softverbs INTERFACE IMPORTED)
  set_target_properties(softverbs::softverbs PROPERTIES
    INTERFACE_LINK_DIRECTORIES "${_softverbs_libraries}"
    INTERFACE_LINK_LIBRARIES -lsoftverbs)

  add_library(softverbs::static STATIC IMPORTED)
  set_target_properties(softverbs::static PROPERTIES
    IMPORTED_LOCATION "${_softverbs_libraries}/libsoftverbs.a"
    INTERFACE_LINK_LIBRARIES "-pthread;-ldl;-lrt")

  if(EXISTS "${_softverbs_prefix}/include")
    set_target_properties(softverbs::softverbs softverbs::static PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES "${_softverbs_prefix}/include")
  endif()

  add_executable(softverbs::launcher IMPORTED)
  set_target_properties(softverbs::launcher PROPERTIES IMPORTED_LOCATION "${_softverbs_prefix}/bin/softverbs")
  unset(_softverbs_prefix)
  unset(_softverbs_libraries)
endif()

# softverbs_add_test(NAME name [OPTIONS option...] [WORKING_DIRECTORY dir] COMMAND program [argument...])
# The test gets a fabric of its own. The program may be a target, and OPTIONS are those of `softverbs run`.
function(softverbs_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;WORKING_DIRECTORY" "OPTIONS;COMMAND")
  if(NOT DEFINED arg_NAME OR NOT DEFINED arg_COMMAND OR DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: softverbs_add_test(NAME name [OPTIONS option...] [WORKING_DIRECTORY dir] COMMAND program...)")
  endif()
  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()
  list(GET arg_COMMAND 0 program)
  if(TARGET "${program}")
    string(REGEX REPLACE "^[^;]+(.*)$" "$<TARGET_FILE:${program}>\\1" arg_COMMAND "${arg_COMMAND}")
  endif()
  add_test(NAME "${arg_NAME}" COMMAND softverbs::launcher run --private ${arg_OPTIONS} -- ${arg_COMMAND}
    WORKING_DIRECTORY "${arg_WORKING_DIRECTORY}")
endfunction()
