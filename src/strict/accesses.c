/* The memory behind each kind of packet. This changes nothing, and the engine may still refuse the packet. */
#include "strict/accesses.h"

#include "base/names.h"
#include "diag/device_writes.h"
#include "diag/sanitizers.h"
#include "queue/recv.h"
#include "strict/pinned.h"
#include "strict/posted_wrs.h"

#include <endian.h>

/* `accesses` is NULL unless the memory is written now. */
static void touch(const struct sv_region_user *user, uint64_t iova, uint64_t length, bool writes,
		  struct sv_accesses *accesses)
{
	struct sv_located memory = sv_key_locate(user->qp->adapter, user->key, user->remote, iova, length);

	if (!memory.address)
		return;
	sv_pinned_check_use(memory, length, user);
	sv_sanitizer_check(memory.address, length, writes);
	if (!accesses)
		return;
	/* A thread that watches the memory may see the bytes before the input ends. */
	sv_sanitizer_define(memory.address, length);
	accesses->written[accesses->count++] = (struct iovec){ (void *)memory.address, length };
}

static void touch_list(struct sv_region_user user, const struct ibv_sge *sge, unsigned count, uint64_t offset,
		       uint64_t length, bool writes, struct sv_accesses *accesses)
{
	for (; count && length; count--, sge++) {
		uint64_t skipped = sv_min(offset, sge->length), size = sv_min(length, sge->length - skipped);

		user.key = sge->lkey;
		touch(&user, sge->addr + skipped, size, writes, accesses);
		offset -= skipped;
		length -= size;
	}
}

static struct sv_region_user sender(const struct sv_qp *qp, const struct sv_wqe *wqe, const char *call)
{
	return (struct sv_region_user){
		.qp = qp, .what = sv_wr_opcode_name(wqe->opcode), .call = call, .wr_id = wqe->wr_id
	};
}

void sv_accesses_post_sends(const struct sv_qp *qp, uint32_t first, const char *call)
{
	for (uint32_t count = first; count != qp->sq.posted && qp->state != IBV_QPS_ERR; count++) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, count);

		touch_list(sender(qp, wqe, call), wqe->sge, wqe->sge_count, 0, wqe->length,
			   (wqe->flags & SV_WQE_RD_ATOMIC) && (wqe->flags & SV_WQE_ONE_SIDED), NULL);
	}
}

static void before_response(const struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t length,
			    struct sv_accesses *accesses)
{
	for (uint32_t count = qp->sq.done; count != qp->sq.started; count++) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, count);
		int32_t ahead = sv_psn_diff(pkt->psn, wqe->first_psn);

		if (ahead >= 0 && (uint32_t)ahead >= wqe->psns)
			continue;
		if (ahead >= 0 && (wqe->flags & SV_WQE_RD_ATOMIC))
			touch_list(sender(qp, wqe, NULL), wqe->sge, wqe->sge_count, (uint64_t)ahead << qp->mtu_shift,
				   length, true, accesses);
		return;
	}
}

/* The entry that a SEND's first packet will match, or NULL. */
static const struct sv_tag *match(const struct sv_srq *srq, const struct sv_pkt *pkt, bool *eager)
{
	struct ibv_tmh tmh;

	if (!srq || !srq->tags || pkt->length < sizeof(tmh) ||
	    !sv_pkt_scatter(pkt, 0, &(struct iovec){ &tmh, sizeof(tmh) }, 1))
		return NULL;
	*eager = tmh.opcode == IBV_TMH_EAGER;
	if (!*eager && (tmh.opcode != IBV_TMH_RNDV || pkt->length < sizeof(struct sv_rendezvous_headers)))
		return NULL;
	return sv_tags_peek(srq->tags, be64toh(tmh.tag));
}

static void before_send(const struct sv_qp *qp, struct sv_srq *srq, const struct sv_pkt *pkt,
			struct sv_accesses *accesses)
{
	uint32_t traits = sv_traits[pkt->opcode], offset = traits & SV_STARTS ? 0 : qp->resp.received;
	struct sv_region_user user = { .qp = qp, .what = "receive" };
	const struct sv_rq *rq = sv_recv_queue(qp, srq);
	const struct sv_recv *recv = &qp->resp.recv;
	const struct sv_tag *tag;
	bool eager = false;

	if (recv->use) {
		uint32_t skipped = offset ? 0 : (uint32_t)sv_min(recv->skip, pkt->length);

		user.wr_id = recv->wr_id;
		touch_list(user, recv->sge, recv->sge_count, offset - sv_min(offset, recv->skip), pkt->length - skipped,
			   true, accesses);
	} else if ((traits & SV_STARTS) && (tag = match(srq, pkt, &eager))) {
		user.wr_id = tag->wr_id;
		sv_posted_wrs_match(srq, tag->handle);
		touch_list(user, tag->sge, tag->sge_count, 0, pkt->length - (eager ? sizeof(struct ibv_tmh) : 0), true,
			   accesses);
	} else if ((traits & SV_STARTS) && sv_rq_fill(rq)) {
		const struct sv_rqe *rqe = sv_rq_at(rq, rq->taken);

		user.wr_id = rqe->wr_id;
		sv_posted_wrs_take_receive(srq ? &srq->object : &qp->object);
		touch_list(user, rqe->sge, rqe->sge_count, 0, pkt->length + (traits & SV_HAS_DETH ? SV_GRH_BYTES : 0),
			   true, accesses);
	}
}

static void before_one_sided(const struct sv_qp *qp, const struct sv_pkt *pkt, struct sv_accesses *accesses)
{
	struct sv_region_user user = { .qp = qp, .what = "WRITE", .key = pkt->rkey, .remote = true };
	uint32_t traits = sv_traits[pkt->opcode];

	if ((traits & SV_IS_WRITE) && !(traits & SV_STARTS)) {
		user.key = qp->resp.rkey;
		if (qp->resp.message == SV_IS_WRITE)
			touch(&user, qp->resp.va + qp->resp.received, pkt->length, true, accesses);
	} else if (traits & SV_IS_READ) {
		user.what = "READ";
		touch(&user, pkt->va, pkt->dma_length, false, NULL);
	} else if (traits & SV_HAS_ATOMICETH) {
		user.what = "atomic";
		touch(&user, pkt->va, sizeof(uint64_t), true, accesses);
	} else if ((traits & SV_HAS_RETH) && (traits & SV_HAS_PAYLOAD)) {
		touch(&user, pkt->va, pkt->length, true, accesses);
	}
}

void sv_accesses_before_input(const struct sv_qp *qp, const struct sv_pkt *pkt, struct sv_accesses *accesses)
{
	uint32_t traits = sv_traits[pkt->opcode];

	accesses->count = 0;
	if (!qp || !sv_qp_receives(qp))
		return;
	if (traits & SV_IS_RESPONSE) {
		if (traits & (SV_IS_READ | SV_HAS_ATOMICACKETH))
			before_response(qp, pkt, traits & SV_IS_READ ? pkt->length : sizeof(uint64_t), accesses);
		return;
	}
	/* A repeat stores nothing. Another process may have moved an XRC target on. */
	if (!(traits & SV_IS_REQUEST) || (qp->ibv.qp_type == IBV_QPT_RC && pkt->psn != qp->resp.psn))
		return;

	struct sv_srq *srq = traits & SV_HAS_XRCETH ? sv_srq_find(qp->adapter, pkt->srq) : qp->srq;

	if (traits & SV_IS_SEND) {
		before_send(qp, srq, pkt, accesses);
		return;
	}
	if (traits & SV_HAS_IMM)
		sv_posted_wrs_take_receive(srq ? &srq->object : &qp->object);
	before_one_sided(qp, pkt, accesses);
}

void sv_accesses_note_store(uintptr_t address, size_t length)
{
	sv_device_writes_note(address, length);
	sv_sanitizer_define(address, length);
}

void sv_accesses_after_input(const struct sv_accesses *accesses)
{
	for (unsigned i = 0; i < accesses->count; i++)
		sv_accesses_note_store((uintptr_t)accesses->written[i].iov_base, accesses->written[i].iov_len);
}
