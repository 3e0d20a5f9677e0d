/* The stand-in, and the putting of each refused call to it. */
#include "hardware/rules.h"

#include "diag/unusable.h"
#include "hardware/limits.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Enough of our own device to be asked. It has one port, which stands for whichever the call names. */
struct stand_in {
	struct sv_adapter adapter;
	struct sv_device device;
	struct sv_context context, other_context;
	struct ibv_context *real;
	struct ibv_device_attr_ex reported;
	struct ibv_port_attr port;
	struct sv_pd pd;
	struct sv_cq cqs[2];
	struct sv_srq srq;
	struct sv_xrcd xrcd;
	struct sv_ah ah;
	struct sv_qp qp;
	struct sv_qp_record record;
};

static struct sv_why *why_of(sv_unused const struct sv_adapter *adapter)
{
	return sv_thread_why();
}

static void no_route(sv_unused struct sv_device *device, sv_unused struct sv_route *route)
{
}

static const struct sv_adapter_ops ops = { .why = why_of, .route = no_route };

static void release(struct stand_in **stand_in)
{
	free(*stand_in);
}

#define STAND_IN __attribute__((cleanup(release))) struct stand_in

/* With no context it has our own device's limits. */
static struct stand_in *stand_in_for(struct ibv_context *real)
{
	struct stand_in *in = aligned_alloc(_Alignof(struct stand_in), sizeof(*in));

	if (!in)
		return NULL;
	memset(in, 0, sizeof(*in));
	in->real = real;
	in->adapter.ops = &ops;
	in->adapter.limits = sv_default_limits;
	in->device.adapter = in->qp.adapter = &in->adapter;
	in->context.device = in->other_context.device = in->qp.device = &in->device;
	in->qp.ibv.context = in->pd.ibv.context = in->ah.ibv.context = &in->context.verbs.context;
	in->qp.ibv.pd = in->ah.ibv.pd = &in->pd.ibv;
	in->qp.record = &in->record;
	if (!real)
		return in;
	if (ibv_query_device_ex(real, NULL, &in->reported)) {
		free(in);
		return NULL;
	}
	sv_limits_from_device(&in->adapter.limits, &in->reported);
	/* No device reports these. */
	in->adapter.limits.max_inline_data = in->adapter.limits.max_inline_data_ud = UINT32_MAX;
	in->context.verbs.context.num_comp_vectors = real->num_comp_vectors;
	return in;
}

static struct ibv_context *context_for(struct stand_in *in, const struct ibv_context *real)
{
	return real == in->real ? &in->context.verbs.context : &in->other_context.verbs.context;
}

static struct ibv_pd *pd_for(struct stand_in *in, const struct ibv_pd *real)
{
	if (!real)
		return NULL;
	in->pd.ibv.context = context_for(in, real->context);
	return &in->pd.ibv;
}

static struct ibv_cq *cq_for(struct stand_in *in, unsigned which, const struct ibv_cq *real)
{
	if (!real)
		return NULL;
	in->cqs[which].ibv.context = context_for(in, real->context);
	in->cqs[which].extended = true;
	return &in->cqs[which].ibv;
}

static void check_count(struct stand_in *in, enum sv_kind kind)
{
	int error;

	in->device.objects[kind] = sv_front_count(in->real, kind);
	free(sv_object_create(&in->context.verbs.context, kind, sizeof(struct sv_object), 0, &error));
}

void sv_rules_count(struct ibv_context *context, enum sv_kind kind)
{
	STAND_IN *in = stand_in_for(context);

	if (in)
		check_count(in, kind);
}

/* Makes the stand-in's port like this one. Returns 0, or an errno with or without a reason. */
static int take_port(struct stand_in *in, const char *name, uint32_t port)
{
	unsigned count = in->reported.orig_attr.phys_port_cnt;
	union ibv_gid gid;

	if (port < 1 || port > count)
		return sv_check_port_of(&in->adapter, name, port, count);
	if (ibv_query_port(in->real, (uint8_t)port, &in->port))
		return EIO;
	sv_limits_from_port(&in->adapter.limits, &in->port);
	in->device.ethernet = in->port.link_layer == IBV_LINK_LAYER_ETHERNET;
	for (int i = 0; i < SV_MAX_GIDS && i < in->port.gid_tbl_len; i++)
		if (ibv_query_gid(in->real, (uint8_t)port, i, &gid) == 0)
			memcpy(in->device.gids[i].raw, gid.raw, sizeof(gid.raw));
	return 0;
}

void sv_rules_port(struct ibv_context *context, uint32_t port)
{
	STAND_IN *in = stand_in_for(context);

	if (in)
		take_port(in, "port_num", port);
}

void sv_rules_port_entry(struct ibv_context *context, uint32_t port, int64_t index, bool gid)
{
	STAND_IN *in = stand_in_for(context);

	if (in && !take_port(in, "port_num", port) && index > 0)
		sv_check_limit(&in->adapter, "index", (uint64_t)index, gid ? "gid_tbl_len - 1" : "pkey_tbl_len - 1",
			       (uint64_t)(gid ? in->port.gid_tbl_len : in->port.pkey_tbl_len) - 1);
}

static int take_address(struct stand_in *in, struct ibv_ah_attr *attr)
{
	uint8_t port = attr->port_num;
	int error = take_port(in, "ah_attr.port_num", port);
	union ibv_gid gid;

	attr->port_num = 1;
	/* A real table is longer than ours, so a GID that is in use further on moves to our last entry. */
	if (!error && attr->is_global && attr->grh.sgid_index >= SV_MAX_GIDS &&
	    ibv_query_gid(in->real, port, attr->grh.sgid_index, &gid) == 0 && gid.global.interface_id) {
		attr->grh.sgid_index = SV_MAX_GIDS - 1;
		memcpy(in->device.gids[SV_MAX_GIDS - 1].raw, gid.raw, sizeof(gid.raw));
	}
	return error;
}

void sv_rules_ah(struct ibv_context *context, const struct ibv_ah_attr *attr)
{
	STAND_IN *in = stand_in_for(context);
	struct ibv_ah_attr asked = *attr;
	struct sv_route route;

	if (in && !take_address(in, &asked) && !sv_route_create(&in->device, &asked, &route))
		check_count(in, SV_KIND_AH);
}

static bool may_lock_any_amount(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3];

	return syscall(SYS_capget, &header, data) == 0 && (data[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

/* A real device pins what is registered, which our own does not. */
static int check_memlock(const struct sv_region *region)
{
	const struct sv_front_object *object;
	uint64_t pinned = 0;
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY || may_lock_any_amount())
		return 0;
	sv_front_lock();
	SV_EACH_OBJECT(object, SV_KIND_MR)
	{
		const struct sv_key_record *key = &((const struct sv_front_mr *)object)->key;

		if (key->address && !(key->access & IBV_ACCESS_ON_DEMAND) && object->epoch == sv_front.epoch)
			pinned += key->length;
	}
	sv_front_unlock();
	if (region->length <= limit.rlim_cur && pinned <= limit.rlim_cur - region->length)
		return 0;
	return sv_refuse(sv_thread_why(), SV_NO_MEMORY,
			 "length is %" PRIu64 ", and %" PRIu64 " bytes are registered already; the memlock limit "
			 "(ulimit -l) is %" PRIu64 " bytes",
			 region->length, pinned, (uint64_t)limit.rlim_cur);
}

void sv_rules_region(struct ibv_context *context, struct sv_region region, int error)
{
	STAND_IN *in = stand_in_for(context);
	bool pinned = !(region.access & IBV_ACCESS_ON_DEMAND),
	     write = region.access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	enum sv_memory memory;
	uint64_t where;

	region.access &= SV_ACCESS_FLUSH_GLOBAL - 1; /* later flags may be the device's, though not ours */
	if (!in || sv_region_check(&in->adapter, &region) || (error == EINVAL && sv_check_pages(&region)))
		return;
	if (error == EFAULT && pinned && (memory = sv_memory_check(region.address, region.length, write, &where)))
		sv_refuse_unusable(&region, memory, where);
	else if (error != ENOMEM || !pinned || !check_memlock(&region))
		check_count(in, SV_KIND_MR);
}

void sv_rules_cq(struct ibv_context *context, int cqe, struct ibv_comp_channel *channel, int vector, bool is_new)
{
	STAND_IN *in = stand_in_for(context);

	if (!in)
		return;
	struct ibv_comp_channel its_channel = { .context = channel ? context_for(in, channel->context) : NULL };
	struct ibv_cq_init_attr_ex asked = {
		.cqe = (uint32_t)cqe,
		.channel = channel ? &its_channel : NULL,
		.comp_vector = (uint32_t)vector,
	};

	if (!sv_cq_check_attr(&in->context.verbs.context, &asked, 0) && is_new)
		check_count(in, SV_KIND_CQ);
}

void sv_rules_srq(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr)
{
	STAND_IN *in = stand_in_for(context);
	uint32_t mask = attr->comp_mask & (2 * IBV_SRQ_INIT_ATTR_TM - 1);
	struct ibv_srq_init_attr_ex asked = { .attr = attr->attr, .comp_mask = mask };

	if (!in)
		return;
	if (mask & IBV_SRQ_INIT_ATTR_TYPE)
		asked.srq_type = attr->srq_type;
	if (mask & IBV_SRQ_INIT_ATTR_PD)
		asked.pd = pd_for(in, attr->pd);
	if (mask & IBV_SRQ_INIT_ATTR_CQ)
		asked.cq = cq_for(in, 0, attr->cq);
	if (mask & IBV_SRQ_INIT_ATTR_TM)
		asked.tm_cap = attr->tm_cap;
	if ((mask & IBV_SRQ_INIT_ATTR_XRCD) && attr->xrcd) {
		asked.xrcd = &in->xrcd.ibv;
		asked.xrcd->context = context_for(in, attr->xrcd->context);
	}
	if (!sv_srq_check_attr(&in->context.verbs.context, &asked, asked.srq_type))
		check_count(in, SV_KIND_SRQ);
}

static bool has_our_rules(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD || type == IBV_QPT_XRC_SEND;
}

void sv_rules_new_qp(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	STAND_IN *in = stand_in_for(context);

	if (!in || !has_our_rules(attr->qp_type) || (attr->comp_mask & IBV_QP_INIT_ATTR_IND_TABLE))
		return;
	struct ibv_qp_init_attr_ex asked = {
		.qp_type = attr->qp_type,
		.cap = attr->cap,
		.comp_mask = attr->comp_mask & IBV_QP_INIT_ATTR_PD,
		.pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? pd_for(in, attr->pd) : NULL,
		.send_cq = cq_for(in, 0, attr->send_cq),
	};

	if (attr->qp_type != IBV_QPT_XRC_SEND) {
		asked.recv_cq = cq_for(in, 1, attr->recv_cq);
		asked.srq = attr->srq ? &in->srq.ibv : NULL;
		in->srq.ibv.context = attr->srq ? context_for(in, attr->srq->context) : NULL;
	}
	if (!sv_qp_check_attr(&in->context.verbs.context, &asked))
		check_count(in, SV_KIND_QP);
}

void sv_rules_qp_change(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	STAND_IN *in = stand_in_for(qp->context);
	struct ibv_qp_attr asked = *attr, now = { 0 };
	struct ibv_qp_init_attr init;

	/* iWARP has other transitions. */
	if (!in || (!has_our_rules(qp->qp_type) && qp->qp_type != IBV_QPT_XRC_RECV) ||
	    qp->context->device->transport_type != IBV_TRANSPORT_IB ||
	    ibv_query_qp(qp, &now, IBV_QP_STATE | IBV_QP_PORT, &init) || now.qp_state > IBV_QPS_ERR)
		return;
	if (take_port(in, "port_num", mask & IBV_QP_PORT ? asked.port_num : sv_max(now.port_num, 1)) ||
	    ((mask & IBV_QP_AV) && asked.ah_attr.port_num && take_address(in, &asked.ah_attr)))
		return;
	if ((mask & IBV_QP_PKEY_INDEX) && sv_check_limit(&in->adapter, "pkey_index", asked.pkey_index,
							 "pkey_tbl_len - 1", sv_max(in->port.pkey_tbl_len, 1) - 1))
		return;
	asked.port_num = asked.alt_port_num = 1;
	asked.pkey_index = asked.alt_pkey_index = 0;
	in->qp.ibv.qp_num = qp->qp_num;
	in->qp.ibv.qp_type = qp->qp_type;
	in->qp.state = (uint8_t)now.qp_state;
	sv_qp_check_modify(&in->qp, &asked, sv_qp_mask_for(qp->qp_type, mask & ~IBV_QP_RATE_LIMIT));
}

static void check_receive(struct stand_in *in, bool shared, const struct sv_request *request, void *entry)
{
	struct ibv_recv_wr *bad, wr = { request->wr_id, NULL, (struct ibv_sge *)request->sge, (int)request->num_sge };

	in->qp.rq.buffer.memory = entry;
	in->qp.rq.gauge = &in->record.receives;
	if (shared)
		sv_rq_post(&in->adapter, &in->qp.rq, &wr, &bad);
	else
		sv_qp_post_recv(&in->qp, &wr, &bad);
}

/* Its inline bytes may be gone by now, so others stand in for them. */
static void check_send(struct stand_in *in, const struct sv_request *request, void *entry, void *bytes)
{
	struct ibv_sge one = { (uintptr_t)bytes, (uint32_t)sv_min(request->length, UINT32_MAX), 0 };
	struct ibv_send_wr wr = {
		.wr_id = request->wr_id,
		.opcode = (enum ibv_wr_opcode)request->opcode,
		.send_flags = request->flags,
		.sg_list = &one,
		.num_sge = request->num_sge > in->qp.attr.cap.max_send_sge ? (int)request->num_sge : 1,
		.wr.ud.ah = request->has_ah ? &in->ah.ibv : NULL,
	};
	struct sv_wqe *made;

	if (request->opcode == IBV_WR_BIND_MW || request->opcode == IBV_WR_TSO || request->opcode == IBV_WR_DRIVER1)
		return;
	in->qp.opcodes = sv_sq_opcodes(&in->adapter, in->qp.ibv.qp_type);
	in->qp.attr.cap.max_send_wr = 1;
	in->qp.attr.cap.max_send_sge = (uint32_t)sv_max(in->qp.attr.cap.max_send_sge, !request->num_sge);
	in->qp.sq.buffer.memory = entry;
	sv_sq_append(&in->qp, &wr, &made);
}

void sv_rules_request(const struct sv_front_qp *qp, const struct sv_front_queue *queue,
		      const struct sv_request *request, uint32_t posted, int error)
{
	STAND_IN *in = stand_in_for(NULL);
	size_t data = sv_max(queue->max_sge * sizeof(struct ibv_sge), qp ? qp->attr.cap.max_inline_data : 0);
	size_t stride = sv_round_up(sizeof(struct sv_wqe) + data, SV_CACHE_LINE) + (size_t)2 * SV_CACHE_LINE;
	bool full = error == ENOMEM && posted >= queue->depth && !queue->incomplete;
	char *entries = in && (!qp || has_our_rules(qp->type)) ? calloc(2, stride) : NULL;

	if (!entries)
		return;
	if (qp) {
		in->qp.ibv.qp_type = qp->type;
		in->qp.attr.cap = qp->attr.cap;
		/* The kernel takes an iWARP QP through its states, unseen. */
		in->qp.state = qp->iwarp || qp->attr.qp_state > IBV_QPS_RTS ? IBV_QPS_RTS : (uint8_t)qp->attr.qp_state;
	}
	in->qp.sq.stride = (uint32_t)stride;
	in->qp.rq = (struct sv_rq){ .posted = full ? posted : 0, .depth = full ? queue->depth : 1 };
	in->qp.rq.max_sge = queue->max_sge;
	if (request->opcode == SV_RECEIVE_OPCODE)
		check_receive(in, !qp, request, entries);
	else
		check_send(in, request, entries, entries + stride);
	if (full && !sv_thread_why()->text[0])
		sv_refuse(sv_thread_why(), SV_QUEUE_FULL,
			  "wr_id %" PRIu64 " does not fit: max_send_wr is %u, and %u posted requests have no polled "
			  "completion at or after them",
			  request->wr_id, queue->depth, posted);
	free(entries);
}
