/* The UDP link on the loopback interface of a network namespace that link.sh made. */
#include "link/roce/udp_acks.h"
#include "link/roce/udp_port.h"
#include "link/roce/udp_rx.h"
#include "link/roce/udp_socket.h"

#include "support/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLOT 7
#define QP (SLOT << 16 | 5)

static const struct sv_path ipv4 = { .sgid = { [10] = 0xff, 0xff, 127, 0, 0, 2 },
				     .dgid = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
				     .hop_limit = 9,
				     .traffic_class = 0x28 };
static const struct sv_path ipv6 = {
	.sgid = { [15] = 1 }, .dgid = { [15] = 1 }, .hop_limit = 9, .traffic_class = 0x28, .flow_label = 0x12345
};

static int directory;
static struct sv_udp_port port;
static struct sv_udp_tx tx;
static struct sv_udp_rx rx;
static struct sv_udp_acks acks;
static struct sv_counters counters;
static struct sv_pkt seen[256];
static struct sv_path seen_path;
static unsigned seen_count;

static void deliver(struct sv_udp_rx *from sv_unused, struct sv_pkt *pkt)
{
	seen[seen_count++ % SV_COUNT(seen)] = *pkt;
	seen_path = *pkt->path;
}

static int set_up(void **state sv_unused)
{
	memset(&rx, 0, sizeof(rx));
	memset(&tx, 0, sizeof(tx));
	memset(&acks, 0, sizeof(acks));
	memset(&counters, 0, sizeof(counters));
	seen_count = 0;
	tx.offload = true;
	sv_udp_rx_init(&rx, deliver, &counters);
	directory = open(".", O_DIRECTORY | O_CLOEXEC);
	return sv_udp_port_join(&port, directory, true);
}

static int tear_down(void **state sv_unused)
{
	sv_udp_tx_close(&tx);
	sv_udp_port_leave(&port);
	return close(directory);
}

static void queue(const struct sv_path *path, uint8_t opcode, uint32_t psn, uint32_t length)
{
	static const uint8_t payload[SV_ROCE_MAX_PAYLOAD];
	struct sv_pkt pkt = { .opcode = opcode, .dest_qp = QP, .psn = psn, .data = payload, .length = length };

	assert_int_equal(sv_udp_acks_send(&acks, &tx, &pkt, path, &counters), SV_SENT);
}

/* Reads a slot's socket until that many packets have come, and returns how many reads it took. */
static unsigned receive(unsigned slot, unsigned packets)
{
	int fd = port.set.sockets[sv_udp_socket_of(slot)];
	unsigned reads = 0, got = 0;

	for (seen_count = 0; got < packets; reads++) {
		assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 10000), 1);
		got += sv_udp_receive(&rx, fd);
	}
	assert_int_equal(got, packets);
	return reads;
}

static void the_kernel_steers_every_opcode_and_slot_as_we_compute(void **state sv_unused)
{
	for (unsigned opcode = 0; opcode < SV_NOTE; opcode++) {
		for (unsigned slot = 0; slot < SV_SLOTS && (sv_traits[opcode] || sv_roce_is_notice(opcode));
		     slot += opcode ? 37 : 1) {
			struct sv_pkt pkt = { .opcode = (uint8_t)opcode,
					      .dest_qp = slot << 16,
					      .srq = (slot ^ 3) << 16 };

			sv_udp_send(&tx, &pkt, slot % 2 ? &ipv4 : &ipv6, &counters);
			sv_udp_flush(&tx);
			receive(sv_pkt_slot(&pkt), 1);
			assert_int_equal(seen_count, 1);
		}
	}
}

static void the_ip_header_arrives_as_the_path_said(void **state sv_unused)
{
	const struct sv_path *paths[] = { &ipv4, &ipv6 };

	for (size_t i = 0; i < SV_COUNT(paths); i++) {
		struct sv_path expected = *paths[i];

		queue(paths[i], SV_UD | SV_SEND_ONLY, 0, 8);
		sv_udp_flush(&tx);
		receive(SLOT, 1);
		expected.global = 1;
		expected.ifindex = 1;
		assert_memory_equal(&seen_path, &expected, sizeof(expected));
	}
}

/* Returns the reads that it took. */
static unsigned send_a_write(const struct sv_path *path)
{
	const unsigned packets = 40;
	unsigned reads;

	queue(path, SV_WRITE_FIRST, 0, 1024);
	for (unsigned psn = 1; psn < packets - 1; psn++)
		queue(path, SV_WRITE_MIDDLE, psn, 1024);
	queue(path, SV_WRITE_LAST, packets - 1, 77);
	sv_udp_flush(&tx);
	reads = receive(SLOT, packets);
	assert_int_equal(seen_count, packets);
	for (unsigned psn = 0; psn < packets; psn++)
		assert_int_equal(seen[psn].psn, psn);
	assert_int_equal(seen[packets - 1].length, 77);
	return reads;
}

static void only_reliable_packets_let_routers_mark_them(void **state sv_unused)
{
	queue(&ipv4, SV_RC | SV_SEND_ONLY, 0, 8);
	sv_udp_flush(&tx);
	receive(SLOT, 1);
	assert_int_equal(seen_path.traffic_class, ipv4.traffic_class | SV_ECN_CAPABLE);
	queue(&ipv6, SV_UC | SV_SEND_ONLY, 0, 8);
	sv_udp_flush(&tx);
	receive(SLOT, 1);
	assert_int_equal(seen_path.traffic_class, ipv6.traffic_class);
}

static uint16_t source_port_of(uint32_t qp, uint32_t flow_label)
{
	struct sv_path path = ipv4;
	union sv_sockaddr from = { 0 };
	int fd = port.set.sockets[sv_udp_socket_of(SLOT)];

	path.flow_label = flow_label;
	sv_udp_send(&tx, &(struct sv_pkt){ .opcode = SV_SEND_ONLY, .dest_qp = qp }, &path, &counters);
	sv_udp_flush(&tx);
	assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 10000), 1);
	assert_int_equal(recvfrom(fd, (char[1]){ 0 }, 1, 0, &from.any, &(socklen_t){ sizeof(from) }), 1);
	return ntohs(from.v4.sin_port);
}

static void each_qp_or_flow_label_keeps_a_source_port_of_its_own(void **state sv_unused)
{
	for (uint32_t i = 0; i < 8; i++) {
		assert_true(source_port_of(QP + i, 0) >= 0xc000);
		assert_int_equal(source_port_of(QP + i, 0), source_port_of(QP + i, 0));
		assert_int_equal(source_port_of(QP + i, 77), source_port_of(QP, 77));
		for (uint32_t other = 0; other < i; other++) {
			assert_int_not_equal(source_port_of(QP + i, 0), source_port_of(QP + other, 0));
			assert_int_not_equal(source_port_of(QP, 8 + i), source_port_of(QP, 8 + other));
		}
	}
}

static void a_message_travels_as_two_datagrams_with_offloads(void **state sv_unused)
{
	assert_int_equal(send_a_write(&ipv4), 2);
	assert_in_range(send_a_write(&ipv6), 1, 2);
}

/* The kernel refuses to segment on a socket that sends no checksums. */
static void a_refused_run_is_sent_packet_by_packet(void **state sv_unused)
{
	send_a_write(&ipv4);
	assert_int_equal(setsockopt(tx.runs[0].source->fd, SOL_SOCKET, SO_NO_CHECK, &(int){ 1 }, sizeof(int)), 0);
	assert_true(send_a_write(&ipv4) > 2);
}

static void drops_are_counted_by_reason(void **state sv_unused)
{
	static const struct {
		uint8_t bytes[16];
		size_t size;
		enum sv_counter reason;
	} cases[] = {
		{ { SV_SEND_ONLY, 0, 0xff, 0xff, 0, SLOT }, 16, SV_COUNT_DROP_ICRC },
		{ { SV_SEND_ONLY, 0, 0xff, 0xff, 0, SLOT }, 15, SV_COUNT_DROP_MALFORMED },
		{ { SV_SEND_ONLY, 0, 0x80, 0x01, 0, SLOT }, 16, SV_COUNT_DROP_PKEY },
		{ { 0x82, 0, 0xff, 0xff, 0, SLOT }, 16, SV_COUNT_DROP_OPCODE },
	};
	union sv_sockaddr to;
	socklen_t length = sv_sockaddr_from_gid(&to, ipv6.dgid, SV_ROCE_PORT, 0);
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sv_path nowhere = ipv4;

	for (size_t i = 0; i < SV_COUNT(cases); i++) {
		assert_int_equal(sendto(fd, cases[i].bytes, cases[i].size, 0, &to.any, length), cases[i].size);
		receive(SLOT, 1);
		assert_int_equal(seen_count, 0);
		assert_int_equal(sv_counter_read(&counters, cases[i].reason), 1);
	}
	close(fd);

	/* The namespace has no route but to itself, and link.sh made its MTU 2000. */
	nowhere.dgid[12] = 10;
	queue(&nowhere, SV_SEND_ONLY, 0, 8);
	queue(&ipv4, SV_SEND_FIRST, 0, 4096);
	queue(&ipv4, SV_SEND_LAST, 1, 4096);
	sv_udp_flush(&tx);
	assert_int_equal(sv_counter_read(&counters, SV_COUNT_DROP_NO_ROUTE), 1);
	assert_int_equal(sv_counter_read(&counters, SV_COUNT_DROP_TOO_BIG), 2);
	assert_int_equal(sv_counter_read(&counters, SV_COUNT_WIRE_TX_PACKETS), 0);
}

static void acks_coalesce_but_are_not_overtaken(void **state sv_unused)
{
	queue(&ipv4, SV_ACK, 1, 0);
	queue(&ipv4, SV_ACK, 2, 0);
	queue(&ipv4, SV_ATOMIC_ACK, 3, 0);
	queue(&ipv4, SV_ACK, 4, 0);
	queue(&ipv4, SV_READ_REQUEST, 5, 0);
	sv_udp_acks_flush(&acks, &tx, false);
	receive(SLOT, 4);
	for (unsigned i = 0; i < 4; i++)
		assert_int_equal(seen[i].psn, 2 + i);
}

/* Returns whether the ACK waited. */
static bool earn_an_ack(void)
{
	queue(&ipv4, SV_ACK, 0, 0);
	sv_udp_acks_flush(&acks, &tx, false);
	if (!acks.count)
		receive(SLOT, 1);
	return acks.count;
}

static void an_ack_waits_only_in_a_long_dialogue(void **state sv_unused)
{
	unsigned turns = 0;

	for (; !earn_an_ack(); turns++) {
		assert_true(turns < 1000);
		queue(&ipv4, SV_SEND_ONLY, 0, 8);
		sv_udp_acks_flush(&acks, &tx, false);
		receive(SLOT, 1);
	}
	assert_true(turns > 10);
	queue(&ipv4, SV_SEND_ONLY, 0, 8);
	sv_udp_acks_flush(&acks, &tx, false);
	rx.backlog = false;
	assert_int_equal(receive(SLOT, 2), 1);

	assert_true(earn_an_ack());
	sv_udp_acks_flush(&acks, &tx, true);
	receive(SLOT, 1);
	assert_false(earn_an_ack());
}

static void a_newcomer_keeps_the_port_when_its_maker_leaves(void **state sv_unused)
{
	struct sv_udp_port newcomer = { 0 };

	assert_int_equal(sv_udp_port_join(&newcomer, directory, true), EINPROGRESS);
	assert_int_equal(sv_udp_port_join(&newcomer, directory, true), EINPROGRESS);
	sv_udp_port_serve(&port);
	assert_int_equal(sv_udp_port_join(&newcomer, directory, true), 0);
	sv_udp_port_leave(&port);
	port = newcomer;
	send_a_write(&ipv4);
}

static void a_newcomer_makes_the_port_when_the_last_member_leaves_first(void **state sv_unused)
{
	struct sv_udp_port newcomer = { 0 };

	assert_int_equal(sv_udp_port_join(&newcomer, directory, true), EINPROGRESS);
	sv_udp_port_leave(&port);
	assert_int_equal(sv_udp_port_join(&newcomer, directory, true), 0);
	port = newcomer;
	send_a_write(&ipv4);
}

static void another_fabric_is_refused_and_takes_nothing(void **state sv_unused)
{
	struct sv_udp_port stranger = { 0 };
	char name[] = "otherXXXXXX";
	int other = open(mkdtemp(name), O_DIRECTORY | O_CLOEXEC);

	assert_int_equal(sv_udp_port_join(&stranger, other, true), EADDRINUSE);
	assert_false(stranger.held || stranger.requested);
	close(other);
	send_a_write(&ipv4);
}

/* Last, since the filter stays. */
static void it_works_with_no_batching_calls_and_no_gso(void **state sv_unused)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sendmmsg, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_recvmmsg, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
	};

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ SV_COUNT(code), code }), 0);
	tx.offload = false;
	assert_int_equal(send_a_write(&ipv4), 40);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_kernel_steers_every_opcode_and_slot_as_we_compute),
		TEST(the_ip_header_arrives_as_the_path_said),
		TEST(only_reliable_packets_let_routers_mark_them),
		TEST(each_qp_or_flow_label_keeps_a_source_port_of_its_own),
		TEST(a_message_travels_as_two_datagrams_with_offloads),
		TEST(a_refused_run_is_sent_packet_by_packet),
		TEST(drops_are_counted_by_reason),
		TEST(acks_coalesce_but_are_not_overtaken),
		TEST(an_ack_waits_only_in_a_long_dialogue),
		TEST(a_newcomer_keeps_the_port_when_its_maker_leaves),
		TEST(a_newcomer_makes_the_port_when_the_last_member_leaves_first),
		TEST(another_fabric_is_refused_and_takes_nothing),
		TEST(it_works_with_no_batching_calls_and_no_gso),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
