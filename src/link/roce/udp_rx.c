/* From a socket to packets. Nothing in them is trusted. */
#include "link/roce/udp_rx.h"

#include "link/roce/udp_socket.h"

#include <errno.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Above this a datagram is worth a system call of its own, and one buffer stays in the cache. */
#define LARGE_DATAGRAM (16 << 10)

static void offer(struct sv_udp_rx *rx, size_t i)
{
	struct sv_udp_arrival *arrival = &rx->arrivals[i];

	arrival->data = (struct iovec){ rx->buffers[i], sizeof(rx->buffers[i]) };
	rx->messages[i].msg_hdr = (struct msghdr){ .msg_name = &arrival->from,
						   .msg_namelen = sizeof(arrival->from),
						   .msg_iov = &arrival->data,
						   .msg_iovlen = 1,
						   .msg_control = arrival->control,
						   .msg_controllen = sizeof(arrival->control) };
}

void sv_udp_rx_init(struct sv_udp_rx *rx, void (*deliver)(struct sv_udp_rx *rx, struct sv_pkt *pkt),
		    struct sv_counters *counters)
{
	rx->deliver = deliver;
	rx->counters = counters;
	for (size_t i = 0; i < SV_UDP_RX_BUFFERS; i++)
		offer(rx, i);
}

static uint32_t word_of(const struct cmsghdr *entry)
{
	uint32_t value;

	memcpy(&value, CMSG_DATA(entry), sizeof(value));
	return value;
}

static void read_ipv4_control(const struct cmsghdr *entry, struct sv_path *path)
{
	struct in_pktinfo info;

	if (entry->cmsg_type == IP_PKTINFO) {
		memcpy(&info, CMSG_DATA(entry), sizeof(info));
		sv_sockaddr_to_gid(&(union sv_sockaddr){ .v4 = { AF_INET, .sin_addr = info.ipi_addr } }.any,
				   path->dgid);
		path->ifindex = (uint32_t)info.ipi_ifindex;
	} else if (entry->cmsg_type == IP_TTL) {
		path->hop_limit = (uint8_t)word_of(entry);
	} else if (entry->cmsg_type == IP_TOS) {
		path->traffic_class = *CMSG_DATA(entry);
	}
}

static void read_ipv6_control(const struct cmsghdr *entry, struct sv_path *path)
{
	struct in6_pktinfo info;

	if (entry->cmsg_type == IPV6_PKTINFO) {
		memcpy(&info, CMSG_DATA(entry), sizeof(info));
		memcpy(path->dgid, &info.ipi6_addr, sizeof(path->dgid));
		path->ifindex = info.ipi6_ifindex;
	} else if (entry->cmsg_type == IPV6_HOPLIMIT) {
		path->hop_limit = (uint8_t)word_of(entry);
	} else if (entry->cmsg_type == IPV6_TCLASS) {
		path->traffic_class = (uint8_t)word_of(entry);
	} else if (entry->cmsg_type == IPV6_FLOWINFO) {
		path->flow_label = ntohl(word_of(entry)) & SV_FLOW_LABEL_MASK;
	}
}

/* Returns the size of the datagrams that were merged into this one, or 0. */
static size_t read_control(struct msghdr *header, struct sv_path *path)
{
	size_t segment = 0;

	for (struct cmsghdr *entry = CMSG_FIRSTHDR(header); entry; entry = CMSG_NXTHDR(header, entry)) {
		if (entry->cmsg_level == SOL_IP)
			read_ipv4_control(entry, path);
		else if (entry->cmsg_level == SOL_IPV6)
			read_ipv6_control(entry, path);
		else if (entry->cmsg_level == SOL_UDP && entry->cmsg_type == UDP_GRO)
			segment = word_of(entry);
	}
	return segment;
}

static void take_packet(struct sv_udp_rx *rx, struct sv_envelope *envelope, const uint8_t *bytes, size_t size)
{
	static const enum sv_counter drops[] = {
		[SV_ROCE_MALFORMED] = SV_COUNT_DROP_MALFORMED,
		[SV_ROCE_BAD_OPCODE] = SV_COUNT_DROP_OPCODE,
		[SV_ROCE_BAD_PKEY] = SV_COUNT_DROP_PKEY,
	};
	struct sv_pkt pkt;
	enum sv_roce_verdict verdict = sv_roce_decode(bytes, size, &pkt);

	if (sv_unlikely(verdict != SV_ROCE_GOOD)) {
		sv_count(rx->counters, drops[verdict], 1);
	} else if (sv_unlikely(!sv_icrc_check(envelope, bytes, size, &rx->memo))) {
		sv_count(rx->counters, SV_COUNT_DROP_ICRC, 1);
	} else {
		pkt.path = envelope->path;
		rx->deliver(rx, &pkt);
	}
}

static unsigned take_datagram(struct sv_udp_rx *rx, struct mmsghdr *message)
{
	const union sv_sockaddr *from = message->msg_hdr.msg_name;
	const uint8_t *bytes = message->msg_hdr.msg_iov->iov_base;
	struct sv_path path = { .global = 1 };
	struct sv_envelope envelope = { .path = &path, .src_port = ntohs(from->v4.sin_port) };
	size_t left = message->msg_len, segment = read_control(&message->msg_hdr, &path);
	unsigned count = 0;

	sv_sockaddr_to_gid(&from->any, path.sgid);
	/* Our own identifications count up from 0 in each datagram, so that is the guess. */
	do {
		size_t size = segment && segment < left ? segment : left;

		take_packet(rx, &envelope, bytes, size);
		envelope.id++;
		bytes += size;
		left -= size;
		count++;
	} while (left);
	sv_count(rx->counters, SV_COUNT_WIRE_RX_PACKETS, count);
	sv_count(rx->counters, SV_COUNT_WIRE_RX_BYTES, message->msg_len);
	return count;
}

/* Returns the number of datagrams. glibc's wrappers are cancellation points; these are not. */
static unsigned read_socket(struct sv_udp_rx *rx, int fd)
{
	long got;

	if (rx->backlog && !rx->lacks_recvmmsg) {
		got = syscall(SYS_recvmmsg, fd, rx->messages, SV_UDP_RX_BUFFERS, MSG_DONTWAIT, NULL);
		if (got >= 0 || (errno != ENOSYS && errno != EPERM))
			return got < 0 ? 0 : (unsigned)got;
		rx->lacks_recvmmsg = true;
	}
	got = syscall(SYS_recvmsg, fd, &rx->messages[0].msg_hdr, MSG_DONTWAIT);
	rx->messages[0].msg_len = (unsigned)got;
	return got >= 0;
}

unsigned sv_udp_receive(struct sv_udp_rx *rx, int fd)
{
	int saved = errno;
	unsigned datagrams = read_socket(rx, fd), packets = 0;

	errno = saved;
	rx->backlog = datagrams && rx->messages[datagrams - 1].msg_len < LARGE_DATAGRAM;
	for (size_t i = 0; i < datagrams; i++) {
		packets += take_datagram(rx, &rx->messages[i]);
		offer(rx, i);
	}
	return packets;
}
