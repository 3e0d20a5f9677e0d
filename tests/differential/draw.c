/* Drawing requests whose outcome the InfiniBand rules fix. */
#include "script.h"

#include "base/random.h"

enum {
	GAP = 8,
	NEAR = 256 << 10, /* most one-sided requests begin below this, so that they often overlap */
	/* Nothing slows UC down, and these fit the smallest socket buffer that Linux gives by default. */
	UC_PACKETS = 40,
	UC_BYTES = 48 << 10,
};

uint32_t draw(uint32_t bound)
{
	struct sv_random random = { lane.random };
	uint32_t number = sv_random_below(&random, bound);

	lane.random = random.state;
	return number;
}

static uint32_t mtu_bytes(const struct link *link)
{
	return 128U << link->mtu;
}

static uint32_t round_about(uint32_t length)
{
	return length - 1 + draw(3);
}

uint32_t draw_length(const struct link *link)
{
	switch (draw(12)) {
	case 0:
		return draw(3);
	case 1:
		return 8;
	case 2:
	case 3:
		return round_about(mtu_bytes(link));
	case 4:
		return round_about(mtu_bytes(link) * (2 + draw(2)));
	case 5:
		return round_about(8 << 10);
	case 6:
		return round_about(16 << 10);
	case 7:
		return 1 + draw(70000);
	case 8:
		return 1 + draw(mtu_bytes(link));
	default:
		return 1 + draw(CONN_INLINE);
	}
}

uint32_t extent_of(struct buffer buffer)
{
	return buffer.length + GAP * buffer.pieces;
}

static struct buffer draw_pieces(uint32_t length)
{
	uint32_t pieces = draw(3) ? 1 : 2 + draw(MAX_PIECES - 1);

	return (struct buffer){ .length = length, .pieces = pieces < length ? pieces : length };
}

struct buffer draw_buffer(uint32_t *used, uint32_t length)
{
	struct buffer buffer = draw_pieces(length);

	buffer.offset = *used + draw(64);
	*used = buffer.offset + extent_of(buffer);
	CHECK(*used <= ARENA);
	return buffer;
}

bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;
}

void begin_burst(struct burst *burst)
{
	burst->count = 0;
	burst->pace = draw(3);
	burst->results_used = draw(NEAR);
	burst->inbox_used = draw(NEAR);
}

static void aim(struct op *op, uint32_t length)
{
	if (is_atomic(op->opcode) && draw(4))
		op->remote_offset = 8 * draw(WORDS / 8);
	else if (op->opcode == IBV_WR_RDMA_READ && !draw(8))
		op->remote_offset = 0;
	else
		op->remote_offset = WORDS + draw(draw(2) ? 4096 : NEAR);
	if (is_atomic(op->opcode) || op->opcode == IBV_WR_ATOMIC_WRITE)
		op->remote_offset &= ~7U;
	else if (!draw(32))
		op->remote_offset = ARENA - length;
	op->target = offset_by(lane.far_remote, op->remote_offset);
}

/* Only a fence keeps a READ from seeing what a later request stores. */
static bool overlaps_a_read(const struct burst *burst, const struct op *op)
{
	for (const struct op *earlier = burst->ops; earlier < op; earlier++)
		if (earlier->opcode == IBV_WR_RDMA_READ &&
		    earlier->remote_offset < op->remote_offset + op->local.length &&
		    op->remote_offset < earlier->remote_offset + earlier->local.length)
			return true;
	return false;
}

struct op *add_op(struct burst *burst, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct op *op = &burst->ops[burst->count++];
	bool answered = opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
	bool word = is_atomic(opcode) || opcode == IBV_WR_ATOMIC_WRITE;

	*op = (struct op){ .id = ++lane.next_id, .opcode = opcode, .imm = draw(UINT32_MAX) };
	length = word ? 8 : length;
	if (answered) {
		op->local = draw_buffer(&burst->results_used, length);
	} else {
		op->local = draw_pieces(length);
		op->local.offset = draw(NEAR);
	}
	if (word)
		op->local.pieces = 1;
	op->compare_add = opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? draw(2) : draw(2) ? 1 : UINT64_MAX;
	op->swap = draw(3);
	op->has_receive = is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	if (op->has_receive)
		op->receive = draw_buffer(&burst->inbox_used, (is_send(opcode) ? length : 0) + draw(2) * draw(100));
	if (!is_send(opcode))
		aim(op, length);

	if (burst->pace == PACE_LONE || draw(2))
		op->flags |= IBV_SEND_SIGNALED;
	if (!answered && !word && length <= CONN_INLINE && draw(2))
		op->flags |= IBV_SEND_INLINE;
	if (op->has_receive && !draw(8))
		op->flags |= IBV_SEND_SOLICITED;
	if (!is_send(opcode) && opcode != IBV_WR_RDMA_READ && overlaps_a_read(burst, op))
		op->flags |= IBV_SEND_FENCE;
	return op;
}

static enum ibv_wr_opcode draw_opcode(const struct link *link)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,         IBV_WR_SEND_WITH_IMM,      IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_WRITE,   IBV_WR_RDMA_WRITE,         IBV_WR_RDMA_READ,
		IBV_WR_RDMA_READ,    IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_WRITE,
	};

	if (link->kind == KIND_UC)
		return opcodes[draw(5)];
	return opcodes[draw(COUNT(opcodes) - (link->kind != KIND_RC_BUILDER))];
}

/* One burst in three repeats a single kind of request, as a benchmark does. */
void add_random_ops(struct burst *burst, const struct link *link, unsigned count)
{
	bool alike = !draw(3);
	enum ibv_wr_opcode opcode = draw_opcode(link);
	uint32_t length = draw_length(link), packets = 0, bytes = 0;

	for (unsigned i = 0; i < count; i++) {
		if (!alike) {
			opcode = draw_opcode(link);
			length = draw_length(link);
		}
		packets += 1 + length / mtu_bytes(link);
		bytes += length;
		if (link->kind == KIND_UC && (packets > UC_PACKETS || bytes > UC_BYTES))
			return;
		add_op(burst, opcode, length);
	}
}

/* A UC sender cannot tell when its requests have arrived, so the last one is a SEND. */
void end_burst(struct burst *burst, const struct link *link)
{
	if (link->kind == KIND_UC || !burst->count)
		add_op(burst, IBV_WR_SEND, 1);
	burst->ops[burst->count - 1].flags |= IBV_SEND_SIGNALED;
}
