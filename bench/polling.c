/* The cost of a completion, from making it to reading it, by each polling interface.
 *
 *   polling ROUNDS
 *
 * Each way has a CQ, and a QP that sends empty messages to itself. They take turns, so that all meet the same machine.
 * "few" is wr_id, status and byte_len. "all" is every field of struct ibv_wc that the extended interface can read.
 * "stamped" reads few, from a CQ that asked for all and for both timestamps. */
#include "device.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>

#define TIMESTAMPS (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define FILL 256 /* completions in one timing */

struct loop {
	struct ibv_cq_ex *extended_cq; /* its recv_cq, unless the way is classic */
	struct ibv_qp *qp;
};

static volatile uint64_t sink;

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
		found = ibv_poll_cq(loop->qp->send_cq, 1, &wc);
	while (!found);
	CHECK(found == 1 && wc.status == IBV_WC_SUCCESS);
}

static uint64_t drain_classic(const struct loop *loop, int batch, bool all)
{
	struct ibv_wc wcs[16];
	uint64_t sum = 0;

	for (uint64_t next = 0; next < FILL;) {
		CHECK(ibv_poll_cq(loop->qp->recv_cq, batch, wcs) == batch);
		for (const struct ibv_wc *wc = wcs; wc < wcs + batch; wc++, next++) {
			CHECK(wc->wr_id == next && wc->status == IBV_WC_SUCCESS);
			sum += wc->byte_len;
			if (all)
				sum += wc->opcode + wc->vendor_err + wc->imm_data + wc->qp_num + wc->src_qp +
				       wc->wc_flags + wc->slid + wc->sl + wc->dlid_path_bits;
		}
	}
	return sum;
}

static uint64_t drain_extended(const struct loop *loop, int batch, bool all)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *cq = loop->extended_cq;
	uint64_t sum = 0;

	for (uint64_t next = 0; next < FILL;) {
		for (int i = 0; i < batch; i++, next++) {
			CHECK(!(i ? ibv_next_poll(cq) : ibv_start_poll(cq, &attr)));
			CHECK(cq->wr_id == next && cq->status == IBV_WC_SUCCESS);
			sum += ibv_wc_read_byte_len(cq);
			if (all)
				sum += ibv_wc_read_opcode(cq) + ibv_wc_read_vendor_err(cq) + ibv_wc_read_imm_data(cq) +
				       ibv_wc_read_qp_num(cq) + ibv_wc_read_src_qp(cq) + ibv_wc_read_wc_flags(cq) +
				       ibv_wc_read_slid(cq) + ibv_wc_read_sl(cq) + ibv_wc_read_dlid_path_bits(cq);
		}
		ibv_end_poll(cq);
	}
	return sum;
}

static const struct way {
	const char *name;
	bool extended, all;
	int batch;
	uint64_t wc_flags;
} ways[] = {
	{ "classic_few_1", false, false, 1, 0 },
	{ "extended_few_1", true, false, 1, IBV_WC_EX_WITH_BYTE_LEN },
	{ "classic_few_16", false, false, 16, 0 },
	{ "extended_few_16", true, false, 16, IBV_WC_EX_WITH_BYTE_LEN },
	{ "classic_all_16", false, true, 16, 0 },
	{ "extended_all_16", true, true, 16, IBV_WC_STANDARD_FLAGS },
	{ "extended_stamped_16", true, false, 16, IBV_WC_STANDARD_FLAGS | TIMESTAMPS },
};

#define WAYS (sizeof(ways) / sizeof(ways[0]))

static struct loop open_loop(const struct bench_device *device, const struct way *way)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = FILL, .wc_flags = way->wc_flags };
	struct loop loop = { .extended_cq = way->extended ? ibv_create_cq_ex(device->context, &attr) : NULL };
	struct ibv_qp_init_attr qp_attr = {
		.send_cq = ibv_create_cq(device->context, 1, NULL, NULL, 0),
		.recv_cq = way->extended ? ibv_cq_ex_to_cq(loop.extended_cq)
					 : ibv_create_cq(device->context, FILL, NULL, NULL, 0),
		.cap = { FILL, FILL, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
	};

	CHECK(qp_attr.send_cq && qp_attr.recv_cq);
	loop.qp = ibv_create_qp(device->pd, &qp_attr);
	CHECK(loop.qp);
	bench_connect(device, loop.qp, loop.qp->qp_num);
	return loop;
}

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
	struct loop loops[WAYS];

	for (size_t i = 0; i < WAYS; i++)
		loops[i] = open_loop(&device, &ways[i]);
	for (size_t round = 0; round < rounds; round++) {
		for (size_t i = 0; i < WAYS; i++) {
			uint64_t start = bench_cycles();

			fill(&loops[i]);
			sink = (ways[i].extended ? drain_extended : drain_classic)(&loops[i], ways[i].batch,
										   ways[i].all);
			cycles[i * rounds + round] = (double)(bench_cycles() - start);
		}
	}

	double per_completion = FILL * bench_cycles_per_ns();

	for (size_t i = 0; i < WAYS; i++)
		bench_report(ways[i].name, bench_quantile(cycles + i * rounds, rounds, 0.5) / per_completion, "ns");
	return 0;
}
