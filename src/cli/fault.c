/* `softverbs fault`: sets or clears faults in processes that are running. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/onlooker.h"
#include "diag/fault_spec.h"
#include "link/fault_requests.h"
#include "os/system.h"

#define PATIENCE (10 * SV_SEC)

static const char usage[] = "Usage: softverbs fault [--pid N] [--fabric NAME-OR-DIR] SPEC...\n"
			    "       softverbs fault [--pid N] [--fabric NAME-OR-DIR] --clear\n"
			    "Add faults to every process on the fabric, or to one; or end them all.\n"
			    "A SPEC is written as for `run --fault`, and its counts and times start now.\n";

struct request {
	const char *fabric;
	pid_t pid; /* 0 for all */
	char text[SV_FAULT_REQUEST_SIZE];
	struct sv_faults faults;
};

struct asked {
	struct sv_member member;
	uint16_t number;
};

static int check_devices(const struct request *request, const struct sv_member *member)
{
	const struct sv_public *public = sv_member_map(member);
	char error[256];
	bool good = !public || sv_faults_check_devices(&request->faults, public->devices, error, sizeof(error));

	if (public)
		sv_member_unmap(public);
	return good ? 0 : sv_cli_fail(SV_EXIT_CHECK_FAILED, "pid %d: %s", (int)member->pid, error);
}

static int await(const struct asked *asked)
{
	const struct sv_member *member = &asked->member;
	bool listens = member->state != 'T' && sv_fault_request_ring(member->fabric, member->slot);

	for (sv_time end = sv_now() + PATIENCE; !sv_fault_request_is_taken(member->fabric, member->slot, asked->number);
	     sv_nap(SV_MS)) {
		if (sv_fabric_pid(member->fabric, member->slot) != member->pid)
			return 0;
		if (member->state == 'T')
			return sv_cli_fail(0, "pid %d is stopped, and takes this when it goes on", (int)member->pid);
		if (!listens)
			return sv_cli_fail(0, "pid %d has no QP yet, and takes this at its next verb",
					   (int)member->pid);
		if (sv_now() > end)
			return sv_cli_fail(SV_EXIT_CHECK_FAILED, "pid %d has not taken this yet", (int)member->pid);
	}
	if (sv_fault_request_was_refused(member->fabric, member->slot, asked->number))
		return sv_cli_fail(SV_EXIT_CHECK_FAILED, "pid %d refused this, and its own output says why",
				   (int)member->pid);
	return 0;
}

static int ask(struct sv_onlooker *onlooker, const struct request *request)
{
	static struct asked asked[SV_MAX_HOSTS * SV_SLOTS];
	size_t count = 0;
	int status = 0;

	for (struct sv_member member = { 0 }; !status && sv_onlooker_next(onlooker, &member);) {
		if (request->pid && member.pid != request->pid)
			continue;
		status = check_devices(request, &member);
		asked[count++].member = member;
	}
	if (!count && request->pid)
		return sv_cli_fail(SV_EXIT_CHECK_FAILED, "pid %d is not on this fabric; see softverbs ls",
				   (int)request->pid);
	if (!count)
		return sv_cli_fail(SV_EXIT_CHECK_FAILED, "no process is on this fabric; another one needs --fabric");
	for (size_t i = 0; i < count && !status; i++) {
		const struct sv_member *member = &asked[i].member;
		int error = sv_fault_request_post(member->fabric, member->slot, request->text, &asked[i].number);

		if (error)
			return sv_cli_fail(SV_EXIT_SETUP, "cannot write in the fabric's directory: %s",
					   strerror(error));
		sv_fault_request_ring(member->fabric, member->slot);
	}
	if (status)
		return status;
	for (size_t i = 0; i < count; i++)
		status |= await(&asked[i]);
	return status;
}

static int add_spec(struct request *request, const char *spec)
{
	size_t used = strlen(request->text), room = sizeof(request->text) - used;

	if ((size_t)snprintf(request->text + used, room, "%s%s", used ? "," : "", spec) >= room)
		return sv_cli_fail(SV_EXIT_USAGE, "the specs are longer than %zu bytes", sizeof(request->text) - 1);
	return 0;
}

static int read_pid(struct request *request, const char *text)
{
	char *end;
	long pid = strtol(text, &end, 10);

	request->pid = (pid_t)pid;
	return *end || pid < 1 || pid > INT_MAX
		       ? sv_cli_fail(SV_EXIT_USAGE, "--pid must be a process id, not '%s'", text)
		       : 0;
}

int sv_cli_fault(int argc, char **argv)
{
	static const struct option options[] = { { "pid", required_argument, NULL, 'p' },
						 { "fabric", required_argument, NULL, 'f' },
						 { "clear", no_argument, NULL, 'c' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	static struct sv_onlooker onlooker;
	static struct request request;
	bool clear = false;
	char error[512];
	int status = 0;

	/* With the leading '-', a spec comes as the option 1. */
	for (int code; !status && (code = sv_cli_option(argc, argv, "-:hp:", options, usage, &status));) {
		if (code == SV_OPTION_STOP)
			return status;
		if (code == 'f')
			request.fabric = optarg;
		clear |= code == 'c';
		status = code == 1 ? add_spec(&request, optarg) : code == 'p' ? read_pid(&request, optarg) : 0;
	}
	if (status)
		return status;
	if (clear == (request.text[0] != '\0'))
		return sv_cli_fail(SV_EXIT_USAGE, "give either a SPEC, such as drop=5%%, or --clear");
	if (!sv_faults_parse(request.text, &request.faults, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "%s", error);
	if (clear)
		add_spec(&request, SV_CLEAR_FAULTS);
	if (!(status = sv_onlooker_open(&onlooker, request.fabric)))
		status = ask(&onlooker, &request);
	sv_onlooker_close(&onlooker);
	return status;
}
