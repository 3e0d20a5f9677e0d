/* Reads the specs of --fault. */
#include "diag/fault_spec.h"

#include "diag/scan.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LONGEST_DELAY (10 * SV_SEC)
#define LATEST_OUTAGE (SV_SEC * 3600 * 24 * 365)

/* Every function that can report a failure. */
static const char *const functions[] = {
	"ibv_advise_mr",
	"ibv_alloc_buf",
	"ibv_alloc_dm",
	"ibv_alloc_dmah",
	"ibv_alloc_mw",
	"ibv_alloc_null_mr",
	"ibv_alloc_parent_domain",
	"ibv_alloc_pd",
	"ibv_alloc_td",
	"ibv_attach_counters_point_flow",
	"ibv_attach_mcast",
	"ibv_bind_mw",
	"ibv_close_device",
	"ibv_close_xrcd",
	"ibv_create_ah",
	"ibv_create_ah_from_wc",
	"ibv_create_comp_channel",
	"ibv_create_counters",
	"ibv_create_cq",
	"ibv_create_cq_ex",
	"ibv_create_flow",
	"ibv_create_qp",
	"ibv_create_qp_ex",
	"ibv_create_rwq_ind_table",
	"ibv_create_srq",
	"ibv_create_srq_ex",
	"ibv_create_wq",
	"ibv_dealloc_dmah",
	"ibv_dealloc_mw",
	"ibv_dealloc_pd",
	"ibv_dealloc_td",
	"ibv_dereg_mr",
	"ibv_destroy_ah",
	"ibv_destroy_comp_channel",
	"ibv_destroy_counters",
	"ibv_destroy_cq",
	"ibv_destroy_flow",
	"ibv_destroy_qp",
	"ibv_destroy_rwq_ind_table",
	"ibv_destroy_srq",
	"ibv_destroy_wq",
	"ibv_detach_mcast",
	"ibv_fork_init",
	"ibv_free_dm",
	"ibv_get_async_event",
	"ibv_get_cq_event",
	"ibv_get_device_list",
	"ibv_get_pkey_index",
	"ibv_get_srq_num",
	"ibv_import_device",
	"ibv_import_dm",
	"ibv_import_mr",
	"ibv_import_pd",
	"ibv_init_ah_from_wc",
	"ibv_memcpy_from_dm",
	"ibv_memcpy_to_dm",
	"ibv_modify_cq",
	"ibv_modify_qp",
	"ibv_modify_qp_rate_limit",
	"ibv_modify_srq",
	"ibv_modify_wq",
	"ibv_next_poll",
	"ibv_open_device",
	"ibv_open_qp",
	"ibv_open_xrcd",
	"ibv_poll_cq",
	"ibv_post_recv",
	"ibv_post_send",
	"ibv_post_srq_ops",
	"ibv_post_srq_recv",
	"ibv_query_device",
	"ibv_query_device_ex",
	"ibv_query_ece",
	"ibv_query_gid",
	"ibv_query_gid_ex",
	"ibv_query_gid_table",
	"ibv_query_pkey",
	"ibv_query_port",
	"ibv_query_port_speed",
	"ibv_query_qp",
	"ibv_query_rt_values_ex",
	"ibv_query_srq",
	"ibv_read_counters",
	"ibv_reg_buf_mr",
	"ibv_reg_dm_mr",
	"ibv_reg_dmabuf_mr",
	"ibv_reg_mr",
	"ibv_reg_mr_ex",
	"ibv_reg_mr_iova",
	"ibv_reg_mr_iova2",
	"ibv_req_notify_cq",
	"ibv_rereg_mr",
	"ibv_resize_cq",
	"ibv_set_ece",
	"ibv_start_poll",
	"ibv_wr_complete",
	"rdma_accept",
	"rdma_ack_cm_event",
	"rdma_bind_addr",
	"rdma_connect",
	"rdma_create_ep",
	"rdma_create_event_channel",
	"rdma_create_id",
	"rdma_create_qp",
	"rdma_create_qp_ex",
	"rdma_create_srq",
	"rdma_create_srq_ex",
	"rdma_destroy_id",
	"rdma_disconnect",
	"rdma_establish",
	"rdma_get_cm_event",
	"rdma_get_devices",
	"rdma_get_remote_ece",
	"rdma_get_request",
	"rdma_getaddrinfo",
	"rdma_init_qp_attr",
	"rdma_join_multicast",
	"rdma_join_multicast_ex",
	"rdma_leave_multicast",
	"rdma_listen",
	"rdma_migrate_id",
	"rdma_notify",
	"rdma_query_addrinfo",
	"rdma_reject",
	"rdma_reject_ece",
	"rdma_resolve_addr",
	"rdma_resolve_addrinfo",
	"rdma_resolve_route",
	"rdma_set_local_ece",
	"rdma_set_option",
	"rdma_write_cm_event",
};

/* Those that an adapter can give a send request. */
static const struct {
	const char *name;
	enum ibv_wc_status status;
} statuses[] = {
#define STATUS(name)                                                                                                   \
	{                                                                                                              \
#name, IBV_WC_##name                                                                                   \
	}
	STATUS(LOC_LEN_ERR),    STATUS(LOC_QP_OP_ERR), STATUS(LOC_PROT_ERR),     STATUS(WR_FLUSH_ERR),
	STATUS(MW_BIND_ERR),    STATUS(BAD_RESP_ERR),  STATUS(LOC_ACCESS_ERR),   STATUS(REM_INV_REQ_ERR),
	STATUS(REM_ACCESS_ERR), STATUS(REM_OP_ERR),    STATUS(RETRY_EXC_ERR),    STATUS(RNR_RETRY_EXC_ERR),
	STATUS(REM_ABORT_ERR),  STATUS(FATAL_ERR),     STATUS(RESP_TIMEOUT_ERR), STATUS(GENERAL_ERR),
#undef STATUS
};

bool sv_call_rule_covers(const struct sv_call_rule *rule, const char *function)
{
	size_t size = strlen(rule->function);
	const char *form;

	function += *function == '_';
	if (strncmp(function, rule->function, size) != 0)
		return false;
	form = function + size;
	return !*form || !strcmp(form, "2") || !strcmp(form, "_ex") || !strcmp(form, "_iova") ||
	       !strcmp(form, "_iova2");
}

/* Each reader below returns NULL, or what is wrong with its text. */

static const char *read_chance(struct sv_slice text, uint32_t *ppm)
{
	uint64_t millionths;

	if (!sv_slice_take_millionths(&text, &millionths) || !sv_slice_is(sv_slice_trim(text), "%") ||
	    millionths > 100 * (uint64_t)SV_CERTAIN)
		return "give a share from 0% to 100%, such as 5% or 0.1%";
	*ppm = (uint32_t)((millionths + 99) / 100);
	return NULL;
}

static bool read_duration(struct sv_slice text, sv_time longest, sv_time *ns)
{
	static const struct {
		const char *name;
		sv_time ns;
	} units[] = { { "us", SV_US }, { "ms", SV_MS }, { "s", SV_SEC } };
	uint64_t millionths;

	if (!sv_slice_take_millionths(&text, &millionths))
		return false;
	for (size_t i = 0; i < SV_COUNT(units); i++) {
		if (sv_slice_is(sv_slice_trim(text), units[i].name) && millionths / 1000000 <= longest / units[i].ns) {
			*ns = millionths / 1000000 * units[i].ns + millionths % 1000000 * units[i].ns / 1000000;
			return *ns <= longest;
		}
	}
	return false;
}

/* Splits "WHAT@N", "WHAT@N+" or "WHAT@N-M". A plain "WHAT" means every time. */
static const char *read_nth(struct sv_slice text, struct sv_slice *what, struct sv_nth *nth)
{
	static const char wrong[] = "after @ give a count from 1, as in @3, @3+ or @3-5";

	*nth = (struct sv_nth){ 1, UINT64_MAX };
	if (!sv_slice_cut(&text, "@", what))
		return NULL;
	if (!sv_slice_take_number(&text, &nth->first) || nth->first == 0)
		return wrong;
	if (text.size == 0)
		nth->last = nth->first;
	else if (sv_slice_is(text, "+"))
		nth->last = UINT64_MAX;
	else if (!sv_slice_skip(&text, "-") || !sv_slice_take_number(&text, &nth->last) || text.size)
		return wrong;
	return nth->last < nth->first ? wrong : NULL;
}

static int errno_named(struct sv_slice name)
{
	if (sv_slice_is(name, "ENOTSUP"))
		return ENOTSUP;
	if (sv_slice_is(name, "EWOULDBLOCK"))
		return EWOULDBLOCK;
	for (int error = 1; error <= EHWPOISON; error++)
		if (strerrorname_np(error) && sv_slice_is(name, strerrorname_np(error)))
			return error;
	return 0;
}

static const char *read_call(struct sv_faults *faults, unsigned devices, const char *function, struct sv_slice text)
{
	struct sv_call_rule rule = { .function = function, .devices = devices };
	struct sv_slice name;
	const char *wrong = read_nth(text, &name, &rule.nth);

	if (wrong)
		return wrong;
	if (devices != SV_ALL_DEVICES && (strncmp(function, "rdma_", 5) == 0 || !strcmp(function, "ibv_fork_init") ||
					  !strcmp(function, "ibv_get_device_list")))
		return "this function belongs to no one device";
	rule.error = errno_named(name);
	if (!rule.error)
		return "give the name of an errno, as in ibv_reg_mr=ENOMEM@3";
	if (faults->call_count == SV_MAX_FAULT_RULES)
		return "there are more than 32 faults of calls";
	faults->calls[faults->call_count++] = rule;
	return NULL;
}

static const char *read_request(struct sv_faults *faults, unsigned devices, struct sv_slice text)
{
	struct sv_request_rule rule = { .status = IBV_WC_SUCCESS, .devices = devices };
	struct sv_slice name;
	const char *wrong = read_nth(text, &name, &rule.nth);

	if (wrong)
		return wrong;
	sv_slice_skip(&name, "IBV_WC_");
	for (size_t i = 0; i < SV_COUNT(statuses); i++)
		if (sv_slice_is(name, statuses[i].name))
			rule.status = statuses[i].status;
	if (rule.status == IBV_WC_SUCCESS)
		return "give an error status that a send request can have, as in wr=IBV_WC_RETRY_EXC_ERR@100";
	if (faults->request_count == SV_MAX_FAULT_RULES)
		return "there are more than 32 faults of work requests";
	faults->requests[faults->request_count++] = rule;
	return NULL;
}

static const struct {
	const char *name, *value;
	enum sv_outage outage;
	const char *advice;
} outages[] = {
	{ "port", "down", SV_PORT_DOWN, "give down or up, as in port=down@2s" },
	{ "port", "up", SV_PORT_UP, NULL },
	{ "peer", "lost", SV_PEER_LOST, "give lost or back, as in peer=lost@2s" },
	{ "peer", "back", SV_PEER_BACK, NULL },
	{ "device", "removed", SV_DEVICE_REMOVED, "give removed, as in device=removed@2s" },
	{ "timewait", "lost", SV_TIMEWAIT_LOST, "give lost, as in timewait=lost" },
};

/* `first` is the first of the outages that have the spec's name. */
static const char *read_outage(struct sv_faults *faults, unsigned devices, size_t first, struct sv_slice text)
{
	struct sv_outage_rule rule = { .devices = devices };
	struct sv_slice word;
	bool timed = sv_slice_cut(&text, "@", &word);
	size_t i = first;

	while (!sv_slice_is(word, outages[i].value))
		if (++i == SV_COUNT(outages) || outages[i].advice)
			return outages[first].advice;
	rule.outage = outages[i].outage;
	if (timed && !read_duration(text, LATEST_OUTAGE, &rule.after_ns) &&
	    (!sv_slice_take_number(&text, &rule.request) || rule.request == 0 || text.size))
		return "after @ give a time such as 2s or 500ms, or the number of a send request, from 1";
	if (faults->outage_count == SV_MAX_FAULT_RULES)
		return "there are more than 32 faults of the port and peers";
	faults->outages[faults->outage_count++] = rule;
	return NULL;
}

/* False if the name is not that of a packet fault. */
static bool read_packets(struct sv_packet_faults *packets, struct sv_slice name, struct sv_slice value,
			 const char **wrong)
{
	if (sv_slice_is(name, "drop"))
		*wrong = read_chance(value, &packets->drop_ppm);
	else if (sv_slice_is(name, "duplicate"))
		*wrong = read_chance(value, &packets->duplicate_ppm);
	else if (sv_slice_is(name, "reorder"))
		*wrong = read_chance(value, &packets->reorder_ppm);
	else if (!sv_slice_is(name, "delay"))
		return false;
	else if (!read_duration(value, LONGEST_DELAY, &packets->delay_ns))
		*wrong = "give a time of at most 10s with its unit (us, ms or s), such as 2ms";
	return true;
}

/* Takes "softverbsN:" from the front of the name, if it is there. */
static const char *read_device(struct sv_faults *faults, struct sv_slice *name, unsigned *devices)
{
	struct sv_slice rest = *name, device;
	uint64_t index;

	*devices = SV_ALL_DEVICES;
	if (!sv_slice_cut(&rest, ":", &device))
		return NULL;
	if (!sv_slice_skip(&device, "softverbs") || !sv_slice_take_number(&device, &index) || device.size ||
	    index >= SV_MAX_DEVICES)
		return "before : give a device from softverbs0 to softverbs7, as in softverbs0:port=down";
	*name = rest;
	*devices = 1U << index;
	faults->named_devices |= *devices;
	return NULL;
}

static const char *read_spec(struct sv_faults *faults, struct sv_slice value)
{
	struct sv_slice name;
	bool is_of_packets = false;
	const char *wrong;
	unsigned devices;

	if (!sv_slice_cut(&value, "=", &name))
		return "a fault has the form NAME=VALUE, such as drop=5% or ibv_reg_mr=ENOMEM@3";
	if ((wrong = read_device(faults, &name, &devices)))
		return wrong;
	for (unsigned i = 0; i < SV_MAX_DEVICES; i++)
		if (devices >> i & 1)
			is_of_packets = read_packets(&faults->packets[i], name, value, &wrong);
	if (is_of_packets)
		return wrong;
	if (sv_slice_is(name, "wr"))
		return read_request(faults, devices, value);
	for (size_t i = 0; i < SV_COUNT(outages); i++)
		if (sv_slice_is(name, outages[i].name))
			return read_outage(faults, devices, i, value);
	for (size_t i = 0; i < SV_COUNT(functions); i++)
		if (sv_slice_is(name, functions[i]))
			return read_call(faults, devices, functions[i], value);
	return "the name must be drop, duplicate, reorder, delay, wr, port, peer, device, timewait, or an ibv_ or "
	       "rdma_ function that can fail";
}

bool sv_faults_parse_more(const char *specs, struct sv_faults *faults, char *error, size_t size)
{
	struct sv_slice rest = sv_slice_of(specs ? specs : ""), spec;

	for (bool more = rest.size > 0; more;) {
		const char *wrong;

		more = sv_slice_cut(&rest, ",", &spec);
		wrong = read_spec(faults, spec);
		if (wrong) {
			snprintf(error, size, "bad fault '%s': %s", sv_slice_show(spec).text, wrong);
			return false;
		}
	}
	return true;
}

bool sv_faults_parse(const char *specs, struct sv_faults *faults, char *error, size_t size)
{
	memset(faults, 0, sizeof(*faults));
	return sv_faults_parse_more(specs, faults, error, size);
}

bool sv_faults_check_devices(const struct sv_faults *faults, unsigned count, char *error, size_t size)
{
	if (!(faults->named_devices >> count))
		return true;
	snprintf(error, size, "a fault names softverbs%d, but the last device is softverbs%u; see --devices",
		 31 - __builtin_clz(faults->named_devices), count - 1);
	return false;
}

bool sv_faults_are_random(const struct sv_faults *faults)
{
	for (const struct sv_packet_faults *each = faults->packets; each < faults->packets + SV_MAX_DEVICES; each++)
		if (each->drop_ppm || each->duplicate_ppm || each->reorder_ppm)
			return true;
	return false;
}

sv_time sv_faults_longest_delay(const struct sv_faults *faults)
{
	sv_time longest = 0;

	for (unsigned i = 0; i < SV_MAX_DEVICES; i++)
		longest = sv_max(longest, faults->packets[i].delay_ns);
	return longest;
}
