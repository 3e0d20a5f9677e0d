/* The receive rings of QPs and SRQs, and the tag list operations of an SRQ. */
#include "mlx5/rings.h"

#include <stdlib.h>
#include <string.h>

enum {
	TAG_INDEXES = UINT16_MAX + 1,
};

void sv_receives_size(struct sv_receives *receives, uint32_t depth, uint32_t max_sge, bool linked)
{
	receives->depth = receives->room = depth;
	receives->max_sge = (uint32_t)sv_min(sv_max(max_sge, 1), SV_WQE_MOST_SEGMENTS);
	receives->count = sv_power_of_two_at_least((uint32_t)sv_max(depth, 1 + linked));
	receives->stride = sv_power_of_two_at_least((receives->max_sge + linked) * SV_WQE_SEGMENT);
}

static bool has_entry(const struct sv_ring *ring, const struct sv_receives *receives)
{
	return (uint16_t)sv_doorbell_read(ring, MLX5_RCV_DBR) != receives->taken && receives->room;
}

static uint8_t *entry_at(const struct sv_receives *receives, uint32_t index)
{
	return receives->entries + (size_t)(index & (receives->count - 1)) * receives->stride;
}

/* An entry that the verb refuses stays in the ring, for the next turn. */
static sv_noinline void post_to_qp(struct sv_qp_ring *qp)
{
	struct sv_receives *receives = &qp->receives;
	struct ibv_qp *ibv = qp->ring.object;
	struct ibv_sge sges[SV_WQE_MOST_SEGMENTS];
	struct ibv_recv_wr wr = { .sg_list = sges }, *bad;

	while (qp->state != IBV_QPS_RESET && has_entry(&qp->ring, receives)) {
		wr.wr_id = sv_wr_id(&qp->ring, SV_ENTRY_RECEIVE, receives->taken);
		wr.num_sge = sv_wqe_parse_scatter(entry_at(receives, receives->taken), receives->max_sge, sges);
		if (ibv_post_recv(ibv, &wr, &bad))
			return;
		receives->taken++;
		receives->room--;
	}
}

void sv_qp_ring_take_receives(struct sv_qp_ring *qp)
{
	if (has_entry(&qp->ring, &qp->receives))
		post_to_qp(qp);
}

/* An entry's link is read as it is taken, since the program may change it once the entry has completed. */
static sv_noinline void post_to_srq(struct sv_srq_ring *srq)
{
	struct sv_receives *receives = &srq->receives;
	struct ibv_sge sges[SV_WQE_MOST_SEGMENTS];
	struct ibv_recv_wr wr = { .sg_list = sges }, *bad;
	struct mlx5_wqe_srq_next_seg link;

	while (has_entry(&srq->ring, receives)) {
		const uint8_t *entry = entry_at(receives, receives->head);

		memcpy(&link, entry, sizeof(link));
		wr.wr_id = sv_wr_id(&srq->ring, SV_ENTRY_RECEIVE, receives->head);
		wr.num_sge = sv_wqe_parse_scatter(entry + sizeof(link), receives->max_sge, sges);
		if (ibv_post_srq_recv(srq->ring.object, &wr, &bad))
			return;
		receives->head = (uint16_t)(be16toh(link.next_wqe_index) & (receives->count - 1));
		receives->taken++;
		receives->room--;
	}
}

void sv_srq_ring_take_receives(struct sv_srq_ring *srq)
{
	if (has_entry(&srq->ring, &srq->receives))
		post_to_srq(srq);
}

int sv_srq_ring_operate(struct ibv_qp *qp, uint16_t counter, struct sv_parsed_wqe *parsed, struct sv_why *why)
{
	struct sv_srq_ring *srq = (struct sv_srq_ring *)sv_ring_find(SV_RING_SRQ, qp->srq);
	struct ibv_ops_wr *wr = &parsed->operation, *bad;
	int error;

	if (!srq || !srq->tags)
		return sv_refuse(why, SV_LOCAL_OPERATION,
				 "it is a tag list operation, but the QP has no tag-matching SRQ with a ring");
	srq->command_qp = qp->qp_num;
	wr->wr_id = sv_wr_id(&srq->ring, SV_ENTRY_LIST_OPERATION, counter);
	/* The program's count has 16 bits, and cannot be ahead of the messages that it was given. */
	wr->tm.unexpected_cnt = srq->unexpected - (uint16_t)(srq->unexpected - wr->tm.unexpected_cnt);
	wr->tm.add.recv_wr_id = sv_wr_id(&srq->ring, SV_ENTRY_TAG, srq->next_tag);
	if (wr->opcode == IBV_WR_TAG_DEL)
		wr->tm.handle = srq->tags[parsed->tag_index].handle;
	if ((error = ibv_post_srq_ops(qp->srq, wr, &bad)))
		return sv_refuse(why, SV_LOCAL_OPERATION, "ibv_post_srq_ops refused it: %s", strerror(error));
	if (wr->opcode == IBV_WR_TAG_ADD) {
		srq->tags[srq->next_tag].handle = wr->tm.handle;
		srq->next_tag = parsed->tag_index;
	}
	return 0;
}

/* UCX sends its own rendezvous requests as short eager messages, and ucx_perftest gives all its receives one buffer. */
static void keep_message(struct sv_scatter_to_cqe *scatter, uint64_t wr_id, const void *data, uint32_t length)
{
	struct sv_srq_ring *srq = sv_container_of(scatter, struct sv_srq_ring, scatter);

	memcpy(srq->tags[(uint16_t)(wr_id % SV_WR_ID_USE)].message, data, length);
}

static int prepare_tags(struct sv_srq_ring *srq, struct ibv_cq *ibv_cq)
{
	struct sv_cq_ring *cq = (struct sv_cq_ring *)sv_ring_find(SV_RING_CQ, ibv_cq);
	struct sv_why why;

	if (!cq || !cq->may_read_tags) {
		sv_refuse(&why, SV_UNSUPPORTED, "a tag-matching SRQ has a ring only if mlx5dv_create_cq made its CQ");
		sv_rings.verbs->explain("mlx5dv_init_obj failed with EOPNOTSUPP", &why);
		return EOPNOTSUPP;
	}
	cq->reads_tags = true;
	srq->tags = calloc(TAG_INDEXES, sizeof(*srq->tags));
	return srq->tags ? 0 : ENOMEM;
}

static int map(struct sv_srq_ring *srq, struct ibv_srq *ibv)
{
	struct ibv_cq *tag_cq = sv_rings.verbs->tag_cq(ibv);
	struct sv_receives *receives = &srq->receives;
	struct ibv_srq_attr attr;
	int error;

	if ((error = ibv_query_srq(ibv, &attr)) || (tag_cq && (error = prepare_tags(srq, tag_cq))))
		return error;
	sv_receives_size(receives, attr.max_wr, attr.max_sge, true);
	if (sv_ring_map(&srq->ring, (size_t)receives->count * receives->stride))
		return ENOMEM;
	srq->scatter.keep = keep_message;
	if (tag_cq)
		sv_rings.verbs->scatter_to_cqe(ibv, &srq->scatter);
	receives->entries = srq->ring.entries;
	for (uint32_t i = 0; i < receives->count; i++) {
		struct mlx5_wqe_srq_next_seg link = { .next_wqe_index = htobe16((i + 1) & (receives->count - 1)) };

		memcpy(entry_at(receives, i), &link, sizeof(link));
	}
	return 0;
}

int sv_srq_ring_expose(struct ibv_srq *ibv, struct mlx5dv_srq *out)
{
	struct sv_srq_ring *srq = (struct sv_srq_ring *)sv_ring_find(SV_RING_SRQ, ibv);

	if (!srq) {
		srq = sv_ring_create(SV_RING_SRQ, sizeof(*srq), ibv, ibv->context);
		if (!srq)
			return ENOMEM;
		int error = map(srq, ibv);

		if (error) {
			sv_ring_destroy(&srq->ring, false);
			return error;
		}
	}
	out->buf = srq->receives.entries;
	out->dbrec = (__be32 *)srq->ring.doorbells->record;
	out->stride = srq->receives.stride;
	out->head = 0;
	out->tail = srq->receives.count - 1;
	out->comp_mask &= MLX5DV_SRQ_MASK_SRQN;
	if (out->comp_mask)
		out->srqn = ibv->handle;
	return 0;
}
