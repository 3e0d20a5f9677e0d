/* Puts poison where the rules leave a value undefined. */
#include "chaos/chaos.h"

enum {
	POISON = 0xa5,
	MOST_POISONED = 65536, /* of each SGE: the cost of a post, against the reach into a large buffer */
	/* A large buffer's SGE is sometimes a little too long, which harms nothing while messages are shorter. */
	SPARED_TAIL = 128,
};

static void poison_sge(const struct sv_chaos *chaos, const struct sv_adapter *adapter, uint32_t pd,
		       const struct ibv_sge *sge)
{
	uint32_t length =
		(uint32_t)sv_min(sge->length - (sge->length > 4 * SPARED_TAIL ? SPARED_TAIL : 0), MOST_POISONED);
	const struct sv_key_record *hint = NULL;
	uint8_t *to = sv_sge_translate(adapter, pd, sge, length, IBV_ACCESS_LOCAL_WRITE, &hint), poison[1024];

	if (!to)
		return;
	memset(poison, POISON, sizeof(poison));
	for (uint32_t at = 0; at < length && sv_copy(to + at, poison, sv_min(sizeof(poison), length - at));)
		at += sizeof(poison);
	if (chaos->stored)
		chaos->stored((uintptr_t)to, length);
}

void sv_chaos_poison_receives(const struct sv_chaos *chaos, const struct sv_adapter *adapter, const struct sv_rq *rq,
			      uint32_t pd, uint32_t first)
{
	/* Those that were flushed at once are the program's again. */
	if (!(chaos->behaviours & SV_CHAOS_POISON_RECV) || rq->taken == rq->posted)
		return;
	for (uint32_t count = first; count != rq->posted; count++) {
		const struct sv_rqe *rqe = sv_rq_at(rq, count);

		for (uint32_t i = 0; i < rqe->sge_count; i++)
			poison_sge(chaos, adapter, pd, &rqe->sge[i]);
	}
}

/* ibv_poll_cq(3) leaves a failure only wr_id, status, qp_num and vendor_err. Tag matching's own statuses keep more. */
void sv_chaos_poison_wc(const struct sv_chaos *chaos, struct ibv_wc *wc)
{
	struct ibv_wc real = *wc;

	if (!(chaos->behaviours & SV_CHAOS_POISON_WC) || wc->status == IBV_WC_SUCCESS || wc->status == IBV_WC_TM_ERR ||
	    wc->status == IBV_WC_TM_RNDV_INCOMPLETE)
		return;
	memset(wc, POISON, sizeof(*wc));
	wc->wr_id = real.wr_id;
	wc->status = real.status;
	wc->qp_num = real.qp_num;
	wc->vendor_err = real.vendor_err;
	/* A test of the IBV_WC_RECV bit gets the wrong answer too. */
	wc->opcode = (enum ibv_wc_opcode)(real.opcode & IBV_WC_RECV ? POISON & ~IBV_WC_RECV : POISON);
}
