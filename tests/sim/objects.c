/* Verbs objects and buffers for the simulated world. */
#include "sim/world.h"

#include <stdlib.h>

#define MARGIN 64
#define GAP 8

static struct sim_buffer *allocate(struct sim *sim, size_t size)
{
	struct sim_buffer *buffer = calloc(1, sizeof(*buffer));

	sim_check(buffer && (buffer->memory = malloc(size)));
	buffer->size = size;
	buffer->next = sim->buffers;
	sim->buffers = buffer;
	return buffer;
}

struct sim_buffer *sim_buffer(struct sim_node *node, uint32_t length, int sge_count)
{
	size_t registered = length + (size_t)(sge_count - 1) * GAP;
	struct sim_buffer *buffer = allocate(node->sim, registered + 2 * MARGIN);
	uint8_t *at = (uint8_t *)memset(buffer->memory, SIM_CANARY, buffer->size) + MARGIN;
	struct sv_region region = { .address = at,
				    .length = registered,
				    .iova = (uintptr_t)at,
				    .access = IBV_ACCESS_LOCAL_WRITE | SV_REMOTE_ACCESS | IBV_ACCESS_MW_BIND };
	struct sv_mr *mr;

	sim_check(!sv_region_check(&node->adapter, &region) && !sv_mr_create(node->pd, &region, &mr));
	buffer->mr = &mr->ibv;
	buffer->length = length;
	buffer->sge_count = sge_count;
	for (int i = 0; i < sge_count; i++) {
		uint32_t part = i == sge_count - 1 ? length : sim_below(node->sim, length + 1);

		buffer->sge[i] = (struct ibv_sge){ (uintptr_t)at, part, mr->ibv.lkey };
		at += part + GAP;
		length -= part;
	}
	return buffer;
}

void sim_buffer_fill(struct sim_buffer *buffer, const uint8_t *bytes)
{
	for (const struct ibv_sge *sge = buffer->sge; sge < buffer->sge + buffer->sge_count; bytes += sge++->length)
		memcpy((void *)sge->addr, bytes, sge->length);
}

bool sim_buffer_begins(const struct sim_buffer *buffer, const void *bytes, uint32_t length)
{
	for (const struct ibv_sge *sge = buffer->sge; sge < buffer->sge + buffer->sge_count; sge++) {
		uint32_t part = (uint32_t)sv_min(length, sge->length);

		if (memcmp((void *)sge->addr, bytes, part) != 0)
			return false;
		bytes = (const char *)bytes + part;
		length -= part;
	}
	return !length;
}

static bool is_canary(const uint8_t *from, const uint8_t *to)
{
	return from == to || (*from == SIM_CANARY && !memcmp(from, from + 1, (size_t)(to - from) - 1));
}

bool sim_buffer_clean_after(const struct sim_buffer *buffer, uint32_t length)
{
	const uint8_t *from = buffer->memory;

	for (const struct ibv_sge *sge = buffer->sge; sge < buffer->sge + buffer->sge_count; sge++) {
		uint32_t part = (uint32_t)sv_min(length, sge->length);

		if (!is_canary(from, (const uint8_t *)sge->addr))
			return false;
		from = (const uint8_t *)sge->addr + part;
		length -= part;
	}
	return is_canary(from, buffer->memory + buffer->size);
}

uint8_t *sim_bytes(struct sim *sim, uint32_t length)
{
	struct sim_buffer *buffer = allocate(sim, sv_round_up(length + 1, 8));

	for (size_t i = 0; i < buffer->size / 8; i++)
		((uint64_t *)buffer->memory)[i] = sv_random_next(&sim->random);
	return buffer->memory;
}

uint32_t sim_length(struct sim *sim, enum ibv_mtu mtu, uint32_t most)
{
	switch (sim_below(sim, 8)) {
	case 0:
		return sim_below(sim, 2);
	case 1:
	case 2:
		return (uint32_t)sv_min(most, (1 + sim_below(sim, 4)) * sv_mtu_bytes(mtu) - 1 + sim_below(sim, 3));
	case 3:
	case 4:
		return sim_below(sim, most + 1);
	default:
		return sim_below(sim, (uint32_t)sv_min(most, 100) + 1);
	}
}

struct sv_cq *sim_cq(struct sim_node *node)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 511, .wc_flags = IBV_WC_EX_WITH_TM_INFO };
	struct sv_cq *cq;

	sim_check(!sv_cq_create(node->verbs, &attr, true, &cq));
	return cq;
}

struct sv_srq *sim_srq(struct sim_node *node, enum ibv_srq_type type, struct sv_cq *cq, uint32_t depth)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = depth, .max_sge = 3 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = type,
		.pd = node->pd,
		.xrcd = &node->xrcd.ibv,
		.cq = cq ? &cq->ibv : NULL,
		.tm_cap = { .max_num_tags = depth, .max_ops = 1 },
	};
	struct sv_srq *srq;

	sim_check(!sv_srq_create(node->verbs, &attr, &srq));
	return srq;
}

static struct sv_qp *create_target(struct sim_node *node)
{
	struct sv_adapter *adapter = &node->adapter;
	struct sv_qp *qp = calloc(1, sizeof(*qp));
	uint32_t number = qp ? sv_qp_number_take(&node->shard, qp) : 0;

	sim_check(number);
	sv_qp_init(qp, &node->shard, &node->device, IBV_QPT_XRC_RECV, &adapter->records->qps[sv_index_of(number)]);
	qp->ibv.qp_num = number;
	qp->xrc_domain = node->xrcd.domain;
	return qp;
}

struct sv_qp *sim_qp(struct sim_node *node, enum ibv_qp_type type, struct sv_srq *srq, uint32_t depth)
{
	if (type == IBV_QPT_XRC_RECV)
		return create_target(node);

	struct ibv_qp_init_attr_ex attr = {
		.send_cq = &sim_cq(node)->ibv,
		.recv_cq = &sim_cq(node)->ibv,
		.srq = srq ? &srq->ibv : NULL,
		.cap = { depth, depth, 3, 3, 128 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = node->pd,
	};
	struct sv_qp *qp;

	sim_check(!sv_qp_create(node->verbs, &attr, &qp));
	return qp;
}

struct ibv_qp_attr sim_attr(enum ibv_mtu mtu)
{
	return (struct ibv_qp_attr){
		.path_mtu = mtu,
		.qp_access_flags = SV_REMOTE_ACCESS,
		.ah_attr = { .is_global = 1, .port_num = 1 },
		.max_rd_atomic = SV_MAX_RD_ATOMIC,
		.max_dest_rd_atomic = SV_MAX_RD_ATOMIC,
		.min_rnr_timer = 1,
		.port_num = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

static void bring_up(struct sv_qp *qp, const struct sv_qp *peer, struct ibv_qp_attr attr)
{
	enum ibv_qp_type type = qp->ibv.qp_type;
	int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT, [IBV_QPS_RTS] = IBV_QP_SQ_PSN };

	masks[IBV_QPS_INIT] |= type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	if (type != IBV_QPT_UD)
		masks[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV)
		masks[IBV_QPS_RTR] |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (sv_qp_is_reliable(qp))
		masks[IBV_QPS_RTS] |= IBV_QP_TIMEOUT;
	if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
		masks[IBV_QPS_RTS] |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	attr.dest_qp_num = peer->ibv.qp_num;
	attr.ah_attr.dlid = peer->device->lid;
	memcpy(attr.ah_attr.grh.dgid.raw, peer->device->gids[0].raw, 16);
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		sim_check(!sv_qp_modify(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

void sim_connect(struct sv_qp *a, struct sv_qp *b, struct ibv_qp_attr attr)
{
	struct sim *sim = sim_node_of(a->adapter)->sim;
	uint32_t psns[2];

	for (int i = 0; i < 2; i++)
		psns[i] = SV_PSN_MASK - sim_below(sim, sim_chance(sim, 50) ? 100 : SV_PSN_MASK);
	attr.sq_psn = psns[0];
	attr.rq_psn = psns[1];
	bring_up(a, b, attr);
	attr.sq_psn = psns[1];
	attr.rq_psn = psns[0];
	bring_up(b, a, attr);
}

int sim_post_recv(struct sv_qp *qp, struct sv_srq *srq, uint64_t wr_id, struct sim_buffer *buffer)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = buffer->sge, .num_sge = buffer->sge_count }, *bad;

	return srq ? sv_rq_post(srq->adapter, &srq->rq, &wr, &bad) : sv_qp_post_recv(qp, &wr, &bad);
}

bool sim_poll(struct sv_cq *cq, struct ibv_wc *wc, uint64_t *tag)
{
	uint32_t at = sv_cq_oldest(cq);

	if (!sv_cq_has(cq, at))
		return false;
	*wc = sv_cq_visit(cq, at)->wc;
	if (tag)
		*tag = cq->extras[at & cq->mask].tag;
	sv_cq_consume(cq, at + 1);
	return true;
}
