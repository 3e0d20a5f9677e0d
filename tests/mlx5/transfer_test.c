/* Requests and completions through rings. The program calls nothing, so the progress thread moves them. */
#include "driver.h"

#include <endian.h>

static uint32_t qp_of(const struct mlx5_cqe64 *cqe)
{
	return be32toh(cqe->sop_drop_qpn) & 0xffffff;
}

/* Entries of three blocks wrap at each of their places, in a ring of 64, and the small CQ goes round many times. */
PAIR_TEST(send_gathers_inline_and_pointer_segments_round_the_ring)
{
	struct ring_cq cq = ring_cq(3, am(A) ? 64 : 128, NULL);
	struct ring_qp qp = joined_qp(&cq, IBV_QPT_RC, NULL);
	uint8_t whole[200];

	for (unsigned i = 0; i < qp.dv.sq.wqe_cnt + 2; i++) {
		trying("message %u", i);
		if (am(A)) {
			struct entry send = entry(MLX5_OPCODE_SEND_IMM, SIGNALED);

			fill(whole, sizeof(whole), i);
			memcpy(here.tx, whole + 5, 80);
			send.immediate = htobe32(i);
			add_inline(&send, whole, 5);
			add_pointer(&send, span(here.tx_mr, 0, 30));
			add_pointer(&send, span(here.tx_mr, 30, 50));
			add_inline(&send, whole + 85, 115);
			uint16_t counter = send_entry(&qp, &send);

			EQ(be32toh(SENT(&cq, counter).sop_drop_qpn), MLX5_OPCODE_SEND_IMM << 24 | qp.ibv->qp_num);
			continue;
		}
		receive_into(&qp, rx_slot(i));
		struct mlx5_cqe64 cqe = ENTRY(&cq, MLX5_CQE_RESP_SEND_IMM, i);

		EQ(be32toh(cqe.byte_cnt), sizeof(whole));
		EQ(be32toh(cqe.imm_inval_pkey), i);
		EQ(qp_of(&cqe), qp.ibv->qp_num);
		CHECK(filled(here.rx + (size_t)i * SLOT, sizeof(whole), i));
	}
	meet();
}

static uint64_t run_atomic(struct ring_qp *qp, struct ring_cq *cq, uint8_t opcode, uint64_t swap_add, uint64_t compare)
{
	struct mlx5_wqe_atomic_seg operands = { htobe64(swap_add), htobe64(compare) };
	struct entry atomic = entry(opcode, SIGNALED);
	uint64_t before;

	add_target(&atomic, offset_by(there.rx, 4096));
	add_segment(&atomic, &operands, sizeof(operands));
	add_pointer(&atomic, span(here.rx_mr, 0, sizeof(before)));
	SENT(cq, send_entry(qp, &atomic));
	memcpy(&before, here.rx, sizeof(before));
	return before;
}

PAIR_TEST(write_read_and_atomics_reach_their_targets)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = joined_qp(&cq, IBV_QPT_RC, NULL);
	struct entry write = entry(MLX5_OPCODE_RDMA_WRITE_IMM, 0), read = entry(MLX5_OPCODE_RDMA_READ, SIGNALED);
	struct entry start = entry(MLX5_OPCODE_RDMA_WRITE, SIGNALED);

	if (on(B))
		receive_into(&qp, rx_slot(100));
	if (on(A)) {
		fill(here.tx, 3000, 1);
		write.immediate = htobe32(77);
		add_target(&write, there.rx);
		add_pointer(&write, tx_span(3000));
		send_entry(&qp, &write);
		add_target(&read, there.rx);
		add_pointer(&read, span(here.rx_mr, 0, 3000));
		EQ(be32toh(SENT(&cq, send_entry(&qp, &read)).byte_cnt), 3000);
		CHECK(filled(here.rx, 3000, 1));

		add_target(&start, offset_by(there.rx, 4096));
		add_inline(&start, &(uint64_t){ 5 }, sizeof(uint64_t));
		SENT(&cq, send_entry(&qp, &start));
		EQ(run_atomic(&qp, &cq, MLX5_OPCODE_ATOMIC_FA, 2, 0), 5);
		EQ(run_atomic(&qp, &cq, MLX5_OPCODE_ATOMIC_CS, 9, 8), 7);
		EQ(run_atomic(&qp, &cq, MLX5_OPCODE_ATOMIC_CS, 9, 7), 7);
		EQ(run_atomic(&qp, &cq, MLX5_OPCODE_ATOMIC_FA, 0, 0), 9);
	}
	if (on(B)) {
		struct mlx5_cqe64 cqe = ENTRY(&cq, MLX5_CQE_RESP_WR_IMM, 0);

		EQ(be32toh(cqe.imm_inval_pkey), 77);
		EQ(be32toh(cqe.byte_cnt), 3000);
	}
}

static void send_datagram(struct ring_qp *qp, struct ring_cq *cq, uint32_t peer, bool global, bool compact)
{
	struct ibv_ah_attr path = path_there(global);
	struct ibv_ah *ah = MADE(ibv_create_ah(here.pd, &path));
	struct entry send = entry(MLX5_OPCODE_SEND, SIGNALED);
	struct mlx5dv_ah dv = { 0 };

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .ah = { ah, &dv } }, MLX5DV_OBJ_AH));
	struct mlx5_wqe_av av = *dv.av;

	OK(ibv_destroy_ah(ah));
	av.key.qkey.qkey = htobe32(QKEY);
	av.dqp_dct = htobe32(peer | (compact ? 0 : MLX5_EXTENDED_UD_AV));
	add_segment(&send, &av, compact ? 16 : sizeof(av));
	add_inline(&send, "datagram", 8);
	SENT(cq, send_entry(qp, &send));
}

PAIR_TEST(datagrams_go_by_their_address_vectors)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = joined_qp(&cq, IBV_QPT_UD, NULL);
	uint32_t peer = qp.ibv->qp_num;

	swap(&peer, sizeof(peer));
	for (unsigned i = 0; i < (needs_grh() ? 1 : 3); i++) {
		bool global = i == 0;

		trying("form %u", i);
		if (on(B)) {
			receive_into(&qp, rx_slot(i));
			/* A verb on the QP comes after its doorbells, so the datagram will find this receive. */
			force_state(qp.ibv, IBV_QPS_RTS);
		}
		if (on(A))
			send_datagram(&qp, &cq, peer, global, i == 2);
		if (on(B)) {
			struct mlx5_cqe64 cqe = ENTRY(&cq, MLX5_CQE_RESP_SEND, i);

			EQ(be32toh(cqe.byte_cnt), GRH + 8);
			EQ(be32toh(cqe.flags_rqpn) & 0xffffff, peer);
			EQ(be32toh(cqe.flags_rqpn) >> 28 & 3, global);
			EQ(be16toh(cqe.slid), there.lid);
			CHECK(memcmp(here.rx + (size_t)i * SLOT + GRH, "datagram", 8) == 0);
			/* On Ethernet the SL says which IP header stands for the GRH. */
			if (is_ethernet())
				EQ(be32toh(cqe.flags_rqpn) >> 24 & 7, gid_is_ipv4(&here.gid) ? 2 : 1);
		}
	}
}

PAIR_TEST(srq_follows_the_links_of_its_entries)
{
	static const uint16_t order[] = { 0, 5, 2, 7, 0, 3 };
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_srq srq = expose_srq(plain_srq(8, 2));
	struct ring_qp qp = joined_qp(&cq, IBV_QPT_RC, srq.ibv);

	EQ(srq.dv.head, 0);
	EQ(srq.dv.tail, 7);
	EQ(srq.dv.stride, 64);
	for (unsigned i = 0; i + 1 < COUNT(order); i++) {
		if (am(A)) {
			fill(here.tx, 100, i);
			SENT(&cq, send_pointer(&qp, SIGNALED, tx_span(100)));
			continue;
		}
		share_receive(&srq, order[i], order[i + 1], rx_slot(i));
		ENTRY(&cq, MLX5_CQE_RESP_SEND, order[i]);
		CHECK(filled(here.rx + (size_t)i * SLOT, 100, i));
	}
	meet();
}

PAIR_TEST(nop_completes_in_its_turn_and_sends_nothing)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = joined_qp(&cq, IBV_QPT_RC, NULL);
	struct entry nop = entry(MLX5_OPCODE_NOP, SIGNALED);

	if (on(A)) {
		send_pointer(&qp, 0, tx_span(8));
		send_entry(&qp, &nop);
		STAYS_EMPTY(&cq);
	}
	if (on(B)) {
		receive_into(&qp, rx_slot(0));
		receive_into(&qp, rx_slot(1));
	}
	if (on(A))
		EQ(be32toh(SENT(&cq, 1).sop_drop_qpn) >> 24, MLX5_OPCODE_NOP);
	if (on(B)) {
		ENTRY(&cq, MLX5_CQE_RESP_SEND, 0);
		STAYS_EMPTY(&cq);
	}
}

/* An adapter knows only the size of the ring. */
PAIR_TEST(a_full_ring_may_hold_more_than_max_send_wr_with_one_signaled)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = joined_qp(&cq, IBV_QPT_RC, NULL);
	uint32_t count = qp.dv.sq.wqe_cnt;

	CHECK(count > 2 * DEPTH);
	if (on(A)) {
		for (uint32_t i = 0; i < count; i++) {
			struct entry write = entry(MLX5_OPCODE_RDMA_WRITE, i + 1 == count ? SIGNALED : 0);

			add_target(&write, offset_by(there.rx, i));
			add_inline(&write, &(uint8_t){ (uint8_t)i }, 1);
			send_entry(&qp, &write);
		}
		SENT(&cq, count - 1);
		STAYS_EMPTY(&cq);
	}
	if (on(B))
		for (uint32_t i = 0; i < count; i++)
			EQ(here.rx[i], i);
}

TEST(counters_wrap_at_sixteen_bits)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	struct entry nop = entry(MLX5_OPCODE_NOP, SIGNALED);

	nop.size = 15 * MLX5_SEND_WQE_BB;
	for (unsigned blocks = 0; blocks < 70000; blocks += 15) {
		uint16_t counter = send_entry(&qp, &nop);

		force_state(qp.ibv, IBV_QPS_RTS); /* which is quicker than the progress thread */
		SENT(&cq, counter);
	}
}

TEST(a_full_cq_ring_is_not_overwritten)
{
	struct ring_cq cq = ring_cq(3, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	struct entry nop = entry(MLX5_OPCODE_NOP, SIGNALED);

	for (uint32_t i = 0; i < cq.dv.cqe_cnt + 2; i++) {
		send_entry(&qp, &nop);
		force_state(qp.ibv, IBV_QPS_RTS);
	}
	for (uint32_t i = 0; i < cq.dv.cqe_cnt + 2; i++)
		SENT(&cq, i);
}
