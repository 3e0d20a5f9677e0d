# The harness supplies main(). Other folders link it too, and include "api/harness/harness.h".
file(GLOB harness CONFIGURE_DEPENDS harness/*.c)
add_library(api_harness STATIC ${harness})

file(GLOB cases CONFIGURE_DEPENDS *.c)
sv_program(api_cases SOURCES ${cases} LIBRARIES api_harness)
