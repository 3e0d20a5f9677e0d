# The library as a guest in awkward programs, and what it leaves on the host.
sv_program(guest_cases SOURCES program_test.c memory_test.c ../robust/crowd.c LIBRARIES api_harness ${CMAKE_DL_LIBS})
sv_test(guest_cases COMMAND softverbs run -- $<TARGET_FILE:guest_cases>)

# These change their user or their priority, which takes root.
sv_program(guest_root_cases SOURCES root_test.c ../robust/crowd.c LIBRARIES api_harness)
sv_script_test(guest_root root.sh)
sv_script_test(guest_any_user any_user.sh LABELS outside)
set_property(TEST guest_root guest_any_user APPEND PROPERTY ENVIRONMENT SV_KEEP_ROOT=1)

sv_script_test(guest_directories directories.sh LABELS outside)
add_executable(guest_sockets sockets.c)
sv_script_test(guest_preloads preloads.sh LABELS outside)
