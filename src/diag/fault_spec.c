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
	"ibv_alloc_mw",
	"ibv_alloc_null_mr",
	"ibv_alloc_parent_domain",
	"ibv_alloc_pd",
	"ibv_alloc_td",
	"ibv_attach_mcast",
	"ibv_bind_mw",
	"ibv_close_device",
	"ibv_close_xrcd",
	"ibv_create_ah",
	"ibv_create_ah_from_wc",
	"ibv_create_comp_channel",
	"ibv_create_cq",
	"ibv_create_cq_ex",
	"ibv_create_qp",
	"ibv_create_qp_ex",
	"ibv_create_srq",
	"ibv_create_srq_ex",
	"ibv_dealloc_mw",
	"ibv_dealloc_pd",
	"ibv_dealloc_td",
	"ibv_dereg_mr",
	"ibv_destroy_ah",
	"ibv_destroy_comp_channel",
	"ibv_destroy_cq",
	"ibv_destroy_qp",
	"ibv_destroy_srq",
	"ibv_detach_mcast",
	"ibv_fork_init",
	"ibv_free_dm",
	"ibv_get_async_event",
	"ibv_get_cq_event",
	"ibv_get_device_list",
	"ibv_get_pkey_index",
	"ibv_get_srq_num",
	"ibv_init_ah_from_wc",
	"ibv_memcpy_from_dm",
	"ibv_memcpy_to_dm",
	"ibv_modify_cq",
	"ibv_modify_qp",
	"ibv_modify_srq",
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
	"ibv_query_qp",
	"ibv_query_rt_values_ex",
	"ibv_query_srq",
	"ibv_reg_buf_mr",
	"ibv_reg_dm_mr",
	"ibv_reg_mr",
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
	"rdma_reject",
	"rdma_reject_ece",
	"rdma_resolve_addr",
	"rdma_resolve_route",
	"rdma_set_local_ece",
	"rdma_set_option",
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

static const char *read_call(struct sv_faults *faults, const char *function, struct sv_slice text)
{
	struct sv_call_rule rule = { .function = function };
	struct sv_slice name;
	const char *wrong = read_nth(text, &name, &rule.nth);

	if (wrong)
		return wrong;
	rule.error = errno_named(name);
	if (!rule.error)
		return "give the name of an errno, as in ibv_reg_mr=ENOMEM@3";
	if (faults->call_count == SV_MAX_FAULT_RULES)
		return "there are more than 32 faults of calls";
	faults->calls[faults->call_count++] = rule;
	return NULL;
}

static const char *read_request(struct sv_faults *faults, struct sv_slice text)
{
	struct sv_request_rule rule = { .status = IBV_WC_SUCCESS };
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

static const char *read_outage(struct sv_faults *faults, bool port, struct sv_slice text)
{
	struct sv_outage_rule rule = { 0 };
	struct sv_slice word;
	bool timed = sv_slice_cut(&text, "@", &word);

	if (sv_slice_is(word, port ? "down" : "lost"))
		rule.outage = port ? SV_PORT_DOWN : SV_PEER_LOST;
	else if (sv_slice_is(word, port ? "up" : "back"))
		rule.outage = port ? SV_PORT_UP : SV_PEER_BACK;
	else
		return port ? "give down or up, as in port=down@2s" : "give lost or back, as in peer=lost@2s";
	if (timed && !read_duration(text, LATEST_OUTAGE, &rule.after_ns) &&
	    (!sv_slice_take_number(&text, &rule.request) || rule.request == 0 || text.size))
		return "after @ give a time such as 2s or 500ms, or the number of a send request, from 1";
	if (faults->outage_count == SV_MAX_FAULT_RULES)
		return "there are more than 32 faults of the port and peers";
	faults->outages[faults->outage_count++] = rule;
	return NULL;
}

static const char *read_spec(struct sv_faults *faults, struct sv_slice value)
{
	struct sv_slice name;

	if (!sv_slice_cut(&value, "=", &name))
		return "a fault has the form NAME=VALUE, such as drop=5% or ibv_reg_mr=ENOMEM@3";
	if (sv_slice_is(name, "drop"))
		return read_chance(value, &faults->drop_ppm);
	if (sv_slice_is(name, "duplicate"))
		return read_chance(value, &faults->duplicate_ppm);
	if (sv_slice_is(name, "reorder"))
		return read_chance(value, &faults->reorder_ppm);
	if (sv_slice_is(name, "delay"))
		return read_duration(value, LONGEST_DELAY, &faults->delay_ns)
			       ? NULL
			       : "give a time of at most 10s with its unit (us, ms or s), such as 2ms";
	if (sv_slice_is(name, "wr"))
		return read_request(faults, value);
	if (sv_slice_is(name, "port") || sv_slice_is(name, "peer"))
		return read_outage(faults, sv_slice_is(name, "port"), value);
	for (size_t i = 0; i < SV_COUNT(functions); i++)
		if (sv_slice_is(name, functions[i]))
			return read_call(faults, functions[i], value);
	return "the name must be drop, duplicate, reorder, delay, wr, port, peer, or an ibv_ or rdma_ function that "
	       "can fail";
}

bool sv_faults_parse(const char *specs, struct sv_faults *faults, char *error, size_t size)
{
	struct sv_slice rest = sv_slice_of(specs ? specs : ""), spec;

	memset(faults, 0, sizeof(*faults));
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
