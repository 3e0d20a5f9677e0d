#include "work.h"

struct ibv_sge span(const struct ibv_mr *mr, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr + offset, length, mr->lkey };
}

struct ibv_sge tx_span(uint32_t length)
{
	return span(here.tx_mr, 0, length);
}

struct ibv_sge rx_slot(size_t n)
{
	return span(here.rx_mr, n * SLOT, SLOT);
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, uint64_t id)
{
	return (struct ibv_send_wr){ .wr_id = id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED };
}

struct ibv_send_wr rdma_request(enum ibv_wr_opcode opcode, uint64_t id, struct target target)
{
	struct ibv_send_wr wr = request(opcode, id);

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = target.addr;
		wr.wr.atomic.rkey = target.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = target.addr;
		wr.wr.rdma.rkey = target.rkey;
	}
	return wr;
}

struct ibv_send_wr datagram(uint64_t id, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, id);

	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = qp_num;
	wr.wr.ud.remote_qkey = qkey;
	return wr;
}

int post(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad = NULL;
	int error;

	wr.sg_list = &sge;
	wr.num_sge = sge.length != 0;
	error = ibv_post_send(qp, &wr, &bad);
	CHECK(!error || bad == &wr);
	return error;
}

int try_recv(struct ibv_qp *qp, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = sge.length != 0 }, *bad = NULL;
	int error = ibv_post_recv(qp, &wr, &bad);

	CHECK(!error || bad == &wr);
	return error;
}

int try_srq(struct ibv_srq *srq, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = sge.length != 0 }, *bad = NULL;
	int error = ibv_post_srq_recv(srq, &wr, &bad);

	CHECK(!error || bad == &wr);
	return error;
}

void post_recv(struct ibv_qp *qp, uint64_t id, struct ibv_sge sge)
{
	OK(try_recv(qp, id, sge));
}

void post_srq(struct ibv_srq *srq, uint64_t id, struct ibv_sge sge)
{
	OK(try_srq(srq, id, sge));
}

/* Returns whether the operation takes data. */
static bool build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const __typeof__(wr->wr.atomic) *atomic = &wr->wr.atomic;
	const __typeof__(wr->wr.rdma) *rdma = &wr->wr.rdma;

	switch ((int)wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		return true;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		return true;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, wr->invalidate_rkey);
		return true;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, rdma->rkey, rdma->remote_addr);
		return true;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, rdma->rkey, rdma->remote_addr, wr->imm_data);
		return true;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, rdma->rkey, rdma->remote_addr);
		return true;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, atomic->rkey, atomic->remote_addr, atomic->compare_add, atomic->swap);
		return true;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, atomic->rkey, atomic->remote_addr, atomic->compare_add);
		return true;
	case IBV_WR_ATOMIC_WRITE:
		ibv_wr_atomic_write(qp, rdma->rkey, rdma->remote_addr, (void *)(uintptr_t)wr->sg_list[0].addr);
		return false;
	case IBV_WR_BIND_MW:
		ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
		return false;
	case IBV_WR_LOCAL_INV:
		ibv_wr_local_inv(qp, wr->invalidate_rkey);
		return false;
	default:
		FAIL("opcode %d has no builder", wr->opcode);
	}
}

static void build_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	struct ibv_data_buf pieces[64] = { 0 };

	if (!(wr->send_flags & IBV_SEND_INLINE)) {
		if (wr->num_sge == 1)
			ibv_wr_set_sge(qp, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
		else
			ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
		return;
	}
	CHECK(wr->num_sge <= (int)COUNT(pieces));
	for (int i = 0; i < wr->num_sge; i++)
		pieces[i] = (struct ibv_data_buf){ (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length };
	if (wr->num_sge == 1)
		ibv_wr_set_inline_data(qp, pieces->addr, pieces->length);
	else
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
}

void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	bool takes_data;

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	takes_data = build_operation(qp, wr);
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (qp->qp_base.qp_type == IBV_QPT_XRC_SEND)
		ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);
	if (takes_data)
		build_data(qp, wr);
}

bool poll_for(struct ibv_cq *cq, struct ibv_wc *wc, int ms)
{
	for (long long end = now_ms() + ms;; usleep(50)) {
		int count = ibv_poll_cq(cq, 1, wc);

		CHECK(count >= 0);
		if (count || now_ms() >= end)
			return count;
	}
}

bool start_batch(struct ibv_cq_ex *cq, int ms)
{
	struct ibv_poll_cq_attr attr = { 0 };

	for (long long end = now_ms() + ms;; usleep(50)) {
		int error = ibv_start_poll(cq, &attr);

		if (!error)
			return true;
		EQ(error, ENOENT);
		if (now_ms() >= end)
			return false;
	}
}

struct ibv_wc next_at(struct place at, struct ibv_cq *cq)
{
	struct ibv_wc wc;

	if (!poll_for(cq, &wc, WAIT_MS))
		fail_at(at, "no completion");
	return wc;
}

struct ibv_wc expect_at(struct place at, struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_at(at, cq);

	if (wc.wr_id != id || wc.status != status)
		fail_at(at, "got wr_id %llu '%s', expected wr_id %llu '%s'", (unsigned long long)wc.wr_id,
			ibv_wc_status_str(wc.status), (unsigned long long)id, ibv_wc_status_str(status));
	return wc;
}

void quiet_at(struct place at, struct ibv_cq *cq, int ms)
{
	struct ibv_wc wc;

	if (poll_for(cq, &wc, ms))
		fail_at(at, "stray completion, wr_id %llu '%s'", (unsigned long long)wc.wr_id,
			ibv_wc_status_str(wc.status));
}
