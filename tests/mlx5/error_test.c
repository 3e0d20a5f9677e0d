/* Entries that are malformed, or that fail. */
#include "driver.h"

#include "base/random.h"

#include <endian.h>

/* Returns what the explanation must say. */
static const char *malform(const struct ring_qp *qp, unsigned way, struct entry *bad)
{
	static const struct {
		uint8_t opcode;
		const char *said;
	} ways[] = {
		{ MLX5_OPCODE_UMR, "its opcode is 0x25, which an RC QP does not take" },
		{ MLX5_OPCODE_RDMA_WRITE, "ds is 1, which leaves no room for its remote address" },
		{ MLX5_OPCODE_TAG_MATCHING, "no room for its tag matching segment" },
		{ MLX5_OPCODE_ATOMIC_FA, "no room for its atomic operands" },
		{ MLX5_OPCODE_RDMA_READ, "segment 2 is inline" },
		{ MLX5_OPCODE_SEND, "segment 1 has 13 inline bytes, but ds is 2" },
		{ MLX5_OPCODE_SEND, "it has 17 data segments; max_send_sge is 16" },
		{ MLX5_OPCODE_TAG_MATCHING, "the QP has no tag-matching SRQ" },
		{ MLX5_OPCODE_SEND, "has the modifier 0x8" },
		{ MLX5_OPCODE_SEND, "has the index 9" },
		{ MLX5_OPCODE_SEND, "names QP" },
		{ MLX5_OPCODE_SEND, "ds is 0" },
		{ MLX5_OPCODE_SEND, "it takes 3 blocks, and the doorbell record announces 2" },
	};

	if (way == COUNT(ways))
		return NULL;
	*bad = entry(ways[way].opcode, 0);
	if (way == 3 || way == 4)
		add_target(bad, there.rx);
	if (way == 4 || way == 5)
		add_inline(bad, here.tx, 12);
	for (unsigned i = 0; way == 6 && i < 17; i++)
		add_pointer(bad, tx_span(1));
	if (way == 7)
		add_segment(bad, &(struct mlx5_wqe_tm_seg){ 0 }, sizeof(struct mlx5_wqe_tm_seg));
	if (way == 12)
		bad->size = 2 * MLX5_SEND_WQE_BB;
	seal(qp, bad);
	if (way == 5)
		bad->bytes[19] = 13;
	else if (way == 8)
		bad->bytes[0] = 8;
	else if (way == 9)
		bad->bytes[2] = 9;
	else if (way == 10)
		bad->bytes[6] ^= 1;
	else if (way == 11 || way == 12)
		bad->bytes[7] = way == 11 ? 0 : 9;
	return ways[way].said;
}

/* Each gets a process, since a run explains only the first few failures of a kind. */
static bool fails_in_turn(unsigned way)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	struct entry bad;

	send_pointer(&qp, SIGNALED, tx_span(8));
	const char *said = malform(&qp, way, &bad);

	if (!said)
		return false;
	send_sealed(&qp, &bad);
	force_state(qp.ibv, IBV_QPS_RTS);
	uint16_t later = send_pointer(&qp, 0, tx_span(8));

	CHECK(!peek(&cq));
	receive_into(&qp, rx_slot(0));
	ENTRY(&cq, MLX5_CQE_RESP_SEND, 0);
	SENT(&cq, 0);
	SEND_FAILS(&cq, 1, LOCAL_QP_OP_ERR);
	SEND_FAILS(&cq, later, WR_FLUSH_ERR);
	EQ(state_of(qp.ibv), IBV_QPS_ERR);
	SAID("%s", said);
	return true;
}

BARE_TEST(a_malformed_entry_fails_in_its_turn_and_is_explained)
{
	bool more = true;

	for (unsigned way = 0; more; way++) {
		int sock;
		pid_t child = fork_peer(&sock);

		if (!child) {
			trying("way %u", way);
			open_side();
			more = fails_in_turn(way);
			tell(sock, &more, sizeof(more));
			_exit(0);
		}
		hear(sock, &more, sizeof(more));
		reap(child);
	}
}

TEST(a_doorbell_record_beyond_the_ring_stops_the_qp)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);

	set_doorbell_record(&qp.dv.dbrec[MLX5_SND_DBR], 1000);
	SEND_FAILS(&cq, 0, LOCAL_QP_OP_ERR);
	SAID("the doorbell record is 1000 blocks ahead, and the ring has %u", qp.dv.sq.wqe_cnt);
	STAYS_EMPTY(&cq);
}

TEST(a_ud_qp_recovers_from_a_malformed_entry)
{
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_UD, NULL);
	struct entry write = entry(MLX5_OPCODE_RDMA_WRITE, 0), send = entry(MLX5_OPCODE_SEND, 0);
	struct entry nop = entry(MLX5_OPCODE_NOP, SIGNALED);
	struct mlx5_wqe_av av = { .dqp_dct = htobe32(MLX5_EXTENDED_UD_AV), .grh_gid_fl = htobe32(1 << 30 | 200 << 20) };

	SEND_FAILS(&cq, send_entry(&qp, &write), LOCAL_QP_OP_ERR);
	SAID("which a UD QP does not take");
	EQ(state_of(qp.ibv), IBV_QPS_SQE);
	force_state(qp.ibv, IBV_QPS_RTS);
	SENT(&cq, send_entry(&qp, &nop));
	add_segment(&send, &av, sizeof(av));
	SEND_FAILS(&cq, send_entry(&qp, &send), LOCAL_QP_OP_ERR);
	SAID("its address vector gives no address handle");
}

PAIR_TEST(failures_of_the_engine_have_their_syndromes)
{
	for (unsigned way = 0; way < 4; way++) {
		struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
		struct ring_qp qp = joined_qp(&cq, IBV_QPT_RC, NULL);
		struct entry write = entry(MLX5_OPCODE_RDMA_WRITE, 0);
		struct ibv_sge wrong = tx_span(8);

		trying("way %u", way);
		wrong.lkey ^= 1;
		add_target(&write, offset_by(there.rx, BUF));
		add_pointer(&write, tx_span(8));
		if (am(B)) {
			receive_into(&qp, rx_slot(0));
			if (way == 3)
				RECEIVE_FAILS(&cq, 0, LOCAL_LENGTH_ERR);
		} else if (way == 0) {
			SEND_FAILS(&cq, send_pointer(&qp, 0, wrong), LOCAL_PROT_ERR);
		} else if (way == 1) {
			/* To the adapter, a count of 0 is 2 GiB. */
			SEND_FAILS(&cq, send_pointer(&qp, 0, span(here.tx_mr, BUF - 8, 0)), LOCAL_PROT_ERR);
		} else if (way == 2) {
			SEND_FAILS(&cq, send_entry(&qp, &write), REMOTE_ACCESS_ERR);
		} else {
			SEND_FAILS(&cq, send_pointer(&qp, 0, tx_span(SLOT + 1)), REMOTE_INVAL_REQ_ERR);
		}
		meet();
	}
}

BARE_TEST(faults_are_injected_into_ring_requests)
{
	open_with("FAULT", "wr=IBV_WC_RETRY_EXC_ERR@2");
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	struct entry write = entry(MLX5_OPCODE_RDMA_WRITE, SIGNALED);

	add_target(&write, there.rx);
	SENT(&cq, send_entry(&qp, &write));
	SEND_FAILS(&cq, send_entry(&qp, &write), TRANSPORT_RETRY_EXC_ERR);
}

BARE_TEST(strict_sees_the_buffers_of_ring_requests)
{
	open_with("STRICT", "1");
	struct ring_cq cq = ring_cq(DEPTH, 64, NULL);
	struct ring_qp qp = looped_ring_qp(&cq, IBV_QPT_RC, NULL);
	struct ibv_mr *mr = region(4096, IBV_ACCESS_LOCAL_WRITE);

	receive_into(&qp, span(mr, 0, 64));
	force_state(qp.ibv, IBV_QPS_RTS);
	OK(ibv_dereg_mr(mr));
	SAID("is still posted, and its region is deregistered");
}

static struct entry random_entry(const struct ring_qp *qp, struct sv_random *state)
{
	static const uint8_t opcodes[] = { MLX5_OPCODE_NOP,        MLX5_OPCODE_SEND,        MLX5_OPCODE_SEND_INVAL,
					   MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_READ,   MLX5_OPCODE_ATOMIC_CS,
					   MLX5_OPCODE_SEND_IMM,   MLX5_OPCODE_TAG_MATCHING };
	struct entry made = entry(opcodes[sv_random_next(state) % COUNT(opcodes)], SIGNALED);

	for (uint64_t segments = sv_random_next(state) % 6; segments; segments--) {
		uint64_t choice = sv_random_next(state);

		if (choice % 3 == 0)
			add_target(&made, offset_by(there.rx, (choice >> 8) % 64));
		else if (choice % 3 == 1)
			add_pointer(&made, span(here.tx_mr, 0, 1 + (choice >> 8) % 16));
		else
			add_inline(&made, &(char[100]){ 0 }, (choice >> 8) % 100);
	}
	seal(qp, &made);
	/* All but the flags and the size, without which the test could not tell what is due. */
	for (uint64_t flips = sv_random_next(state) % 3; flips; flips--) {
		uint64_t choice = sv_random_next(state), at = (choice >> 8) % made.size;

		if (at != 7 && at != 11)
			made.bytes[at] ^= (uint8_t)(1 << choice % 8);
	}
	return made;
}

TEST(every_entry_of_a_damaged_ring_completes_once)
{
	struct ring_cq cq = ring_cq(4 * DEPTH, 64, NULL);
	struct sv_random state = { 1 };
	unsigned succeeded = 0, failed = 0;

	for (unsigned round = 0; round < 600; round++) {
		struct ring_qp qp = ring_qp(&cq, round % 4 ? IBV_QPT_RC : IBV_QPT_UD, NULL);
		uint16_t counters[3];

		trying("round %u", round);
		bring_up(qp.ibv, qp.ibv->qp_num, hasty);
		for (unsigned i = 0; i < COUNT(counters); i++) {
			struct entry damaged = random_entry(&qp, &state);

			counters[i] = send_sealed(&qp, &damaged);
		}
		for (unsigned i = 0; i < COUNT(counters); i++) {
			struct mlx5_cqe64 cqe = TAKE(&cq);

			EQ(be16toh(cqe.wqe_counter), counters[i]);
			succeeded += mlx5dv_get_cqe_opcode(&cqe) == MLX5_CQE_REQ;
			failed += mlx5dv_get_cqe_opcode(&cqe) == MLX5_CQE_REQ_ERR;
		}
		OK(ibv_destroy_qp(qp.ibv));
		CHECK(!peek(&cq));
	}
	EQ(succeeded + failed, 600 * 3);
	CHECK(succeeded > 50 && failed > 50);
}
