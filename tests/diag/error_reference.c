/* Prints docs/errors.md from the tables of reasons and counters. */
#include "base/counters.h"
#include "base/names.h"
#include "base/reason.h"

#include <stdio.h>
#include <string.h>

static const char introduction[] =
	"# Error reference\n\n"
	"<!-- Made from src/base/reason.h and src/base/counters.h by the build target `error_reference_update`. -->\n\n"
	"Each failure has one of these reasons. Repeats are rate-limited by reason.\n"
	"[Debugging](debugging.md) goes from a symptom to its fix.\n";

static bool is_event(enum sv_reason reason)
{
	return reason == SV_CQ_OVERRUN || reason == SV_DROPPED || reason == SV_HANG || reason == SV_CONNECTION ||
	       reason == SV_INJECTED;
}

static void print_heading(const char *title, const char *columns)
{
	printf("\n## %s\n\n%s\n|", title, columns);
	for (const char *bar = columns; (bar = strchr(bar + 1, '|'));)
		printf("---|");
	putchar('\n');
}

int main(void)
{
	fputs(introduction, stdout);
	print_heading("Refused calls", "| errno | Reason | What to do |");
	for (enum sv_reason i = 0; i < SV_REASON_COUNT; i++)
		if (!is_event(i) && sv_reasons[i].status == IBV_WC_SUCCESS)
			printf("| `%s` | %s | %s |\n", strerrorname_np(sv_reasons[i].error), sv_reasons[i].name,
			       sv_reasons[i].advice);
	print_heading("Failed requests", "| Status | Reason | What to do |");
	for (enum sv_reason i = 0; i < SV_REASON_COUNT; i++)
		if (!is_event(i) && sv_reasons[i].status != IBV_WC_SUCCESS)
			printf("| `%s` | %s | %s |\n", sv_status_name(sv_reasons[i].status), sv_reasons[i].name,
			       sv_reasons[i].advice);
	print_heading("Events, drops and hangs", "| Reason | What to do |");
	for (enum sv_reason i = 0; i < SV_REASON_COUNT; i++)
		if (is_event(i))
			printf("| %s | %s |\n", sv_reasons[i].name, sv_reasons[i].advice);
	print_heading("Counters in `softverbs ls --json`", "| Counter | Meaning |");
#define ROW(identifier, name, meaning) printf("| `%s` | %s |\n", name, meaning);
	SV_COUNTERS(ROW)
	return 0;
}
