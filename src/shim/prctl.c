/* Notices when the program chooses its own ptracer, so that libibverbs does not replace it. */
#include <stdarg.h>
#include <sys/prctl.h>

#include "base/ptracer.h"
#include "shim/next.h"

DEFINE_NEXT(prctl)

/* Like the C library's, it passes on four arguments, however many were given. */
SV_EXPORT int prctl(int option, ...)
{
	unsigned long arguments[4];
	va_list rest;

	va_start(rest, option);
	for (size_t i = 0; i < SV_COUNT(arguments); i++)
		arguments[i] = va_arg(rest, unsigned long);
	va_end(rest);
	if (option == PR_SET_PTRACER)
		sv_ptracer_note_choice();
	return NEXT(prctl)(option, arguments[0], arguments[1], arguments[2], arguments[3]);
}
