# --hardware: the fronts of the system's libibverbs and librdmacm, and the probe that finds those.

set(hardware_dir ${SV_LIBRARY_DIR}/hardware)

# sv_front(NAME VERSIONS SOURCE...): the front of libNAME.so.1. It needs the system's library under another name, which
# the launcher makes a link of; an empty library gives it that name here.
function(sv_front name versions)
  add_library(sv_system_${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(sv_system_${name} PROPERTIES OUTPUT_NAME softverbs-system-${name})
  add_library(sv_front_${name} SHARED ${ARGN})
  set_target_properties(sv_front_${name} PROPERTIES
    OUTPUT_NAME lib${name}.so.1 PREFIX "" SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${hardware_dir}
    INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  target_link_options(sv_front_${name} PRIVATE
    LINKER:-z,nodelete,-z,relro,-z,now,-Bsymbolic-functions,--gc-sections,--exclude-libs,ALL)
  target_link_libraries(sv_front_${name} PRIVATE -Wl,--push-state,--no-as-needed sv_system_${name} -Wl,--pop-state)

  # The loader asks the front for every version that a program or provider needs, so it has those to come as well.
  file(READ ${versions} script)
  string(TOUPPER ${name} prefix)
  foreach(minor RANGE 1 40)
    if(NOT script MATCHES "\n${prefix}_1\\.${minor} ")
      string(APPEND script "${prefix}_1.${minor} {};\n")
    endif()
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${versions})
  file(CONFIGURE OUTPUT front-${name}.map CONTENT "${script}")
  sv_version_script(sv_front_${name} ${CMAKE_CURRENT_BINARY_DIR}/front-${name}.map)
  install(TARGETS sv_front_${name} LIBRARY DESTINATION ${hardware_dir})
  add_dependencies(softverbs sv_front_${name})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS hardware/*.c)
sv_front(ibverbs ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map ${sources})
target_link_libraries(sv_front_ibverbs PRIVATE sv_diag)

sv_front(rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/rdmacm/librdmacm.map hardware/rdmacm/calls.c)
target_link_libraries(sv_front_rdmacm PRIVATE sv_front_ibverbs)

# Ours only lends its name and versions. With no RPATH, the probe runs on the system's.
add_executable(sv_probe hardware/probe/main.c hardware/probe/profile.c hardware/limits.c)
set_target_properties(sv_probe PROPERTIES OUTPUT_NAME probe
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${hardware_dir} INSTALL_RPATH "" BUILD_WITH_INSTALL_RPATH ON)
target_link_libraries(sv_probe PRIVATE sv_diag sv_libibverbs)
install(TARGETS sv_probe RUNTIME DESTINATION ${hardware_dir})
add_dependencies(softverbs sv_probe)
