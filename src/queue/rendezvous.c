/* The device's half of a rendezvous: the READ and then the FIN, which follow each other in one send-queue slot. */
#include "queue/recv.h"

#include <endian.h>

static struct sv_wqe *append(struct sv_qp *qp, enum ibv_wr_opcode opcode, uint8_t flags, uint32_t length)
{
	struct sv_wqe *wqe = sv_sq_at(&qp->sq, qp->sq.posted++);

	*wqe = (struct sv_wqe){ .opcode = (uint8_t)opcode, .flags = SV_WQE_DEVICE | flags, .length = length };
	sv_gauge_set(&qp->record->sends.in, qp->sq.posted);
	qp->sq.device_slots--;
	return wqe;
}

static void issue_reads(struct sv_qp *qp)
{
	struct sv_tag *tag;

	while (qp->sq.device_slots && (tag = STAILQ_FIRST(&qp->rendezvous))) {
		const struct ibv_rvh *rvh = &tag->request.rvh;
		struct sv_wqe *wqe =
			append(qp, IBV_WR_RDMA_READ, SV_WQE_ONE_SIDED | SV_WQE_RD_ATOMIC, be32toh(rvh->len));

		STAILQ_REMOVE_HEAD(&qp->rendezvous, waiting);
		wqe->remote_addr = be64toh(rvh->va);
		wqe->rkey = be32toh(rvh->rkey);
		wqe->tag = tag;
		wqe->sge_count = tag->sge_count;
		memcpy(wqe->sge, tag->sge, tag->sge_count * sizeof(*tag->sge));
	}
}

void sv_rendezvous_start(struct sv_qp *qp, struct sv_tag *tag)
{
	STAILQ_INSERT_TAIL(&qp->rendezvous, tag, waiting);
	issue_reads(qp);
}

void sv_rendezvous_step(struct sv_qp *qp, const struct sv_wqe *wqe, enum ibv_wc_status status)
{
	qp->sq.device_slots++;
	if (wqe->opcode == IBV_WR_RDMA_READ) {
		struct sv_rendezvous_headers fin = wqe->tag->request;

		sv_recv_complete_rendezvous(qp, wqe->tag, status ? IBV_WC_TM_RNDV_INCOMPLETE : IBV_WC_SUCCESS);
		fin.tmh.opcode = IBV_TMH_FIN;
		if (!status)
			memcpy(append(qp, IBV_WR_SEND, IBV_SEND_INLINE, sizeof(fin))->sge, &fin, sizeof(fin));
	} else if (!status) {
		issue_reads(qp);
	}
}
