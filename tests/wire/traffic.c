/*
 * traffic NAME PEER GID-INDEX ROUNDS [datagrams]: checked traffic with another copy of itself, in both directions.
 *
 * A round WRITEs a pattern, READs it back, adds one to the peer's counter and SENDs a pattern, and perhaps a datagram
 * too. Anything wrong, lost or repeated ends the program with 1, and a peer that has died with 3. The two meet through
 * files in the current directory. NAME.rounds grows by a byte now and then, and a file named `stop` ends the run early.
 */
#include "base/random.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEPTH 8
#define RECEIVES 64
#define LONGEST 20000
#define GRH 40
#define QKEY 0x1234
#define FIRST_PSN 0xffff00 /* it soon wraps */
#define LABEL 0x77770000   /* tshark takes a payload that starts with a small number for an Ethernet frame */
#define PEER_DIED 3

#define CHECK(holds) ((holds) ? (void)0 : fail(__LINE__, #holds))

enum stream {
	WRITTEN,
	SENT
};

struct address {
	union ibv_gid gid;
	uint64_t memory;
	uint32_t rkey, rc, ud;
};

static struct memory {
	uint64_t counter, fetched[DEPTH];
	uint8_t source[DEPTH][LONGEST], target[DEPTH][LONGEST], read[DEPTH][LONGEST], message[DEPTH][LONGEST];
	uint8_t received[RECEIVES][LONGEST], datagram[RECEIVES][GRH + sizeof(uint32_t)];
} memory;

static struct address peer;
static struct ibv_port_attr port;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_qp *rc, *ud;
static struct ibv_ah *ah;
static bool datagrams, peer_finished, farewell_taken;
static uint32_t posted, completed, messages_received, datagrams_received;

static _Noreturn void fail(int line, const char *condition)
{
	fprintf(stderr, "line %d, after %u rounds: does not hold: %s\n", line, completed, condition);
	exit(1);
}

static uint32_t fill(uint8_t *bytes, uint32_t round, enum stream stream)
{
	struct sv_random random = { 2 * (uint64_t)round + stream };
	uint32_t length = 1 + sv_random_below(&random, round % 2 ? LONGEST : 100);

	for (uint32_t i = 0; i < length; i++)
		bytes[i] = (uint8_t)sv_random_next(&random);
	return length;
}

static void verify(const uint8_t *bytes, uint32_t length, uint32_t round, enum stream stream)
{
	static uint8_t expected[LONGEST];

	CHECK(fill(expected, round, stream) == length && !memcmp(bytes, expected, length));
}

static void post_receive(struct ibv_qp *qp, uint32_t slot)
{
	struct ibv_sge sge = { (uintptr_t)memory.received[slot], LONGEST, mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 }, *bad;

	if (qp == ud)
		sge = (struct ibv_sge){ (uintptr_t)memory.datagram[slot], sizeof(memory.datagram[slot]), mr->lkey };
	CHECK(!ibv_post_recv(qp, &wr, &bad));
}

static void post(struct ibv_qp *qp, struct ibv_send_wr wr, const void *bytes, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)bytes, length, mr->lkey };
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = length != 0;
	wr.send_flags |= IBV_SEND_SIGNALED;
	CHECK(!ibv_post_send(qp, &wr, &bad));
}

static void post_round(uint32_t round)
{
	uint32_t slot = round % DEPTH, length = fill(memory.source[slot], round, WRITTEN);
	struct ibv_send_wr wr = { .wr_id = round, .opcode = IBV_WR_SEND, .wr.ud = { ah, peer.ud, QKEY } };

	if (datagrams)
		post(ud, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE, .wr = wr.wr },
		     &(uint32_t){ LABEL + round }, sizeof(uint32_t));
	wr.opcode = IBV_WR_RDMA_WRITE;
	wr.wr.rdma.remote_addr = peer.memory + offsetof(struct memory, target) + (size_t)slot * LONGEST;
	wr.wr.rdma.rkey = peer.rkey;
	post(rc, wr, memory.source[slot], length);
	wr.opcode = IBV_WR_RDMA_READ;
	post(rc, wr, memory.read[slot], length);
	wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
	wr.wr.atomic.remote_addr = peer.memory + offsetof(struct memory, counter);
	wr.wr.atomic.compare_add = 1;
	wr.wr.atomic.rkey = peer.rkey;
	post(rc, wr, &memory.fetched[slot], sizeof(uint64_t));
	wr.opcode = IBV_WR_SEND;
	post(rc, wr, memory.message[slot], fill(memory.message[slot], round, SENT));
}

static void take_receive(const struct ibv_wc *wc)
{
	if (wc->qp_num == ud->qp_num) {
		CHECK(!memcmp(memory.datagram[wc->wr_id] + GRH, &(uint32_t){ LABEL + datagrams_received },
			      sizeof(uint32_t)));
		datagrams_received++;
		post_receive(ud, (uint32_t)wc->wr_id);
	} else if (wc->wc_flags & IBV_WC_WITH_IMM) {
		CHECK(!peer_finished && wc->imm_data == messages_received && memory.counter == messages_received);
		peer_finished = true;
	} else {
		verify(memory.received[wc->wr_id], wc->byte_len, messages_received++, SENT);
		post_receive(rc, (uint32_t)wc->wr_id);
	}
}

static void take(const struct ibv_wc *wc)
{
	if (wc->status == IBV_WC_RETRY_EXC_ERR)
		exit(PEER_DIED);
	CHECK(wc->status == IBV_WC_SUCCESS);
	if (wc->opcode == IBV_WC_RECV) {
		take_receive(wc);
	} else if (wc->qp_num == rc->qp_num) {
		CHECK(wc->wr_id == completed);
		if (wc->opcode == IBV_WC_RDMA_READ)
			verify(memory.read[completed % DEPTH], wc->byte_len, completed, WRITTEN);
		else if (wc->opcode == IBV_WC_FETCH_ADD)
			CHECK(memory.fetched[completed % DEPTH] == completed);
		else if (wc->opcode == IBV_WC_SEND && completed == posted)
			farewell_taken = true;
		else if (wc->opcode == IBV_WC_SEND)
			completed++;
	}
}

static void take_one(void)
{
	struct ibv_wc wc;
	void *context;

	for (bool armed = false; !ibv_poll_cq(cq, 1, &wc); armed = !armed) {
		CHECK(!(armed ? ibv_get_cq_event(cq->channel, &cq, &context) : ibv_req_notify_cq(cq, 0)));
		if (armed)
			ibv_ack_cq_events(cq, 1);
	}
	take(&wc);
}

static FILE *open_file(const char *name, const char *suffix, const char *mode)
{
	char path[256];

	snprintf(path, sizeof(path), "%s.%s", name, suffix);
	return fopen(path, mode);
}

/* Gives the peer some bytes and takes as many, so it is a barrier too. */
static void exchange(char **names, const char *step, void *bytes, size_t size)
{
	FILE *file = open_file(names[0], step, "we");

	CHECK(file && fwrite(bytes, size, 1, file) == 1 && !fclose(file));
	for (bool got = false; !got; usleep(2000)) {
		file = open_file(names[1], step, "re");
		got = file && fread(bytes, size, 1, file) == 1;
		if (file)
			fclose(file);
	}
}

static struct ibv_qp *create_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = { 4 * RECEIVES, RECEIVES, 1, 1, 8 }
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qkey = QKEY,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
						       IBV_ACCESS_REMOTE_ATOMIC };
	struct ibv_qp *qp = ibv_create_qp(mr->pd, &init);

	CHECK(qp && !ibv_modify_qp(qp, &attr,
				   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					   (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	return qp;
}

static void open_device(uint8_t gid_index)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	CHECK(context && !ibv_query_port(context, 1, &port) && !ibv_query_gid(context, 1, gid_index, &peer.gid));
	ibv_free_device_list(devices);
	mr = ibv_reg_mr(ibv_alloc_pd(context), &memory, sizeof(memory),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				IBV_ACCESS_REMOTE_ATOMIC);
	cq = ibv_create_cq(context, 10 * RECEIVES, NULL, ibv_create_comp_channel(context), 0);
	CHECK(mr && cq);
	rc = create_qp(IBV_QPT_RC);
	ud = create_qp(IBV_QPT_UD);
	for (uint32_t slot = 0; slot < RECEIVES; slot++) {
		/* RNR holds the peer back before its datagrams can use up theirs. */
		if (slot < RECEIVES / 2)
			post_receive(rc, slot);
		post_receive(ud, slot);
	}
	peer = (struct address){ peer.gid, (uintptr_t)&memory, mr->rkey, rc->qp_num, ud->qp_num };
}

static void connect_qps(uint8_t gid_index)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = port.active_mtu,
		.dest_qp_num = peer.rc,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = DEPTH,
		.max_rd_atomic = DEPTH,
		.min_rnr_timer = 12,
		.timeout = 16,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .grh = { peer.gid, .sgid_index = gid_index, .hop_limit = 1 } },
	};

	CHECK(!ibv_modify_qp(ud, &attr, IBV_QP_STATE));
	CHECK(!ibv_modify_qp(rc, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(ud, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	CHECK(!ibv_modify_qp(rc, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_MAX_QP_RD_ATOMIC));
	ah = ibv_create_ah(mr->pd, &attr.ah_attr);
	CHECK(ah);
}

static void run(const char *name, uint32_t rounds)
{
	FILE *progress = open_file(name, "rounds", "we");

	CHECK(progress);
	while (completed < rounds) {
		while (posted < rounds && posted - completed < DEPTH) {
			post_round(posted++);
			if (posted % (2 * DEPTH))
				continue;
			CHECK(fputc('.', progress) != EOF && !fflush(progress));
			if (!access("stop", F_OK))
				rounds = posted;
		}
		take_one();
	}
	fclose(progress);
	post(rc, (struct ibv_send_wr){ .wr_id = posted, .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = posted }, NULL, 0);
	while (!farewell_taken || !peer_finished || (datagrams && datagrams_received < messages_received))
		take_one();
}

int main(int argc, char **argv)
{
	CHECK(argc == 5 || argc == 6);

	uint8_t gid_index = (uint8_t)strtoul(argv[3], NULL, 10), token = 0;

	datagrams = argc == 6;
	open_device(gid_index);
	exchange(argv + 1, "address", &peer, sizeof(peer));
	connect_qps(gid_index);
	exchange(argv + 1, "ready", &token, 1);
	run(argv[1], (uint32_t)strtoul(argv[4], NULL, 10));
	/* The peer may yet need our last ACK again. */
	exchange(argv + 1, "finished", &token, 1);
	printf("%u rounds sent, %u received\n", completed, messages_received);
	return 0;
}
