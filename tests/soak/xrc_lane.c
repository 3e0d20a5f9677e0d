/*
 * A worker sends numbered XRC messages to the SRQ of each other worker on its host, one at a time, through a target
 * that it made in the domain that they all hold.
 */
#include "soak.h"

enum {
	LONGEST = 16 * 1024,
	RECEIVES = 2 * WORKERS
};

struct message {
	uint32_t from, to, to_life;
	uint64_t lane; /* its sender's life, then a serial number */
	uint64_t number;
	uint8_t bytes[LONGEST];
};

struct lane {
	struct ibv_qp *initiator, *target;
	uint32_t peer_life, srq_num;
	uint64_t serial, number;
};

static struct {
	struct message out[WORKERS], in[RECEIVES];
} memory;

static struct ibv_mr *mr;
static struct ibv_xrcd *domain;
static struct ibv_srq *srq;
static struct lane lanes[WORKERS];
static struct {
	uint64_t lane, number;
} expected[WORKERS];

static uint32_t length_of(const struct message *message)
{
	return length_for(message->lane + message->number, LONGEST);
}

/* Sends have the peer as their wr_id, and receives come after. */
static void post_receive(size_t index)
{
	post_srq(srq, WORKERS + index,
		 (struct ibv_sge){ (uintptr_t)&memory.in[index], sizeof(struct message), mr->lkey });
}

static void send_next(unsigned peer)
{
	struct lane *lane = &lanes[peer];
	struct message *message = &memory.out[peer];
	struct ibv_send_wr wr = request(IBV_WR_SEND, peer);

	message->from = self;
	message->to = peer;
	message->to_life = lane->peer_life;
	message->lane = lane->serial;
	message->number = lane->number++;
	fill(message->bytes, length_of(message), (unsigned)message->number);
	wr.qp_type.xrc.remote_srqn = lane->srq_num;
	OK(post(lane->initiator, wr,
		(struct ibv_sge){ (uintptr_t)message, offsetof(struct message, bytes) + length_of(message),
				  mr->lkey }));
}

static void close_lane(struct lane *lane)
{
	OK(ibv_destroy_qp(lane->initiator));
	OK(ibv_destroy_qp(lane->target));
	lane->initiator = NULL;
}

static void check_message(const struct message *message, uint32_t received)
{
	CHECK(message->from < WORKERS);
	EQ(received, offsetof(struct message, bytes) + length_of(message));
	CHECK(filled(message->bytes, length_of(message), (unsigned)message->number));
	/* We may have been given the SRQ number of a worker that died. */
	if (message->to != self || message->to_life != own_life) {
		CHECK(has_died(message->to, message->to_life));
		return;
	}
	/* The last message of a sender's earlier life may come after the first of its next. */
	if (message->lane < expected[message->from].lane)
		return;
	if (message->lane > expected[message->from].lane)
		expected[message->from].number = 0;
	expected[message->from].lane = message->lane;
	EQ(message->number, expected[message->from].number++);
}

void xrc_lanes_on_completion(const struct ibv_wc *wc)
{
	if (wc->wr_id >= WORKERS) {
		/* A sender that dies in the middle of a message may take the buffer with it. */
		if (wc->status == IBV_WC_SUCCESS)
			check_message(&memory.in[wc->wr_id - WORKERS], wc->byte_len);
		post_receive(wc->wr_id - WORKERS);
		return;
	}
	unsigned peer = (unsigned)wc->wr_id;

	if (has_died(peer, lanes[peer].peer_life)) {
		close_lane(&lanes[peer]);
		return;
	}
	if (wc->status != IBV_WC_SUCCESS)
		FAIL("XRC to living worker %u: %s", peer, ibv_wc_status_str(wc->status));
	board->posts[self].bytes += length_of(&memory.out[peer]);
	board->posts[self].xrc_rounds[peer]++;
	send_next(peer);
}

/* A lane is replaced only once its last request has completed, so one that never does shows as a hang. */
void xrc_lanes_tend(void)
{
	static uint32_t serials;

	for (unsigned peer = 0; peer < WORKERS; peer++) {
		uint64_t published = board->posts[peer].xrc_srq;
		uint32_t life = (uint32_t)(published >> 32);
		struct lane *lane = &lanes[peer];

		if (peer == self || host_of(peer) != host_of(self) || lane->initiator || has_died(peer, life))
			continue;
		*lane = (struct lane){ .initiator = xrc_initiator(),
				       .target = xrc_target(domain),
				       .peer_life = life,
				       .srq_num = (uint32_t)published,
				       .serial = (uint64_t)own_life << 32 | ++serials };
		bring_up(lane->initiator, lane->target->qp_num, patient);
		bring_up(lane->target, lane->initiator->qp_num, patient);
		send_next(peer);
	}
}

void xrc_lanes_open(struct ibv_cq *cq)
{
	int file = open("xrc-domain", O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	uint32_t srq_num;

	CHECK(file >= 0);
	here.cq = cq;
	domain = MADE(open_xrcd(file, O_CREAT));
	mr = MADE(ibv_reg_mr(here.pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	struct ibv_srq_init_attr_ex attr = xrc_srq_attr(domain, here.pd, cq);

	attr.attr.max_wr = RECEIVES;
	srq = MADE(ibv_create_srq_ex(here.ctx, &attr));
	for (size_t i = 0; i < RECEIVES; i++)
		post_receive(i);
	OK(ibv_get_srq_num(srq, &srq_num));
	board->posts[self].xrc_srq = (uint64_t)own_life << 32 | srq_num;
}
