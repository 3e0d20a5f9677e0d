# What a project needs to link straight to our libraries, so that its programs run with no launcher. The target `kit`
# makes it, and like the rest it is laid out in the build directory as it is when installed.

set(libraries ${PROJECT_BINARY_DIR}/lib/softverbs)

# -lsoftverbs finds a linker script. The object in it keeps all three libraries in a program that itself names none of
# their symbols, as one that uses UCX does not.
add_library(sv_kit_anchor OBJECT share/kit/anchor.c)
target_compile_options(sv_kit_anchor PRIVATE -fno-sanitize=all -g0)
add_custom_command(OUTPUT ${libraries}/softverbs-anchor.o DEPENDS $<TARGET_OBJECTS:sv_kit_anchor>
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:sv_kit_anchor> ${libraries}/softverbs-anchor.o)
configure_file(share/kit/libsoftverbs.ld ${libraries}/libsoftverbs.so COPYONLY)

# libsoftverbs.a has one object for each shared library, in which only what that library exports is global.
get_directory_property(targets DIRECTORY src BUILDSYSTEM_TARGETS)
set(in_ibverbs --whole-archive $<TARGET_FILE:sv_process> --no-whole-archive ${DEFLATE_STATIC})
foreach(target ${targets})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    list(APPEND in_ibverbs $<TARGET_FILE:${target}>)
  endif()
endforeach()
set(in_rdmacm $<TARGET_FILE:sv_os> $<TARGET_FILE:sv_base>)
set(local_in_ibverbs --localize-symbol=libdeflate_* --localize-symbol=__asan_default_options)
set(local_in_rdmacm --localize-symbol=sv_*)
set(members "")
foreach(name ibverbs rdmacm)
  set(member ${PROJECT_BINARY_DIR}/kit/${name}.o)
  list(APPEND members ${member})
  add_custom_command(OUTPUT ${member} DEPENDS sv_lib${name} COMMAND_EXPAND_LISTS
    COMMAND ${CMAKE_LINKER} -r -o ${member} $<TARGET_OBJECTS:sv_lib${name}> --start-group ${in_${name}} --end-group
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard ${local_in_${name}} --strip-debug
      "--remove-section=.gnu.lto_*" "--remove-section=.gnu.debuglto_*" ${member}
    VERBATIM)
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kit)
add_custom_command(OUTPUT ${libraries}/libsoftverbs.a DEPENDS ${members}
  COMMAND ${CMAKE_AR} rcsD ${libraries}/libsoftverbs.a ${members})

add_custom_target(kit ALL DEPENDS ${libraries}/libsoftverbs.a ${libraries}/softverbs-anchor.o)
add_dependencies(kit softverbs sv_kit_anchor)
install(FILES ${libraries}/libsoftverbs.a ${libraries}/libsoftverbs.so ${libraries}/softverbs-anchor.o
  DESTINATION lib/softverbs)

# For -L PREFIX/lib/softverbs -libverbs.
foreach(name ibverbs rdmacm)
  file(CREATE_LINK lib${name}.so.1 ${libraries}/lib${name}.so SYMBOLIC)
  file(CREATE_LINK libsoftverbs.a ${libraries}/lib${name}.a SYMBOLIC)
  install(FILES ${libraries}/lib${name}.so ${libraries}/lib${name}.a DESTINATION lib/softverbs)
endforeach()

configure_file(share/kit/softverbs.pc.in lib/pkgconfig/softverbs.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lib/pkgconfig/softverbs.pc DESTINATION lib/pkgconfig)

include(CMakePackageConfigHelpers)
configure_file(share/kit/softverbs-config.cmake lib/cmake/softverbs/softverbs-config.cmake COPYONLY)
write_basic_package_version_file(lib/cmake/softverbs/softverbs-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/cmake/softverbs DESTINATION lib/cmake)
