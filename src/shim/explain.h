/* The shim's own explanations, which start nothing in the library. */
#pragma once

#include "base/compiler.h"

/* One line, to where --log and --quiet say. It allocates nothing, so it is safe after vfork. */
sv_printf(1, 2) void sv_shim_explain(const char *format, ...);
