/* The table of reasons, and the recording of a failure's facts. */
#include "base/reason.h"

#include <stdarg.h>
#include <stdio.h>

const struct sv_reason_info sv_reasons[SV_REASON_COUNT] = {
#define SV_REASON_ROW(name, error, status, advice) { #name, error, status, advice },
	SV_REASONS(SV_REASON_ROW)
#undef SV_REASON_ROW
};

int sv_refuse(struct sv_why *why, enum sv_reason reason, const char *format, ...)
{
	va_list arguments;

	why->reason = reason;
	va_start(arguments, format);
	vsnprintf(why->text, sizeof(why->text), format, arguments);
	va_end(arguments);
	return sv_reasons[reason].error;
}

void sv_why_add(struct sv_why *why, const char *format, ...)
{
	size_t used = strlen(why->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(why->text + used, sizeof(why->text) - used, format, arguments);
	va_end(arguments);
}
