/* The cost of taking a completion that is already there, by each polling interface.
 *
 *   polling ROUNDS
 *
 * Every way drains the same CQ, in turn, and reads wr_id and status. */
#include "device.h"

#include <stdio.h>
#include <sys/mman.h>

#define FILL 256 /* completions drained in one timing */

struct loop {
	struct ibv_cq_ex *send_cq, *recv_cq;
	struct ibv_qp *qp;
};

/* Once the last SEND has completed, every receive has. */
static void fill(const struct loop *loop)
{
	struct ibv_wc wc;
	int found;

	for (unsigned i = 0; i < FILL; i++) {
		struct ibv_recv_wr receive = { .wr_id = i }, *bad_receive;
		struct ibv_send_wr *bad_send, send = {
			.opcode = IBV_WR_SEND,
			.send_flags = i == FILL - 1 ? IBV_SEND_SIGNALED : 0,
		};

		CHECK(!ibv_post_recv(loop->qp, &receive, &bad_receive) && !ibv_post_send(loop->qp, &send, &bad_send));
	}
	do
		found = ibv_poll_cq(ibv_cq_ex_to_cq(loop->send_cq), 1, &wc);
	while (!found);
	CHECK(found == 1 && wc.status == IBV_WC_SUCCESS);
}

static void drain_classic(struct ibv_cq_ex *cq, int batch)
{
	struct ibv_wc wc[16];

	for (uint64_t next = 0; next < FILL;) {
		CHECK(ibv_poll_cq(ibv_cq_ex_to_cq(cq), batch, wc) == batch);
		for (int i = 0; i < batch; i++, next++)
			CHECK(wc[i].wr_id == next && wc[i].status == IBV_WC_SUCCESS);
	}
}

static void drain_extended(struct ibv_cq_ex *cq, int batch)
{
	struct ibv_poll_cq_attr attr = { 0 };

	for (uint64_t next = 0; next < FILL;) {
		for (int i = 0; i < batch; i++, next++) {
			CHECK(!(i ? ibv_next_poll(cq) : ibv_start_poll(cq, &attr)));
			CHECK(cq->wr_id == next && cq->status == IBV_WC_SUCCESS);
		}
		ibv_end_poll(cq);
	}
}

static const struct way {
	const char *name;
	void (*drain)(struct ibv_cq_ex *cq, int batch);
	int batch;
} ways[] = {
	{ "classic_1", drain_classic, 1 },
	{ "extended_1", drain_extended, 1 },
	{ "classic_16", drain_classic, 16 },
	{ "extended_16", drain_extended, 16 },
};

#define WAYS (sizeof(ways) / sizeof(ways[0]))

int main(int argc, char **argv)
{
	if (argc != 2) {
		fputs("usage: polling ROUNDS\n", stderr);
		return 2;
	}
	bench_pin(0);

	size_t rounds = bench_number(argv[1]);
	double *cycles = bench_pages(WAYS * rounds * sizeof(double), MAP_PRIVATE);
	struct bench_device device = bench_open();
	struct loop loop = { .send_cq = bench_cq(&device, 1), .recv_cq = bench_cq(&device, FILL) };

	loop.qp = bench_rc_qp(&device, loop.send_cq, loop.recv_cq, NULL, FILL);
	bench_connect(&device, loop.qp, loop.qp->qp_num);
	for (size_t round = 0; round < rounds; round++) {
		for (size_t way = 0; way < WAYS; way++) {
			fill(&loop);

			uint64_t start = bench_cycles();

			ways[way].drain(loop.recv_cq, ways[way].batch);
			cycles[way * rounds + round] = (double)(bench_cycles() - start);
		}
	}

	double per_completion = FILL * bench_cycles_per_ns();

	for (size_t way = 0; way < WAYS; way++)
		bench_report(ways[way].name, bench_quantile(cycles + way * rounds, rounds, 0.5) / per_completion, "ns");
	return 0;
}
