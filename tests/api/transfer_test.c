/* Every opcode on every transport that has it, at many sizes, whole and in pieces, through both posting calls. */
#include "harness/harness.h"

enum {
	MIB = 1024 * 1024,
	GAP = 13, /* between pieces, so that none is aligned */
	ARENA = 3 * MIB + 4096,
	SINGLE = 1,
	GATHER = 3,
	SCATTER = 5,
	UNRELIABLE_MAX = 65537, /* more at once could overrun a socket, and UC would lose it */
};

static const uint32_t sizes[] = {
	0, 1, 8, 31, 48, 49, 64, 255, 1023, 1024, 1025, 4095, 4096, 4097, 8192, 20000, 65537, MIB, 3 * MIB + 1,
};

struct trial {
	struct conn conn;
	struct ibv_mr *arena;
	uint8_t *message;
	struct target target; /* in B's arena */
	enum ibv_wr_opcode opcode;
	uint32_t size, seed;
};

/* Cuts a range into pieces of unequal length that lie in the arena in reverse order. Some may be empty. */
static void cut(const struct trial *trial, uint32_t size, struct ibv_sge *sges, int count)
{
	size_t end = size + (size_t)GAP * count;

	for (int i = 0; i < count; i++) {
		uint32_t length = i == count - 1 ? size : size / (i + 3);

		end -= length;
		sges[i] = span(trial->arena, end, length);
		end -= GAP;
		size -= length;
	}
}

static void scatter(const uint8_t *bytes, const struct ibv_sge *sges, int count)
{
	for (int i = 0; i < count; bytes += sges[i++].length)
		memcpy((void *)(uintptr_t)sges[i].addr, bytes, sges[i].length);
}

/* The pieces hold the message after `skip` bytes, and nothing around them was written. Leaves the arena clean. */
static void expect_message(const struct trial *trial, const struct ibv_sge *sges, int count, uint32_t skip)
{
	const uint8_t *expected = trial->message;

	for (int i = 0; i < count; i++) {
		uint8_t *piece = (uint8_t *)(uintptr_t)sges[i].addr;
		uint32_t skipped = skip < sges[i].length ? skip : sges[i].length;

		CHECK(!memcmp(piece + skipped, expected, sges[i].length - skipped));
		memset(piece, GUARD, sges[i].length);
		expected += sges[i].length - skipped;
		skip -= skipped;
	}
	CHECK(untouched(trial->arena->addr, trial->size + SLOT));
}

static void run_at_a(struct trial *trial, int pieces)
{
	static const enum ibv_wc_opcode completes_as[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	};
	struct ibv_send_wr wr = rdma_request(trial->opcode, trial->seed, trial->target);
	struct ibv_sge sges[CONN_SGES];
	struct ibv_wc wc;

	wr.imm_data = htobe32(trial->seed);
	cut(trial, trial->size, sges, pieces);
	if (trial->opcode != IBV_WR_RDMA_READ)
		scatter(trial->message, sges, pieces);
	OK(conn_post_list(&trial->conn, wr, sges, pieces));
	wc = DONE(here.cq, trial->seed);
	EQ(wc.opcode, completes_as[trial->opcode]);
	EQ(wc.qp_num, trial->conn.qp->qp_num);
	if (trial->opcode == IBV_WR_RDMA_READ)
		EQ(wc.byte_len, trial->size);
	expect_message(trial, sges, pieces, 0);
}

static void expect_receive(const struct trial *trial, uint32_t header)
{
	struct ibv_wc wc = DONE(here.cq, trial->seed);
	bool immediate = trial->opcode != IBV_WR_SEND;

	EQ(wc.opcode, trial->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	EQ(wc.byte_len, header + trial->size);
	EQ(wc.qp_num, trial->conn.responder->qp_num);
	EQ(wc.wc_flags, (immediate ? IBV_WC_WITH_IMM : 0) | (header && needs_grh() ? IBV_WC_GRH : 0));
	if (immediate)
		EQ(be32toh(wc.imm_data), trial->seed);
}

static void transfer(struct trial *trial, bool in_pieces)
{
	bool is_send = trial->opcode == IBV_WR_SEND || trial->opcode == IBV_WR_SEND_WITH_IMM;
	bool receives = is_send || trial->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	uint32_t header = trial->conn.ah ? GRH : 0;
	int pieces = is_send && in_pieces ? SCATTER : SINGLE;
	struct ibv_sge sges[CONN_SGES];

	trying("opcode %d, %u bytes%s", trial->opcode, trial->size, in_pieces ? " in pieces" : "");
	fill(trial->message, trial->size, ++trial->seed);
	cut(trial, header + trial->size, sges, pieces);
	if (am(B) && receives)
		conn_recv_list(&trial->conn, trial->seed, sges, is_send ? pieces : 0);
	if (am(B) && trial->opcode == IBV_WR_RDMA_READ)
		scatter(trial->message, sges, pieces);
	if (on(A))
		run_at_a(trial, in_pieces ? GATHER : SINGLE);
	if (!receives && trial->conn.qp->qp_type == IBV_QPT_UC)
		conn_prove(&trial->conn); /* its completion says nothing of arrival */
	if (on(B)) {
		if (receives)
			expect_receive(trial, header);
		expect_message(trial, sges, pieces, header);
	}
}

static void transfer_all(enum ibv_qp_type type, enum ibv_wr_opcode last_opcode, uint32_t max_size)
{
	struct trial trial = { .arena = region(ARENA, ACCESS_ALL), .message = guarded_pages(ARENA) };
	struct conn conns[2];

	trial.target = target_in(trial.arena, GAP);
	SHARE(B, trial.target);
	for (int builder = 0; builder < 2; builder++)
		conns[builder] = CONNECT(.type = type, .builder = builder);
	for (trial.opcode = type == IBV_QPT_UD ? IBV_WR_SEND : 0; trial.opcode <= last_opcode; trial.opcode++) {
		for (size_t i = 0; i < COUNT(sizes) && sizes[i] <= max_size; i++) {
			trial.size = sizes[i];
			for (int form = 0; form < (trial.size < MIB ? 4 : 2); form++) {
				trial.conn = conns[(form + form / 2 + i) % 2];
				transfer(&trial, form % 2);
			}
		}
	}
}

PAIR_TEST(transfer_rc)
{
	transfer_all(IBV_QPT_RC, IBV_WR_RDMA_READ, UINT32_MAX);
}

PAIR_TEST(transfer_xrc)
{
	transfer_all(IBV_QPT_XRC_SEND, IBV_WR_RDMA_READ, UINT32_MAX);
}

PAIR_TEST(transfer_uc)
{
	transfer_all(IBV_QPT_UC, IBV_WR_SEND_WITH_IMM, is_ethernet() ? UNRELIABLE_MAX : UINT32_MAX);
}

PAIR_TEST(transfer_ud)
{
	transfer_all(IBV_QPT_UD, IBV_WR_SEND_WITH_IMM, 128U << path_mtu());
}

PAIR_TEST(transfer_at_every_path_mtu)
{
	for (there.mtu = path_mtu(); there.mtu >= IBV_MTU_256; there.mtu--) {
		struct conn conn = CONNECT(.type = IBV_QPT_RC);

		if (!on(A))
			continue;
		fill(here.tx, 70001, there.mtu);
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, there.rx), tx_span(70001)));
		OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_READ, 2, there.rx), span(here.rx_mr, 0, 70001)));
		DONE(here.cq, 1);
		DONE(here.cq, 2);
		CHECK(filled(here.rx, 70001, there.mtu));
	}
}

PAIR_TEST(transfer_of_nothing_checks_no_key)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE_WITH_IMM };
	struct conn conn = CONNECT(.type = IBV_QPT_RC);

	conn_recv(&conn, 9, tx_span(0));
	if (on(A))
		for (size_t i = 0; i < COUNT(opcodes); i++)
			EQ(conn_run(&conn, rdma_request(opcodes[i], i, (struct target){ 0 }), tx_span(0)),
			   IBV_WC_SUCCESS);
	if (on(B))
		EQ(DONE(here.cq, 9).byte_len, 0);
}
