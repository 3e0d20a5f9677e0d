#include "shim/explain.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

void sv_shim_explain(const char *format, ...)
{
	char line[512] = "softverbs: ", unused[1];
	struct sv_settings settings;
	size_t used = strlen(line);
	va_list args;

	if (!sv_settings_read(&settings, secure_getenv, unused, sizeof(unused)) || settings.quiet)
		return;
	va_start(args, format);
	vsnprintf(line + used, sizeof(line) - used, format, args);
	va_end(args);
	used = strlen(line);
	line[used++] = '\n';
	int log = settings.log ? open(settings.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
	sv_unused ssize_t written = write(log >= 0 ? log : STDERR_FILENO, line, used);

	if (log >= 0)
		close(log);
}
