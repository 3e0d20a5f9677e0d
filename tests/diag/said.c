#include "said.h"

#include <stdarg.h>

const struct tuning hasty = {
	.timeout = 12,
	.retry_cnt = 3,
	.rnr_retry = 2,
	.min_rnr_timer = 1,
	.rd_atomic = 4,
	.access = REMOTE_ALL,
};

unsigned times_said(const char *text)
{
	unsigned count = 0;

	for (const char *line = case_output(), *end; (end = strchr(line, '\n')); line = end + 1)
		count +=
			strncmp(line, "softverbs: ", 11) == 0 && memmem(line, (size_t)(end - line), text, strlen(text));
	return count;
}

void said_at(struct place at, const char *format, ...)
{
	long long end = now_ms() + WAIT_MS;
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (; !times_said(text); usleep(2000))
		if (now_ms() > end)
			fail_at(at, "never said: %s", text);
}

static void set(const char *name, const char *value)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "SOFTVERBS_%s", name);
	OK(setenv(variable, value, 1));
}

void open_with(const char *name, const char *value)
{
	set(name, value);
	open_side();
}

void pair_with(const char *name, const char *value, void (*body)(void))
{
	int sock;
	pid_t peer = fork_peer(&sock);

	become(peer ? A : B, sock);
	if (peer)
		set(name, value);
	open_side();
	swap(&there, sizeof(there));
	body();
	meet();
	if (!peer)
		_exit(0);
	reap(peer);
}
