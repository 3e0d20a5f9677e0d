# What the build delivers, laid out in the build directory as it is when installed.

set(SV_LIBRARY_DIR lib/softverbs)
set(preload "")

# sv_preloaded(TARGET FILE SOURCE...): a library that `softverbs run` preloads, with FILE as its name and soname.
function(sv_preloaded target file)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${SV_LIBRARY_DIR}
    INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  # nodelete: dlclose must not unmap the progress thread's code.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete,-z,relro,-z,now,-Bsymbolic-functions,--gc-sections)
  install(TARGETS ${target} LIBRARY DESTINATION ${SV_LIBRARY_DIR})
  set(preload ${preload} \"${file}\" PARENT_SCOPE)
  add_dependencies(softverbs ${target})
endfunction()

function(sv_version_script target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

# sv_alias(TARGET): an empty library named without the number, which is what some programs dlopen. That is only its
# soname, since the file of that name is the link that -l needs.
macro(sv_alias target)
  sv_preloaded(${target}_alias lib${target}-alias.so ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(${target}_alias PROPERTIES NO_SONAME ON)
  target_link_options(${target}_alias PRIVATE LINKER:--no-as-needed,-soname,lib${target}.so)
  target_link_libraries(${target}_alias PRIVATE sv_lib${target})
endmacro()
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int empty;\n")

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(softverbs ${cli_sources})
set_target_properties(softverbs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
find_library(JANSSON_STATIC libjansson.a REQUIRED)
target_link_libraries(softverbs PRIVATE sv_diag sv_chaos sv_link sv_os ${JANSSON_STATIC} m)
install(TARGETS softverbs RUNTIME DESTINATION bin)

file(READ verbs/libibverbs.map versions)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS verbs/libibverbs.map)
foreach(release RANGE 17 99)
  string(APPEND versions "IBVERBS_PRIVATE_${release} {};\n")
endforeach()
file(CONFIGURE OUTPUT libibverbs.map CONTENT "${versions}")

file(GLOB sources CONFIGURE_DEPENDS verbs/*.c)
sv_preloaded(sv_libibverbs libibverbs.so.1 ${sources})
sv_version_script(sv_libibverbs ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map)
sv_optimise_across_files(sv_libibverbs)
# All of process/ goes in, since only librdmacm and the shim call its private entry points.
target_link_libraries(sv_libibverbs PRIVATE -Wl,--whole-archive sv_process -Wl,--no-whole-archive)
target_link_options(sv_libibverbs PRIVATE LINKER:--exclude-libs,libdeflate.a)
sv_alias(ibverbs)

add_executable(sv_self_test selftest/main.c)
set_target_properties(sv_self_test PROPERTIES OUTPUT_NAME self-test
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${SV_LIBRARY_DIR} INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
target_link_libraries(sv_self_test PRIVATE sv_libibverbs)
install(TARGETS sv_self_test RUNTIME DESTINATION ${SV_LIBRARY_DIR})
add_dependencies(softverbs sv_self_test)

file(GLOB sources CONFIGURE_DEPENDS rdmacm/*.c rsocket/*.c)
if(sources)
  sv_preloaded(sv_librdmacm librdmacm.so.1 ${sources})
  sv_version_script(sv_librdmacm ${CMAKE_CURRENT_SOURCE_DIR}/rdmacm/librdmacm.map)
  target_link_libraries(sv_librdmacm PRIVATE sv_libibverbs sv_os)
  sv_alias(rdmacm)
endif()

file(GLOB sources CONFIGURE_DEPENDS shim/*.c)
if(sources)
  sv_preloaded(sv_shim libsoftverbs-shim.so ${sources})
  target_link_libraries(sv_shim PRIVATE sv_libibverbs sv_os)
  # Its wrappers must end in a jump, in every kind of build.
  set_source_files_properties(shim/dlopen.c PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all;-fno-stack-protector")
endif()

include(${PROJECT_SOURCE_DIR}/cmake/mlx5.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/hardware.cmake)

# Only --strict preloads it. Its wrappers run before a sanitizer has started, and stand in the sanitizer's backtraces.
set(always ${preload})
sv_preloaded(sv_hooks libsoftverbs-strict.so hooks/hooks.c)
set(preload ${always})
target_compile_options(sv_hooks PRIVATE -fno-builtin -fno-sanitize=all -fno-omit-frame-pointer)
install(FILES ${PROJECT_SOURCE_DIR}/share/suppressions/known.supp DESTINATION share/softverbs)

set(sanitizer_runtime "")
if(SOFTVERBS_SANITIZE MATCHES "address|thread" AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  string(SUBSTRING ${CMAKE_MATCH_0} 0 1 letter)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=lib${letter}san.so
    OUTPUT_VARIABLE sanitizer_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
list(JOIN preload , preload)
target_compile_definitions(softverbs PRIVATE SOFTVERBS_PRELOAD=${preload}
  SOFTVERBS_LIBRARY_DIR="../${SV_LIBRARY_DIR}" SOFTVERBS_SANITIZER_RUNTIME="${sanitizer_runtime}")

configure_file(${PROJECT_SOURCE_DIR}/share/softverbs.1 ${PROJECT_BINARY_DIR}/share/man/man1/softverbs.1 @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/share/man/man1/softverbs.1 DESTINATION share/man/man1)
install(FILES ${PROJECT_SOURCE_DIR}/share/softverbs.bash DESTINATION share/bash-completion/completions RENAME softverbs)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/README.md DESTINATION share/doc/softverbs OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/softverbs OPTIONAL)
