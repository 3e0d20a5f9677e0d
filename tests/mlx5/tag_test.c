/* The tag list, driven through a command QP's ring. The sender is a second QP of the same process. */
#include "driver.h"

#include <endian.h>

enum {
	LIST_NOP,
	LIST_APPEND,
	LIST_REMOVE,
	HAS_COUNT = 0x40,
	WANTS_ENTRY = 0x80,
};

enum app_op {
	CONSUMED = 1,
	EXPECTED,
	UNEXPECTED,
	NO_TAG,
	APPENDED,
	REMOVED,
	SYNCED,
	CONSUMED_WITH_DATA = 10,
	LEFT_TO_SOFTWARE,
};

struct matcher {
	struct ring_cq cq;
	struct ring_srq srq;
	struct ring_qp commands;
	struct ibv_qp *sender;
	uint16_t untagged;
};

static struct ibv_srq *tag_srq(struct ibv_cq *cq)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { DEPTH, 1, 0 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = here.pd,
		.cq = cq,
		.tm_cap = { 4, 16 },
	};

	return MADE(ibv_create_srq_ex(here.ctx, &attr));
}

static void give_untagged(struct matcher *matcher)
{
	uint16_t index = matcher->srq.posted % DEPTH;

	share_receive(&matcher->srq, index, (index + 1) % DEPTH, rx_slot(100 + index));
}

static struct matcher open_matcher_with(uint16_t entry_size)
{
	struct matcher matcher = { .cq = ring_cq(4 * DEPTH, entry_size, NULL),
				   .sender = plain_qp(here.pd, here.cq, IBV_QPT_RC) };

	matcher.srq = expose_srq(tag_srq(matcher.cq.ibv));
	matcher.commands = looped_ring_qp(&matcher.cq, IBV_QPT_RC, matcher.srq.ibv);
	struct ibv_qp *receiver = ring_qp(&matcher.cq, IBV_QPT_RC, matcher.srq.ibv).ibv;

	for (unsigned i = 0; i < DEPTH; i++)
		give_untagged(&matcher);
	bring_up(receiver, matcher.sender->qp_num, patient);
	bring_up(matcher.sender, receiver->qp_num, patient);
	return matcher;
}

static struct matcher open_matcher(void)
{
	return open_matcher_with(64);
}

static struct mlx5_cqe64 expect_op(struct matcher *matcher, enum app_op op)
{
	struct mlx5_cqe64 cqe = TAKE(&matcher->cq);

	EQ(cqe.app, 1);
	EQ(cqe.app_op, op);
	return cqe;
}

/* Only an append has a buffer. Its `index` is the next append's. */
static uint16_t operate(struct matcher *matcher, unsigned op, uint16_t index, uint16_t count, uint64_t tag,
			struct ibv_sge buffer)
{
	struct mlx5_wqe_tm_seg segment = { .opcode = (uint8_t)(op << 4),
					   .flags = HAS_COUNT | WANTS_ENTRY,
					   .index = htobe16(index),
					   .sw_cnt = htobe16(count),
					   .append_tag = htobe64(tag),
					   .append_mask = htobe64(0xff) };
	struct entry command = entry(MLX5_OPCODE_TAG_MATCHING, 0);

	add_segment(&command, &segment, sizeof(segment));
	if (op == LIST_APPEND)
		add_pointer(&command, buffer);
	return send_entry(&matcher->commands, &command);
}

static void append(struct matcher *matcher, uint16_t next_index, uint16_t count, uint64_t tag, struct ibv_sge buffer)
{
	uint16_t counter = operate(matcher, LIST_APPEND, next_index, count, tag, buffer);

	EQ(be16toh(expect_op(matcher, APPENDED).wqe_counter), counter);
}

static bool removes(struct matcher *matcher, uint16_t index)
{
	operate(matcher, LIST_REMOVE, index, 0, 0, (struct ibv_sge){ 0 });
	return be32toh(expect_op(matcher, REMOVED).tm_cqe.success) & MLX5_TMC_SUCCESS;
}

/* A rendezvous offers `length` bytes, and any other message carries them. */
static void send_tagged(const struct matcher *matcher, uint8_t opcode, uint64_t tag, uint32_t length)
{
	struct ibv_tmh tmh = { .opcode = opcode, .app_ctx = htobe32(0xabc), .tag = htobe64(tag) };
	struct ibv_rvh rvh = { htobe64((uintptr_t)here.tx + 4096), htobe32(here.tx_mr->rkey), htobe32(length) };
	uint8_t *data = mempcpy(here.tx, &tmh, sizeof(tmh));

	fill(opcode == IBV_TMH_RNDV ? here.tx + 4096 : data, length, (unsigned)tag);
	if (opcode == IBV_TMH_RNDV)
		memcpy(data, &rvh, length = sizeof(rvh));
	OK(post(matcher->sender, request(IBV_WR_SEND, 1), tx_span(sizeof(tmh) + length)));
	DONE(here.cq, 1);
}

static struct mlx5_cqe64 expect_match(struct matcher *matcher, enum app_op op, uint16_t index, uint64_t tag)
{
	struct mlx5_cqe64 cqe = expect_op(matcher, op);

	EQ(be16toh(cqe.app_info), index);
	EQ(be64toh(cqe.tmh.tag), tag);
	EQ(be32toh(cqe.tmh.app_ctx), 0xabc);
	return cqe;
}

static void expect_untagged(struct matcher *matcher, enum app_op op)
{
	EQ(be16toh(expect_op(matcher, op).wqe_counter), matcher->untagged++ % DEPTH);
	give_untagged(matcher);
}

TEST(tags_eager_messages_match_by_the_programs_indexes)
{
	struct matcher matcher = open_matcher();

	append(&matcher, 3, 0, 1, rx_slot(0));
	append(&matcher, 1, 0, 2, rx_slot(3));
	send_tagged(&matcher, IBV_TMH_EAGER, 0x502, 50);
	EQ(be32toh(expect_match(&matcher, CONSUMED_WITH_DATA, 3, 0x502).byte_cnt), 50);
	CHECK(filled(here.rx + (size_t)3 * SLOT, 50, 0x502));
	send_tagged(&matcher, IBV_TMH_NO_TAG, 1, 8);
	expect_untagged(&matcher, NO_TAG);
	send_tagged(&matcher, IBV_TMH_EAGER, 1, 8);
	expect_match(&matcher, CONSUMED_WITH_DATA, 0, 1);
	SILENT();
}

TEST(tags_short_matches_are_in_wide_entries_though_they_share_a_buffer)
{
	static const uint32_t lengths[] = { 64, 40, 65 };
	struct matcher matcher = open_matcher_with(128);

	for (size_t i = 0; i < COUNT(lengths); i++)
		append(&matcher, i + 1, 0, i, rx_slot(0));
	for (size_t i = 0; i < COUNT(lengths); i++)
		send_tagged(&matcher, IBV_TMH_EAGER, i, lengths[i]);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		const uint8_t *first_half = (uint8_t *)matcher.cq.dv.buf + (size_t)matcher.cq.taken * 128;
		bool scattered = expect_match(&matcher, CONSUMED_WITH_DATA, i, i).op_own & MLX5_INLINE_SCATTER_64;

		EQ(scattered, lengths[i] <= 64);
		CHECK(filled(scattered ? first_half : here.rx, lengths[i], i));
	}
}

TEST(tags_a_rendezvous_is_consumed_and_then_arrives)
{
	struct matcher matcher = open_matcher();

	append(&matcher, 1, 0, 7, span(here.rx_mr, 65536, 100000));
	append(&matcher, 2, 0, 8, rx_slot(1));
	post_recv(matcher.sender, 2, rx_slot(2));
	send_tagged(&matcher, IBV_TMH_RNDV, 7, 90000);
	expect_match(&matcher, CONSUMED, 0, 7);
	struct mlx5_cqe64 cqe = expect_op(&matcher, EXPECTED);

	EQ(cqe.app_info, 0);
	EQ(be32toh(cqe.byte_cnt), 90000);
	CHECK(filled(here.rx + 65536, 90000, 7));
	DONE(here.cq, 2);
	send_tagged(&matcher, IBV_TMH_RNDV, 8, SLOT + 1);
	expect_match(&matcher, LEFT_TO_SOFTWARE, 1, 8);
}

TEST(tags_a_removal_says_whether_a_message_came_first)
{
	struct matcher matcher = open_matcher();

	append(&matcher, 1, 0, 1, rx_slot(0));
	append(&matcher, 2, 0, 1, rx_slot(1));
	CHECK(removes(&matcher, 0));
	send_tagged(&matcher, IBV_TMH_EAGER, 1, 8);
	expect_match(&matcher, CONSUMED_WITH_DATA, 1, 1);
	CHECK(!removes(&matcher, 1));
	CHECK(!removes(&matcher, 60000));
}

TEST(tags_are_held_until_a_count_of_sixteen_bits_catches_up)
{
	enum {
		BEYOND_16_BITS = 65540
	};
	struct matcher matcher = open_matcher();

	for (unsigned i = 1; i <= BEYOND_16_BITS; i++) {
		send_tagged(&matcher, IBV_TMH_EAGER, 9, 0);
		if (i % (DEPTH / 4))
			continue;
		force_state(matcher.sender, IBV_QPS_RTS); /* which is quicker than the progress thread */
		for (unsigned taken = 0; taken < DEPTH / 4; taken++)
			expect_untagged(&matcher, UNEXPECTED);
	}
	append(&matcher, 1, (uint16_t)(BEYOND_16_BITS - 1), 1, rx_slot(0));
	send_tagged(&matcher, IBV_TMH_EAGER, 1, 8);
	expect_untagged(&matcher, UNEXPECTED);
	operate(&matcher, LIST_NOP, 0, (uint16_t)(BEYOND_16_BITS + 1), 0, (struct ibv_sge){ 0 });
	EQ(be16toh(expect_op(&matcher, SYNCED).tm_cqe.hw_phase_cnt), (uint16_t)(BEYOND_16_BITS + 1));
	send_tagged(&matcher, IBV_TMH_EAGER, 1, 8);
	expect_match(&matcher, CONSUMED_WITH_DATA, 0, 1);
}

TEST(tags_an_append_to_a_full_list_stops_the_command_qp)
{
	struct matcher matcher = open_matcher();

	for (uint16_t i = 1; i <= 4; i++)
		append(&matcher, i, 0, i, rx_slot(i));
	uint16_t too_many = operate(&matcher, LIST_APPEND, 5, 0, 5, rx_slot(5));
	uint16_t later = operate(&matcher, LIST_REMOVE, 0, 0, 0, (struct ibv_sge){ 0 });

	SEND_FAILS(&matcher.cq, too_many, LOCAL_QP_OP_ERR);
	SEND_FAILS(&matcher.cq, later, WR_FLUSH_ERR);
	SAID("the list is full");
}

TEST(tags_need_a_cq_of_mlx5dv_create_cq)
{
	struct ibv_srq *srq = tag_srq(ibv_cq_ex_to_cq(extended_cq(0, 0)));

	EQ(mlx5dv_init_obj(&(struct mlx5dv_obj){ .srq = { srq, &(struct mlx5dv_srq){ 0 } } }, MLX5DV_OBJ_SRQ),
	   EOPNOTSUPP);
	SAID("only if mlx5dv_create_cq made its CQ");
}
