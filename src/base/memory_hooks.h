/* What the shim tells libibverbs of the program's memory. These may be called from inside an allocator. */
#pragma once

#include "base/compiler.h"

/* The program is about to give up the contents of these pages, and will expect zeros there. Keeps errno. */
SV_EXPORT void sv_memory_discarding(void *address, size_t length);
