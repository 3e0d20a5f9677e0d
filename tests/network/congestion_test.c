/* RC where the network is crowded, slow or long, and where the neighbours are dead. */
#include "hosts.h"

#include <sys/resource.h>

enum {
	MIB = 1 << 20,
	SENDERS = 8
};

/* Both sides call it. */
static struct ibv_qp **connect_many(unsigned count, struct ibv_cq *cq)
{
	struct ibv_qp **qps = MADE(calloc(count, sizeof(struct ibv_qp *)));
	uint32_t *numbers = MADE(calloc(count, sizeof(*numbers)));

	for (unsigned i = 0; i < count; i++)
		numbers[i] = (qps[i] = plain_qp(here.pd, cq, IBV_QPT_RC))->qp_num;
	swap(numbers, count * sizeof(*numbers));
	for (unsigned i = 0; i < count; i++)
		bring_up(qps[i], numbers[i], usual);
	free(numbers);
	meet();
	return qps;
}

/* Side A moves `length` bytes on each QP, all at once. */
static void move_on_all(unsigned count, enum ibv_wr_opcode opcode, uint32_t length)
{
	bool has_data = am(opcode == IBV_WR_RDMA_READ ? B : A);
	struct target far;
	struct ibv_mr *mr = share_region(length, &far);
	struct ibv_cq *cq = plain_cq((int)count);
	struct ibv_qp **qps;

	if (has_data)
		fill(mr->addr, length, count);
	qps = connect_many(count, cq);
	for (unsigned i = 0; i < count && am(A); i++)
		OK(post(qps[i], rdma_request(opcode, 0, far), span(mr, 0, length)));
	for (unsigned i = 0; i < count && am(A); i++)
		DONE(cq, 0);
	meet();
	CHECK(filled(mr->addr, length, count));
	free(qps);
}

BARE_TEST(crowd_of_4000_qps_reads_and_writes)
{
	TWO_HOSTS(.stock_buffers = true);
	move_on_all(4000, IBV_WR_RDMA_READ, 128 << 10);
	move_on_all(4000, IBV_WR_RDMA_WRITE, 128 << 10);
	part();
}

BARE_TEST(crowd_shares_a_100_mbit_link)
{
	TWO_HOSTS();
	shell("tc qdisc add dev wire root tbf rate 100mbit burst 128k latency 10ms");
	move_on_all(256, IBV_WR_RDMA_WRITE, 64 << 10);
	move_on_all(256, IBV_WR_RDMA_READ, 64 << 10);
	part();
}

static void set_capture(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%d.pcap", MADE(getenv("SV_TMP")), getpid());
	OK(setenv("SOFTVERBS_PCAP", path, 1));
}

BARE_TEST(crowd_is_captured_up_to_the_limit_on_a_file)
{
	CHECK(signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
	set_capture();
	TWO_HOSTS();
	looped_qp(here.cq, IBV_QPT_RC);
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ (rlim_t)32 * MIB, (rlim_t)32 * MIB }));
	move_on_all(1000, IBV_WR_RDMA_READ, 64 << 10);
	part();
	SAID("--pcap: the capture ends here: File too large");
	OK(unlink(MADE(getenv("SOFTVERBS_PCAP"))));
}

/* Side B's one process takes from eight of side A's, each of which has a window of its own. */
BARE_TEST(crowd_of_senders_shares_one_receiver)
{
	enum {
		MESSAGES = 16
	};
	int lines[SENDERS][2];
	pid_t senders[SENDERS];
	struct ibv_mr *mr = NULL;

	for (unsigned i = 0; i < SENDERS; i++)
		OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lines[i]));
	TWO_HOSTS(.stock_buffers = true, .unopened = true);
	if (am(B)) {
		open_side();
		mr = region((size_t)SENDERS * MIB, ACCESS_ALL);
	}
	for (unsigned i = 0; i < SENDERS; i++) {
		bool sender = !mr;
		struct conn conn;

		if (sender && (senders[i] = fork()))
			continue;
		become(sender ? A : B, lines[i][sender]);
		if (sender)
			open_side();
		else
			there = (struct far_side){ here.gid, 0, here.port.active_mtu,
						   .rx = target_in(mr, (size_t)i * MIB) };
		swap(&there, sizeof(there));
		conn = CONNECT(.tuning = &usual);
		if (!sender)
			continue;
		mr = region(MIB, ACCESS_ALL);
		fill(mr->addr, MIB, i);
		meet();
		for (int message = 0; message < MESSAGES; message++)
			OK(conn_post(&conn, rdma_request(IBV_WR_RDMA_WRITE, 0, there.rx), span(mr, 0, MIB)));
		for (int message = 0; message < MESSAGES; message++)
			DONE(here.cq, 0);
		meet();
		_exit(0);
	}
	for (unsigned round = 0; round < 2 && mr; round++)
		for (unsigned i = 0; i < SENDERS; i++)
			meet_over(lines[i][0]);
	for (unsigned i = 0; i < SENDERS; i++) {
		if (mr)
			CHECK(filled((uint8_t *)mr->addr + (size_t)i * MIB, MIB, i));
		else
			reap(senders[i]);
	}
	if (mr)
		_exit(0);
	reap(other_host);
}

/* A probe that was only late repeats one packet, and nothing else is sent twice. */
BARE_TEST(path_of_50_ms_is_not_taken_for_loss)
{
	TWO_HOSTS(.round_trip_ms = 50);
	move_on_all(1, IBV_WR_RDMA_WRITE, 4 * MIB);
	move_on_all(1, IBV_WR_RDMA_READ, 4 * MIB);
	CHECK(counter("tx_bytes") < 5 * MIB);
	part();
}

/* Their packets wait in the sockets for an address that never comes, for longer than the healthy QP would. */
BARE_TEST(path_is_not_held_up_by_dead_hosts)
{
	enum {
		DOOMED = 512,
		HOSTS = 128
	};
	struct ibv_cq *cq;
	struct conn conn;

	OK(setenv("SOFTVERBS_QUIET", "1", 1));
	TWO_HOSTS(.stock_buffers = true);
	conn = CONNECT(.tuning = &usual);
	cq = plain_cq(DOOMED);
	for (int i = 0; i < DOOMED && am(A); i++) {
		struct ibv_qp *qp = plain_qp(here.pd, cq, IBV_QPT_RC);

		there.gid.raw[15] = (uint8_t)(100 + i % HOSTS);
		bring_up(qp, conn.far.qp_num + (uint32_t)i / HOSTS * 2, usual);
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 0, there.rx), tx_span(BUF)));
	}
	for (int failed = 0; failed < DOOMED && am(A);) {
		struct ibv_wc wc;

		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 0, there.rx), tx_span(BUF)), IBV_WC_SUCCESS);
		for (; ibv_poll_cq(cq, 1, &wc); failed++)
			EQ(wc.status, IBV_WC_RETRY_EXC_ERR);
	}
	part();
}

/* With both bits of ECN in its traffic class, every packet arrives as if a router had marked it. */
BARE_TEST(path_with_marks_gets_cnps)
{
	struct ibv_qp_attr attr;
	struct ibv_qp *qp;
	uint32_t number;

	TWO_HOSTS();
	qp = plain_qp(here.pd, here.cq, IBV_QPT_RC);
	number = qp->qp_num;
	swap(&number, sizeof(number));
	bring_to(qp, IBV_QPS_INIT, number, usual);
	attr = qp_attr(qp, IBV_QPS_RTR, number, usual);
	attr.ah_attr.grh.traffic_class = am(A) ? 3 : 0;
	OK(ibv_modify_qp(qp, &attr, rtr_mask(IBV_QPT_RC)));
	OK(move_qp(qp, IBV_QPS_RTS, rts_mask(IBV_QPT_RC), number, usual));
	if (on(A)) {
		OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, 0, there.rx), tx_span(BUF)));
		DONE(here.cq, 0);
	}
	meet();
	EVENTUALLY(counter(am(A) ? "cnps_received" : "cnps_sent"));
	EQ(counter(am(A) ? "cnps_sent" : "cnps_received"), 0);
	EQ(counter("drop_opcode") + counter("drop_icrc"), 0);
	part();
}

/* The newcomer's packets land in whichever socket the kernel's hash picks. */
BARE_TEST(path_works_where_steering_is_refused)
{
	struct conn conn;

	refuse_steering = true;
	TWO_HOSTS();
	move_on_all(16, IBV_WR_RDMA_WRITE, MIB);
	SAID("the kernel refuses SO_ATTACH_REUSEPORT_CBPF");
	if (am(B)) {
		pid_t newcomer = fork();

		if (newcomer) {
			reap(newcomer);
			_exit(0);
		}
	}
	open_both(0);
	move_on_all(16, IBV_WR_RDMA_READ, MIB);
	conn = CONNECT();
	conn_prove(&conn);
	part();
}

/* Side A counts the atomics that side B's device answers while its program is inside fork(). */
BARE_TEST(path_is_served_during_a_fork_with_mapped_memory)
{
	_Atomic int *forking = shared_zeros(sizeof(*forking));
	unsigned answered = 0;
	struct conn conn;

	OK(setenv("SOFTVERBS_MAP_MEMORY", "1", 1));
	TWO_HOSTS();
	conn = CONNECT(.tuning = &usual);
	if (am(B))
		region((size_t)256 * MIB, ACCESS_ALL);
	if (on(B)) {
		*forking = 1;
		shell("true");
		*forking = 2;
	}
	while (am(A) && *forking != 2) {
		EQ(conn_run(&conn, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, there.rx), tx_span(8)), IBV_WC_SUCCESS);
		answered += *forking == 1;
	}
	CHECK(am(B) || answered > 10);
	part();
}
