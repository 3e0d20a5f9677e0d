# Puts compat/ before the system's headers, and tells it what they have.
include(CheckCSourceCompiles)

include_directories(SYSTEM ${PROJECT_SOURCE_DIR}/compat ${PROJECT_BINARY_DIR}/compat)

foreach(name IBV_RATE_800_GBPS IBV_DM_MASK_HANDLE IBV_FORK_UNNEEDED IBV_WR_ATOMIC_WRITE)
  check_c_source_compiles("#include <infiniband/verbs.h>\nint main(void) { return ${name}; }" SV_HAVE_${name})
  if(SV_HAVE_${name})
    add_compile_definitions(SV_HAVE_${name})
  endif()
endforeach()

# The names of the errors, as initializers, from the compiler's own errno.h.
separate_arguments(flags UNIX_COMMAND "${CMAKE_C_FLAGS}")
execute_process(COMMAND ${CMAKE_C_COMPILER} ${flags} -E -dM -include errno.h -xc /dev/null OUTPUT_VARIABLE macros)
string(REGEX MATCHALL "#define E[A-Z0-9]+ [0-9]+" errors "${macros}")
list(TRANSFORM errors REPLACE "#define (.+) (.+)" "[\\2] = \"\\1\",\n")
list(JOIN errors "" errors)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/compat/errno_names.h CONTENT "${errors}")

# Before glibc 2.34, these are libraries of their own.
find_package(Threads REQUIRED)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS} rt)
