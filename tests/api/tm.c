#include "tm.h"

_Thread_local struct tm_rig tm;

struct ibv_srq_init_attr_ex tm_srq_attr(void)
{
	return (struct ibv_srq_init_attr_ex){
		.attr = { .max_wr = 2 * SPARES, .max_sge = 1 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = here.pd,
		.cq = ibv_cq_ex_to_cq(tm.cq),
		.tm_cap = { .max_num_tags = MAX_TAGS, .max_ops = 32 },
	};
}

void tm_post_spare(int n)
{
	post_srq(tm.srq, SPARE + n, span(tm.spare_mr, (size_t)n * SLOT, SLOT));
}

uint8_t *tm_spare_bytes(uint64_t id)
{
	CHECK(id >= SPARE && id < SPARE + SPARES);
	return (uint8_t *)tm.spare_mr->addr + (id - SPARE) * SLOT;
}

void tm_open(uint32_t max_tags, int spares)
{
	struct ibv_srq_init_attr_ex attr;

	tm.caps = device_attr_ex().tm_caps;
	if (!(tm.caps.flags & IBV_TM_CAP_RC))
		FAIL("the device has no tag matching");
	if (!tm.cq)
		tm.cq = extended_cq(IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO, 0);
	attr = tm_srq_attr();
	attr.tm_cap.max_num_tags = max_tags;
	tm.srq = MADE(ibv_create_srq_ex(here.ctx, &attr));
	tm.spare_mr = region((size_t)SPARES * SLOT, IBV_ACCESS_LOCAL_WRITE);
	for (int i = 0; i < spares; i++)
		tm_post_spare(i);
}

struct ibv_qp *tm_receiver(void)
{
	struct ibv_cq *cq = ibv_cq_ex_to_cq(tm.cq);
	struct ibv_qp_init_attr attr = { .send_cq = cq, .recv_cq = cq, .srq = tm.srq, .qp_type = IBV_QPT_RC };

	return MADE(ibv_create_qp(here.pd, &attr));
}

struct tm_link tm_connect(struct tuning sender)
{
	struct tm_link link = { .receiver = tm_receiver() };

	link.sender = puppet_connect(IBV_QPT_RC, link.receiver->qp_num, sender);
	bring_up(link.receiver, link.sender.qp_num, patient);
	return link;
}

void tm_setup(void)
{
	tm_open(MAX_TAGS, SPARES);
	tm.link = tm_connect(patient);
}

bool tm_poll(struct tm_wc *wc, int ms)
{
	if (!start_batch(tm.cq, ms))
		return false;
	*wc = (struct tm_wc){
		.id = tm.cq->wr_id,
		.status = tm.cq->status,
		.opcode = ibv_wc_read_opcode(tm.cq),
		.flags = ibv_wc_read_wc_flags(tm.cq),
		.length = ibv_wc_read_byte_len(tm.cq),
		.qp_num = ibv_wc_read_qp_num(tm.cq),
		.imm = be32toh(ibv_wc_read_imm_data(tm.cq)),
	};
	memset(&wc->info, GUARD, sizeof(wc->info));
	ibv_wc_read_tm_info(tm.cq, &wc->info);
	ibv_end_poll(tm.cq);
	if (!wc->status && !(wc->flags & MATCH))
		CHECK(!wc->info.tag && !wc->info.priv);
	return true;
}

struct tm_wc tm_next_at(struct place at)
{
	struct tm_wc wc;

	if (!tm_poll(&wc, WAIT_MS))
		fail_at(at, "no completion on the TM-SRQ's CQ");
	return wc;
}

struct tm_wc tm_expect_at(struct place at, uint64_t id, enum ibv_wc_opcode opcode, unsigned flags)
{
	struct tm_wc wc = tm_next_at(at);

	if (wc.status || wc.id != id || wc.opcode != opcode || wc.flags != flags)
		fail_at(at, "got wr_id %d '%s' opcode %d flags %#x, expected wr_id %d opcode %d flags %#x", (int)wc.id,
			ibv_wc_status_str(wc.status), wc.opcode, wc.flags, (int)id, opcode, flags);
	return wc;
}

struct tm_wc tm_spare_at(struct place at, enum ibv_wc_opcode opcode, uint32_t length)
{
	struct tm_wc wc = tm_next_at(at);

	equal_at(at, "status", wc.status, IBV_WC_SUCCESS);
	if (wc.id < SPARE || wc.id >= SPARE + SPARES)
		fail_at(at, "got wr_id %d, expected an untagged buffer", (int)wc.id);
	equal_at(at, "opcode", wc.opcode, opcode);
	equal_at(at, "flags", wc.flags, 0);
	equal_at(at, "byte_len", wc.length, length);
	if (memcmp(tm_spare_bytes(wc.id), here.tx, length) != 0)
		fail_at(at, "the untagged buffer differs from the message");
	return wc;
}

struct tm_wc tm_outcome(uint64_t id)
{
	struct tm_wc wc = TM_NEXT();

	if (!wc.status && wc.flags == MATCH)
		wc = TM_NEXT();
	EQ(wc.id, id);
	return wc;
}

int tm_post(struct ibv_srq *srq, struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad = NULL;
	int error = ibv_post_srq_ops(srq, wr, &bad);

	CHECK(!error || bad == wr);
	return error;
}

struct ibv_ops_wr tm_op(enum ibv_ops_wr_opcode opcode, uint32_t handled)
{
	return (struct ibv_ops_wr){
		.wr_id = OP,
		.opcode = opcode,
		.flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC,
		.tm.unexpected_cnt = handled,
	};
}

struct ibv_ops_wr tm_add_op(uint64_t id, struct ibv_sge *sge, uint64_t tag, uint64_t mask, uint32_t handled)
{
	struct ibv_ops_wr wr = tm_op(IBV_WR_TAG_ADD, handled);

	wr.tm.add.recv_wr_id = id;
	wr.tm.add.sg_list = sge;
	wr.tm.add.num_sge = sge != NULL;
	wr.tm.add.tag = tag;
	wr.tm.add.mask = mask;
	return wr;
}

struct ibv_ops_wr tm_delete_op(uint32_t handle, uint32_t handled)
{
	struct ibv_ops_wr wr = tm_op(IBV_WR_TAG_DEL, handled);

	wr.tm.handle = handle;
	return wr;
}

uint32_t tm_add_full(int slot, uint32_t length, uint64_t tag, uint64_t mask, uint32_t handled, unsigned flags)
{
	struct ibv_sge sge = span(here.rx_mr, (size_t)slot * SLOT, length);
	struct ibv_ops_wr wr = tm_add_op(slot, &sge, tag, mask, handled);

	OK(tm_post(tm.srq, &wr));
	TM_EXPECT(OP, IBV_WC_TM_ADD, flags);
	return wr.tm.handle;
}

uint32_t tm_add(int slot, uint64_t tag, uint64_t mask)
{
	return tm_add_full(slot, SLOT, tag, mask, 0, 0);
}

void tm_sync(uint32_t handled, unsigned flags)
{
	struct ibv_ops_wr wr = tm_op(IBV_WR_TAG_SYNC, handled);

	OK(tm_post(tm.srq, &wr));
	TM_EXPECT(OP, IBV_WC_TM_SYNC, flags);
}

void tm_post_delete(uint32_t handle)
{
	struct ibv_ops_wr wr = tm_delete_op(handle, 0);

	OK(tm_post(tm.srq, &wr));
}

void tm_write_header(uint8_t *at, unsigned opcode, uint64_t tag, uint32_t app_ctx)
{
	struct ibv_tmh header = { .opcode = opcode, .app_ctx = htobe32(app_ctx), .tag = htobe64(tag) };

	memcpy(at, &header, TMH);
}

void tm_write_range(uint8_t *at, struct target data, uint32_t length)
{
	struct ibv_rvh header = { htobe64(data.addr), htobe32(data.rkey), htobe32(length) };

	memcpy(at, &header, sizeof(header));
}

void tm_transmit_raw(uint32_t length)
{
	puppet_put(0, length);
	puppet_post(tm.link.sender, request(IBV_WR_SEND, SENT), 0, length);
}

void tm_transmit(unsigned opcode, uint64_t tag, uint32_t length)
{
	tm_write_header(here.tx, opcode, tag, APP_CTX);
	tm_transmit_raw(length);
}

void tm_send(unsigned opcode, uint64_t tag, uint32_t payload)
{
	fill(here.tx + TMH, payload, tag);
	tm_transmit(opcode, tag, TMH + payload);
	PUPPET_DONE(SENT);
}

void tm_prepare_offer(uint32_t length)
{
	puppet_recv(tm.link.sender, FIN, FIN_BUFFER, SLOT);
	fill(here.tx + RNDV_DATA, length, RNDV_SEED);
	puppet_put(RNDV_DATA, length);
	tm_write_range(here.tx + TMH, offset_by(there.tx, RNDV_DATA), length);
}

void tm_offer(uint64_t tag, uint32_t length)
{
	tm_prepare_offer(length);
	tm_transmit(IBV_TMH_RNDV, tag, RNDV_HEADERS);
}
