/* Latency of 8-byte messages between two processes, for what perftest cannot do.
 *
 *   pingpong rc ROUNDS N       plain SENDs, with N idle QPs in each process
 *   pingpong tag ROUNDS N      eager tagged messages, behind N other tags
 *   pingpong xrc ROUNDS 0      SENDs to an XRC SRQ in the target's process
 *
 * All three run the same loop, so that their figures compare. */
#include "device.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/tm_types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEPTH 64
#define SIGNAL_EVERY 16
#define PAYLOAD 8
#define TAG 1
#define SENT 0 /* wr_ids */
#define RECEIVED 1

struct buffers {
	struct ibv_tmh header;
	char outgoing[PAYLOAD];
	_Alignas(64) char incoming[PAYLOAD];
};

struct end {
	struct bench_device device;
	struct ibv_cq_ex *cq;
	struct ibv_srq *srq;
	struct ibv_qp *sender, *receiver; /* one and the same, but for XRC */
	struct buffers *buffers;
	struct ibv_sge outgoing, incoming;
	uint32_t srq_num, remote_srq_num;
	void (*post_receive)(struct end *end);
};

static void post_plain(struct end *end)
{
	struct ibv_recv_wr wr = { .wr_id = RECEIVED, .sg_list = &end->incoming, .num_sge = 1 }, *bad;

	CHECK(!(end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->receiver, &wr, &bad)));
}

static void add_tag(struct end *end, uint64_t tag)
{
	struct ibv_ops_wr *bad, wr = {
		.opcode = IBV_WR_TAG_ADD,
		.tm.add = { .recv_wr_id = RECEIVED,
			    .sg_list = &end->incoming,
			    .num_sge = 1,
			    .tag = tag,
			    .mask = UINT64_MAX },
	};

	CHECK(!ibv_post_srq_ops(end->srq, &wr, &bad));
}

static void post_tagged(struct end *end)
{
	add_tag(end, TAG);
}

static void set_up_rc(struct end *end, unsigned idle_qps)
{
	bench_idle_qps(&end->device, idle_qps);
	end->sender = end->receiver = bench_rc_qp(&end->device, end->cq, end->cq, NULL, DEPTH);
}

static void set_up_tag(struct end *end, unsigned other_tags)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = DEPTH, .max_sge = 1 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = end->device.pd,
		.cq = ibv_cq_ex_to_cq(end->cq),
		.tm_cap = { .max_num_tags = other_tags + DEPTH, .max_ops = 1 },
	};

	end->srq = ibv_create_srq_ex(end->device.context, &attr);
	CHECK(end->srq);
	for (unsigned i = 1; i <= other_tags; i++)
		add_tag(end, TAG + i);
	end->sender = end->receiver = bench_rc_qp(&end->device, end->cq, end->cq, end->srq, DEPTH);
	end->post_receive = post_tagged;
	end->buffers->header = (struct ibv_tmh){ .opcode = IBV_TMH_EAGER, .tag = htobe64(TAG) };
	end->outgoing.addr -= sizeof(struct ibv_tmh);
	end->outgoing.length += sizeof(struct ibv_tmh);
}

static void set_up_xrc(struct end *end)
{
	struct ibv_context *context = end->device.context;
	struct ibv_xrcd_init_attr domain_attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	struct ibv_xrcd *domain = ibv_open_xrcd(context, &domain_attr);
	struct ibv_srq_init_attr_ex srq_attr = {
		.attr = { .max_wr = DEPTH, .max_sge = 1 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_XRCD,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->device.pd,
		.cq = ibv_cq_ex_to_cq(end->cq),
		.xrcd = domain,
	};
	struct ibv_qp_init_attr_ex initiator = {
		.send_cq = ibv_cq_ex_to_cq(end->cq),
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
		.qp_type = IBV_QPT_XRC_SEND,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = end->device.pd,
	};
	struct ibv_qp_init_attr_ex target = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = domain,
	};

	CHECK(domain);
	end->srq = ibv_create_srq_ex(context, &srq_attr);
	end->sender = ibv_create_qp_ex(context, &initiator);
	end->receiver = ibv_create_qp_ex(context, &target);
	CHECK(end->srq && end->sender && end->receiver && !ibv_get_srq_num(end->srq, &end->srq_num));
}

static void set_up(struct end *end, const char *mode, unsigned others)
{
	*end = (struct end){ .device = bench_open(), .post_receive = post_plain };
	end->cq = bench_cq(&end->device, 2 * DEPTH);
	end->buffers = bench_pages(sizeof(*end->buffers), MAP_PRIVATE);

	struct ibv_mr *mr = ibv_reg_mr(end->device.pd, end->buffers, sizeof(*end->buffers), IBV_ACCESS_LOCAL_WRITE);

	CHECK(mr);
	end->outgoing = (struct ibv_sge){ (uintptr_t)end->buffers->outgoing, PAYLOAD, mr->lkey };
	end->incoming = (struct ibv_sge){ (uintptr_t)end->buffers->incoming, PAYLOAD, mr->lkey };
	if (!strcmp(mode, "tag")) {
		set_up_tag(end, others);
	} else if (!strcmp(mode, "xrc")) {
		set_up_xrc(end);
	} else {
		CHECK(!strcmp(mode, "rc"));
		set_up_rc(end, others);
	}
}

static void connect_ends(struct end *end, const struct bench_pair *pair)
{
	struct {
		uint32_t sender, receiver, srq;
	} theirs, mine = { end->sender->qp_num, end->receiver->qp_num, end->srq_num };

	bench_exchange(pair, &mine, &theirs, sizeof(mine));
	end->remote_srq_num = theirs.srq;
	bench_connect(&end->device, end->sender, theirs.receiver);
	if (end->receiver != end->sender)
		bench_connect(&end->device, end->receiver, theirs.sender);
	for (int i = 0; i < DEPTH / 2; i++)
		end->post_receive(end);
	bench_barrier(pair);
}

/* The used receive is replaced while the message is on its way. */
static void send_message(struct end *end, unsigned round)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = SENT,
		.sg_list = &end->outgoing,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = round % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED,
		.qp_type.xrc.remote_srqn = end->remote_srq_num,
	};

	CHECK(!ibv_post_send(end->sender, &wr, &bad));
	end->post_receive(end);
}

static void await_message(struct end *end)
{
	struct ibv_poll_cq_attr attr = { 0 };

	for (uint64_t wr_id = SENT; wr_id != RECEIVED;) {
		int error = ibv_start_poll(end->cq, &attr);

		if (error == ENOENT)
			continue;
		CHECK(!error && end->cq->status == IBV_WC_SUCCESS);
		wr_id = end->cq->wr_id;
		ibv_end_poll(end->cq);
	}
}

int main(int argc, char **argv)
{
	if (argc != 4) {
		fputs("usage: pingpong rc|tag|xrc ROUNDS OTHERS\n", stderr);
		return 2;
	}

	unsigned rounds = bench_number(argv[2]);
	double *cycles = bench_pages(rounds * sizeof(double), MAP_PRIVATE | MAP_POPULATE);
	struct bench_pair pair = bench_fork();
	struct end end;

	set_up(&end, argv[1], bench_number(argv[3]));
	connect_ends(&end, &pair);

	uint64_t last = bench_cycles();

	for (unsigned round = 0; round < rounds; round++) {
		if (!pair.child)
			await_message(&end);
		send_message(&end, round);
		if (!pair.child)
			continue;

		uint64_t now = bench_cycles();

		cycles[round] = (double)(now - last);
		last = now;
		await_message(&end);
	}
	bench_join(&pair);

	double per_half_trip = 2 * bench_cycles_per_ns();

	bench_report("median", bench_quantile(cycles, rounds, 0.5) / per_half_trip, "ns");
	bench_report("p99", bench_quantile(cycles, rounds, 0.99) / per_half_trip, "ns");
	return 0;
}
