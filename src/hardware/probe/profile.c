/* A device's profile: what it reports, and what can be found only by making small objects. Nothing is sent. */
#include "hardware/probe/probe.h"

#include "diag/profile.h"
#include "hardware/limits.h"

#include <errno.h>

struct bench {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
};

/* With `operations`, it is an extended QP. */
static bool makes_qp(const struct bench *bench, enum ibv_qp_type type, uint32_t inline_data, uint64_t operations)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = bench->cq,
		.recv_cq = bench->cq,
		.cap = { 1, 1, 1, 1, inline_data },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = bench->pd,
		.send_ops_flags = operations,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(bench->context, &attr);

	if (qp)
		ibv_destroy_qp(qp);
	return qp;
}

static uint32_t find_inline_limit(const struct bench *bench, enum ibv_qp_type type)
{
	uint32_t taken = 0, refused = sv_default_limits.max_inline_data + 1;

	while (refused - taken > 1) {
		uint32_t middle = taken + (refused - taken) / 2;

		*(makes_qp(bench, type, middle, 0) ? &taken : &refused) = middle;
	}
	return taken;
}

static void try_qps(const struct bench *bench, struct sv_limits *limits)
{
	enum ibv_qp_type type = makes_qp(bench, IBV_QPT_RC, 0, 0) ? IBV_QPT_RC : IBV_QPT_UD;

	limits->max_inline_data = find_inline_limit(bench, type);
	if (makes_qp(bench, IBV_QPT_UD, 0, 0))
		limits->max_inline_data_ud = find_inline_limit(bench, IBV_QPT_UD);
	limits->uc = makes_qp(bench, IBV_QPT_UC, 0, 0);
	limits->extended_qp = makes_qp(bench, type, 0, IBV_QP_EX_WITH_SEND);
	limits->atomic_write = makes_qp(bench, IBV_QPT_RC, 0, IBV_QP_EX_WITH_ATOMIC_WRITE);
}

static bool makes_cq(const struct bench *bench, uint64_t wc_flags, uint32_t flags)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 1,
		.wc_flags = wc_flags,
		.comp_mask = flags ? IBV_CQ_INIT_ATTR_MASK_FLAGS : 0,
		.flags = flags,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(bench->context, &attr);

	if (cq)
		ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
	return cq;
}

static void try_cqs(const struct bench *bench, struct sv_limits *limits)
{
	const uint64_t timestamp = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;

	limits->resize_cq = ibv_resize_cq(bench->cq, 2 * bench->cq->cqe + 1) == 0;
	limits->extended_cq = makes_cq(bench, 0, 0);
	if (!limits->extended_cq)
		return;
	limits->cq_ignore_overrun = makes_cq(bench, 0, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
	for (uint32_t flag = 1; flag <= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK; flag <<= 1)
		if (!makes_cq(bench, flag, 0))
			limits->cq_wc_flags &= ~flag;
	limits->timestamps_exclude_lid = (limits->cq_wc_flags & timestamp) &&
					 (limits->cq_wc_flags & IBV_WC_EX_WITH_SLID) &&
					 !makes_cq(bench, timestamp | IBV_WC_EX_WITH_SLID, 0);
}

static void try_memory(const struct bench *bench, struct sv_limits *limits)
{
	static char bytes[64];
	struct ibv_pd *parent =
		ibv_alloc_parent_domain(bench->context, &(struct ibv_parent_domain_init_attr){ .pd = bench->pd });
	struct ibv_mr *mr = ibv_reg_mr(bench->pd, bytes, sizeof(bytes), 0), *null_mr = ibv_alloc_null_mr(bench->pd);

	limits->parent_domains = parent;
	limits->null_mr = null_mr;
	if (null_mr)
		ibv_dereg_mr(null_mr);
	if (parent)
		ibv_dealloc_pd(parent);
	if (!mr)
		return;
	limits->rereg_mr = ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE) == 0;
	ibv_dereg_mr(mr);
}

/* The first that is active, or else the last. Returns its number, or 0. */
static unsigned choose_port(struct ibv_context *context, unsigned count, struct ibv_port_attr *port)
{
	for (unsigned number = 1; number <= count; number++)
		if (ibv_query_port(context, (uint8_t)number, port) == 0 &&
		    (port->state == IBV_PORT_ACTIVE || number == count))
			return number;
	return 0;
}

static int write_profile(const struct bench *bench, FILE *out)
{
	const char *name = ibv_get_device_name(bench->context->device);
	struct sv_limits limits = sv_default_limits;
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	int error = ibv_query_device_ex(bench->context, NULL, &device);
	unsigned port_number = error ? 0 : choose_port(bench->context, device.orig_attr.phys_port_cnt, &port);

	if (!port_number)
		return sv_probe_fail("profile: cannot query %s: %s", name, strerror(error ? error : errno));
	sv_limits_from_device(&limits, &device);
	sv_limits_from_port(&limits, &port);
	limits.phys_port_cnt = device.orig_attr.phys_port_cnt;
	if (limits.ethernet) /* ours has them only there */
		limits.max_rwq_indirection_tables = device.rss_caps.max_rwq_indirection_tables;
	try_qps(bench, &limits);
	try_cqs(bench, &limits);
	try_memory(bench, &limits);
	fprintf(out,
		"# Port %u of %s, with firmware %.64s, as `softverbs profile` found it.\n"
		"# A key that is not here has softverbs' own value, and so has a limit above that.\n",
		port_number, name, device.orig_attr.fw_ver);
	if (bench->context->device->transport_type == IBV_TRANSPORT_IWARP)
		fputs("# It is an iWARP device, whose limits are imitated but not its protocol.\n", out);
	fputc('\n', out);
	sv_profile_write(out, &limits);
	return 0;
}

int sv_probe_profile(struct ibv_device *device, FILE *out)
{
	struct bench bench = { .context = ibv_open_device(device) };
	int status;

	if (bench.context && (bench.pd = ibv_alloc_pd(bench.context)))
		bench.cq = ibv_create_cq(bench.context, 4, NULL, NULL, 0);
	if (bench.cq)
		status = write_profile(&bench, out);
	else
		status = sv_probe_fail("profile: cannot use %s: %s", ibv_get_device_name(device), strerror(errno));
	if (bench.cq)
		ibv_destroy_cq(bench.cq);
	if (bench.pd)
		ibv_dealloc_pd(bench.pd);
	if (bench.context)
		ibv_close_device(bench.context);
	return status;
}
