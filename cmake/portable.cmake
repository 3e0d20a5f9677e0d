# A toolchain for glibc 2.28, on the machine's own architecture or another. tools/portable makes the root and sets these.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SV_MACHINE SV_ROOT)

set(SV_ARCHITECTURE ${SV_ARCHITECTURE} CACHE STRING "Debian's name for the machine, which tools/package reads")
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${SV_MACHINE})
set(CMAKE_C_COMPILER ${SV_MACHINE}-linux-gnu-gcc)
set(CMAKE_SYSROOT ${SV_ROOT})
set(CMAKE_LIBRARY_PATH /usr/lib64)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# Whatever the root, Debian's compilers look first at the headers, start files and libraries of their own glibc.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include OUTPUT_VARIABLE own OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_C_FLAGS_INIT "-nostdinc -isystem ${own} -idirafter ${SV_ROOT}/usr/include -B${SV_ROOT}/usr/lib64")
set(link "-L${SV_ROOT}/usr/lib64 -Wl,-rpath-link,${SV_ROOT}/lib64")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${link} -Wl,--no-undefined")
# The tests link to Debian's libibverbs and cmocka, which want a newer glibc than this.
set(CMAKE_EXE_LINKER_FLAGS_INIT "${link} -Wl,--allow-shlib-undefined")
