/* `softverbs top`: each process's rates, from two readings of the fabric's counters. */
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/keyboard.h"
#include "cli/onlooker.h"
#include "os/system.h"

static const char usage[] =
	"Usage: softverbs top [--interval SECONDS] [--count N] [--fabric NAME-OR-DIR]\n"
	"Show each process's traffic, RNRs, retries and errors, by default every second.\n"
	"On a terminal it runs until you press q; elsewhere it prints one table, or --count of them.\n";

#define NAME_COLUMNS 16

struct reading {
	sv_time at;
	uint64_t slots[SV_MAX_HOSTS][SV_SLOTS][SV_COUNTERS_USED];
};

static void take_reading(const struct sv_onlooker *onlooker, struct reading *reading)
{
	reading->at = sv_now();
	for (unsigned part = 0; part < onlooker->count; part++)
		for (unsigned slot = 1; slot < SV_SLOTS; slot++)
			sv_onlooker_count(onlooker, part, slot, reading->slots[part][slot]);
}

/* How many bytes of a name to show: whole characters, as many as the last column holds. */
static int name_length(const char *name)
{
	int length = 0;

	for (int room = NAME_COLUMNS; name[length]; length++)
		if ((name[length] & 0xc0) != 0x80 && room-- == 0)
			break;
	return length;
}

static void print_rates(const struct sv_member *member, const uint64_t *before, const uint64_t *after, double seconds)
{
	double rate[SV_COUNTERS_USED];

	for (size_t i = 0; i < SV_COUNTERS_USED; i++)
		rate[i] = (double)(after[i] - before[i]) / seconds;
	printf("%7d %7.1f %7.1f %8.0f %8.0f %6.0f %7.0f %5.0f  %.*s\n", (int)member->pid, rate[SV_COUNT_TX_BYTES] / 1e6,
	       rate[SV_COUNT_RX_BYTES] / 1e6, rate[SV_COUNT_TX_PACKETS], rate[SV_COUNT_RX_PACKETS],
	       rate[SV_COUNT_RNR_SENT] + rate[SV_COUNT_RNR_RECEIVED], rate[SV_COUNT_RETRIES], rate[SV_COUNT_ERRORS],
	       name_length(member->name), member->name);
}

static void print_table(struct sv_onlooker *onlooker, const struct reading *before, const struct reading *after)
{
	double seconds = (double)(after->at - before->at) / SV_SEC;
	uint64_t total[SV_COUNTERS_USED];

	printf("%7s %7s %7s %8s %8s %6s %7s %5s  %s\n", "PID", "TX MB/s", "RX MB/s", "TX pkt/s", "RX pkt/s", "RNR/s",
	       "retry/s", "err/s", "NAME");
	for (struct sv_member member = { 0 }; sv_onlooker_next(onlooker, &member);)
		print_rates(&member, before->slots[member.part][member.slot], after->slots[member.part][member.slot],
			    seconds);
	sv_onlooker_count(onlooker, 0, 0, total);
	printf("\nOn this fabric so far: %" PRIu64 " packets, %" PRIu64 " bytes,\n%" PRIu64 " RNRs, %" PRIu64
	       " retries, %" PRIu64 " errors\n",
	       total[SV_COUNT_TX_PACKETS], total[SV_COUNT_TX_BYTES], total[SV_COUNT_RNR_RECEIVED],
	       total[SV_COUNT_RETRIES], total[SV_COUNT_ERRORS]);
	if (total[SV_COUNT_TAG_MATCHES] || total[SV_COUNT_TAG_UNEXPECTED])
		printf("Tagged messages: %" PRIu64 " matched, %" PRIu64 " unexpected\n", total[SV_COUNT_TAG_MATCHES],
		       total[SV_COUNT_TAG_UNEXPECTED]);
}

/* A count of 0 is endless. */
static void watch(struct sv_onlooker *onlooker, sv_time interval, uint64_t count)
{
	static struct reading readings[2];

	if (count == 0)
		sv_keyboard_open();
	take_reading(onlooker, &readings[0]);
	for (uint64_t i = 0; count == 0 || i < count; i++) {
		if (sv_keyboard_wait_for('q', interval))
			break;
		take_reading(onlooker, &readings[(i + 1) % 2]);
		fputs(count == 0 ? "\033[H\033[J" : i ? "\n" : "", stdout);
		print_table(onlooker, &readings[i % 2], &readings[(i + 1) % 2]);
		fflush(stdout);
	}
	sv_keyboard_close();
}

static bool read_number(const char *text, double least, double most, double *value)
{
	char *end;

	*value = strtod(text, &end);
	return !*end && *value >= least && *value <= most;
}

int sv_cli_top(int argc, char **argv)
{
	static const struct option options[] = { { "interval", required_argument, NULL, 'd' },
						 { "count", required_argument, NULL, 'n' },
						 { "fabric", required_argument, NULL, 'f' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	static struct sv_onlooker onlooker;
	double seconds = 1, count = isatty(STDOUT_FILENO) ? 0 : 1;
	const char *fabric = NULL;
	int status = 0;

	for (int code; (code = sv_cli_option(argc, argv, "+:hd:n:", options, usage, &status));) {
		if (code == SV_OPTION_STOP)
			return status;
		if (code == 'd' && !read_number(optarg, 0.01, 3600, &seconds))
			return sv_cli_fail(SV_EXIT_USAGE, "--interval must be 0.01 to 3600 seconds, not '%s'", optarg);
		if (code == 'n' && !read_number(optarg, 1, 1e9, &count))
			return sv_cli_fail(SV_EXIT_USAGE, "--count must be a number from 1, not '%s'", optarg);
		if (code == 'f')
			fabric = optarg;
	}
	status = sv_onlooker_open(&onlooker, fabric);
	if (!status)
		watch(&onlooker, (sv_time)(seconds * SV_SEC), (uint64_t)count);
	sv_onlooker_close(&onlooker);
	return status;
}
