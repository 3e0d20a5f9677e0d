/* The rate of 8-byte SENDs on two lanes that share no QP and no CQ, run by threads or by processes.
 *
 *   threads local thread|process MILLISECONDS     one worker has both QPs of a lane
 *   threads paired thread|process MILLISECONDS    a lane's sender and receiver are in different processes
 *
 * Each worker takes the next CPU. So with two CPUs, the ends of a paired lane share one. */
#include "device.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LANES 2
#define LOCAL_BATCH 16
#define PAIRED_BATCH 256 /* long, since the ends may have to take turns on one CPU */
#define DEPTH (2 * PAIRED_BATCH)
#define CLOCK_EVERY 1024 /* messages */
#define LAST UINT64_MAX  /* the payload that ends a paired lane */

/* Workers 0 to LANES - 1 send, and those after them receive. */
static struct {
	pthread_barrier_t barrier;
	uint32_t qp_nums[2 * LANES];
	double rates[LANES];
} * board;

static struct bench_device device;
static uint64_t duration_ns;
static bool paired;

struct worker {
	struct ibv_cq *cq;
	struct ibv_qp *sender, *receiver;
	uint64_t *outgoing, *incoming;
	uint32_t lkey;
};

static void post_receive(const struct worker *worker, uint64_t slot)
{
	struct ibv_sge sge = { (uintptr_t)&worker->incoming[slot], sizeof(uint64_t), worker->lkey };
	struct ibv_recv_wr wr = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 }, *bad;

	CHECK(!ibv_post_recv(worker->receiver, &wr, &bad));
}

static void post_send(const struct worker *worker, unsigned slot, uint64_t payload)
{
	struct ibv_sge sge = { (uintptr_t)&worker->outgoing[slot], sizeof(uint64_t), worker->lkey };
	struct ibv_send_wr *bad,
		wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };

	worker->outgoing[slot] = payload;
	CHECK(!ibv_post_send(worker->sender, &wr, &bad));
}

static int poll_some(const struct worker *worker, int most, struct ibv_wc *wcs)
{
	int count = ibv_poll_cq(worker->cq, most, wcs);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++)
		CHECK(wcs[i].status == IBV_WC_SUCCESS);
	return count;
}

static void complete(const struct worker *worker, int count)
{
	struct ibv_wc wcs[PAIRED_BATCH];

	while (count)
		count -= poll_some(worker, count, wcs);
}

static unsigned local_batch(const struct worker *worker, uint64_t sent)
{
	for (unsigned i = 0; i < LOCAL_BATCH; i++) {
		post_receive(worker, i);
		post_send(worker, i, sent + i);
	}
	complete(worker, 2 * LOCAL_BATCH);
	CHECK(!memcmp(worker->outgoing, worker->incoming, LOCAL_BATCH * sizeof(uint64_t)));
	return LOCAL_BATCH;
}

static unsigned paired_batch(const struct worker *worker, uint64_t sent)
{
	for (unsigned i = 0; i < PAIRED_BATCH; i++)
		post_send(worker, i, sent + i);
	complete(worker, PAIRED_BATCH);
	return PAIRED_BATCH;
}

static double send_for_a_while(const struct worker *worker)
{
	uint64_t start = bench_now_ns(), sent = 0;

	while (sent % CLOCK_EVERY || bench_now_ns() - start < duration_ns)
		sent += paired ? paired_batch(worker, sent) : local_batch(worker, sent);

	double rate = (double)sent * 1e9 / (double)(bench_now_ns() - start);

	if (paired) {
		post_send(worker, 0, LAST);
		complete(worker, 1);
	}
	return rate;
}

static void receive_to_the_last(const struct worker *worker)
{
	struct ibv_wc wcs[PAIRED_BATCH];

	for (uint64_t expected = 0;;) {
		int count = poll_some(worker, PAIRED_BATCH, wcs);

		for (int i = 0; i < count; i++) {
			if (worker->incoming[wcs[i].wr_id] == LAST)
				return;
			CHECK(worker->incoming[wcs[i].wr_id] == expected++);
			post_receive(worker, wcs[i].wr_id);
		}
	}
}

static struct worker set_up(unsigned index)
{
	size_t length = 2 * DEPTH * sizeof(uint64_t);
	struct ibv_mr *mr = ibv_reg_mr(device.pd, bench_pages(length, MAP_PRIVATE), length, IBV_ACCESS_LOCAL_WRITE);
	unsigned depth = paired ? DEPTH : LOCAL_BATCH;
	struct ibv_cq_ex *cq = bench_cq(&device, 4 * depth);
	struct worker worker;

	CHECK(mr);
	worker = (struct worker){ .cq = ibv_cq_ex_to_cq(cq), .outgoing = mr->addr, .lkey = mr->lkey };
	worker.incoming = worker.outgoing + DEPTH;
	worker.sender = bench_rc_qp(&device, cq, cq, NULL, depth);
	if (!paired) {
		worker.receiver = bench_rc_qp(&device, cq, cq, NULL, depth);
		bench_connect(&device, worker.sender, worker.receiver->qp_num);
		bench_connect(&device, worker.receiver, worker.sender->qp_num);
		return worker;
	}
	worker.receiver = worker.sender;
	board->qp_nums[index] = worker.sender->qp_num;
	pthread_barrier_wait(&board->barrier);
	bench_connect(&device, worker.sender, board->qp_nums[(index + LANES) % (2 * LANES)]);
	for (unsigned slot = 0; index >= LANES && slot < DEPTH; slot++)
		post_receive(&worker, slot);
	return worker;
}

static void *work(void *argument)
{
	unsigned index = (unsigned)(uintptr_t)argument;
	struct worker worker = set_up(index);

	bench_pin(index);
	pthread_barrier_wait(&board->barrier);
	if (index < LANES)
		board->rates[index] = send_for_a_while(&worker);
	else
		receive_to_the_last(&worker);
	pthread_barrier_wait(&board->barrier);
	return NULL;
}

/* Starts a process whose threads are these workers. */
static void start_process(unsigned first, unsigned count)
{
	pthread_t threads[LANES];
	pid_t child = fork();

	CHECK(child >= 0);
	if (child)
		return;
	CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
	device = bench_open();
	for (unsigned i = 0; i < count; i++)
		CHECK(!pthread_create(&threads[i], NULL, work, (void *)(uintptr_t)(first + i)));
	for (unsigned i = 0; i < count; i++)
		CHECK(!pthread_join(threads[i], NULL));
	exit(0);
}

int main(int argc, char **argv)
{
	pthread_barrierattr_t shared;
	double total = 0;
	int status;

	if (argc != 4) {
		fputs("usage: threads local|paired thread|process MILLISECONDS\n", stderr);
		return 2;
	}
	paired = !strcmp(argv[1], "paired");
	duration_ns = bench_number(argv[3]) * UINT64_C(1000000);

	unsigned workers = paired ? 2 * LANES : LANES, each = strcmp(argv[2], "thread") ? 1 : LANES;

	CHECK((paired || !strcmp(argv[1], "local")) && (each > 1 || !strcmp(argv[2], "process")));
	board = bench_pages(sizeof(*board), MAP_SHARED);
	CHECK(!pthread_barrierattr_init(&shared) && !pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
	CHECK(!pthread_barrier_init(&board->barrier, &shared, workers));
	for (unsigned first = 0; first < workers; first += each)
		start_process(first, each);
	while (wait(&status) > 0)
		CHECK(status == 0);
	for (unsigned lane = 0; lane < LANES; lane++)
		total += board->rates[lane];
	bench_report("rate", total, "/s");
	return 0;
}
