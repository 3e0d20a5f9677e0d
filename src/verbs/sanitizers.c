/* Lets programs that were built with a sanitizer run with our libraries preloaded. */
#include "base/compiler.h"

/* ASan aborts unless it is the first library. The launcher says the same in ASAN_OPTIONS, which tests often replace. */
SV_EXPORT __attribute__((no_sanitize("address"))) const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
