/* Changes a running process's faults. */
#include "live/live.h"

#include "datapath/locks.h"
#include "diag/call_faults.h"
#include "diag/log.h"
#include "inject/outages.h"
#include "link/fault_requests.h"
#include "live/paths.h"

static int check_room(const struct sv_faults *faults, const struct sv_faults *more)
{
	if (faults->call_count + more->call_count <= SV_MAX_FAULT_RULES &&
	    faults->request_count + more->request_count <= SV_MAX_FAULT_RULES &&
	    faults->outage_count + more->outage_count <= SV_MAX_FAULT_RULES)
		return 0;
	return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
			 "that would be more than %d faults of one kind; clear them first", SV_MAX_FAULT_RULES);
}

static uint64_t later_by(uint64_t nth, uint64_t count)
{
	return nth > UINT64_MAX - count ? UINT64_MAX : nth + count;
}

static void add_rules(struct sv_inject *inject, const struct sv_faults *more)
{
	struct sv_faults *faults = &inject->faults;
	uint64_t requests = inject->outages.requests;

	for (unsigned i = 0; i < more->call_count; i++)
		faults->calls[faults->call_count++] = more->calls[i];
	for (unsigned i = 0; i < more->request_count; i++) {
		struct sv_request_rule *rule = &faults->requests[faults->request_count++];

		*rule = more->requests[i];
		rule->nth = (struct sv_nth){ later_by(rule->nth.first, requests), later_by(rule->nth.last, requests) };
	}
	for (unsigned i = 0; i < more->outage_count; i++) {
		struct sv_outage_rule *rule = &faults->outages[faults->outage_count++];

		*rule = more->outages[i];
		if (rule->request)
			rule->request = later_by(rule->request, requests);
		else
			rule->after_ns += sv_outages_elapsed(inject);
	}
}

int sv_live_add(struct sv_live *live, const char *specs)
{
	struct sv_inject *inject = live->inject;
	char text[SV_WHY_TEXT];
	struct sv_faults more;
	int error;

	/* A share or a delay that the specs do not name stays as it is. */
	more = (struct sv_faults){ 0 };
	memcpy(more.packets, inject->faults.packets, sizeof(more.packets));
	if (!sv_faults_parse_more(specs, &more, text, sizeof(text)) ||
	    !sv_faults_check_devices(&more, inject->node->settings.devices, text, sizeof(text)))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "%s", text);
	sv_outages_drop_past(inject);
	if ((error = check_room(&inject->faults, &more)))
		return error;
	live->used = true;
	sv_paths_share_one_lock(inject->datapath);
	if (live->check_verbs)
		live->check_verbs();
	memcpy(inject->faults.packets, more.packets, sizeof(more.packets));
	add_rules(inject, &more);
	sv_call_faults_arm(&inject->faults);
	sv_log_trace("faults added: %s", specs);
	if (!inject->node->joined || !sv_faults_touch_packets(&inject->faults))
		return 0;
	sv_paths_send_as_packets(inject);
	return sv_outages_open(inject);
}

void sv_live_clear(struct sv_live *live)
{
	struct sv_inject *inject = live->inject;

	live->used = true;
	sv_paths_share_one_lock(inject->datapath);
	inject->faults = (struct sv_faults){ 0 };
	sv_call_faults_arm(&inject->faults);
	sv_outages_end(inject);
	sv_log_trace("faults cleared");
}

void sv_live_take_requests(struct sv_live *live)
{
	struct sv_datapath *datapath = live->inject->datapath;
	struct sv_fabric *fabric = &datapath->node->fabric;
	char text[SV_FAULT_REQUEST_SIZE];

	while (sv_fault_request_waits(fabric)) {
		struct sv_holds holds = sv_unlock_shards(datapath);
		int error = 0;

		sv_fault_request_read(fabric, text);
		sv_relock_shards(datapath, &holds);
		if (strcmp(text, SV_CLEAR_FAULTS) == 0)
			sv_live_clear(live);
		else if (text[0] && (error = sv_live_add(live, text)))
			sv_explain(&datapath->node->adapter, "a request of `softverbs fault` was refused");
		holds = sv_unlock_shards(datapath);
		sv_fault_request_finish(fabric, !error);
		sv_relock_shards(datapath, &holds);
	}
}
