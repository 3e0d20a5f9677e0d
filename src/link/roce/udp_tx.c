/* Runs of packets, sent with GSO and sendmmsg where the kernel has them. */
#include "link/roce/udp_tx.h"

#include "link/roce/udp_port.h"
#include "link/roce/udp_socket.h"
#include "os/netif.h"

#include <errno.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What every kernel with GSO takes in one send. */
#define MAX_SEGMENTS 64
#define MAX_RUN_SIZE (UINT16_MAX - SV_ENVELOPE_MAX - 16)

/* Where and how a run goes, in the kernel's terms. */
struct parcel {
	union sv_sockaddr to;
	struct iovec data;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo)) + 4 * CMSG_SPACE(sizeof(int))];
};

static void add_control(struct msghdr *header, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *entry = (struct cmsghdr *)((char *)header->msg_control + header->msg_controllen);

	memset(entry, 0, CMSG_SPACE(size));
	entry->cmsg_len = CMSG_LEN(size);
	entry->cmsg_level = level;
	entry->cmsg_type = type;
	memcpy(CMSG_DATA(entry), value, size);
	header->msg_controllen += CMSG_SPACE(size);
}

static void add_unless_zero(struct msghdr *header, int level, int type, int value)
{
	if (value)
		add_control(header, level, type, &value, sizeof(value));
}

/* The source address is always given: the ICRC was computed over it. */
static void wrap(struct sv_udp_tx *tx, const struct sv_udp_run *run, struct parcel *parcel, struct msghdr *header)
{
	const struct sv_path *path = &run->path;
	uint8_t traffic_class =
		path->traffic_class | (run->ecn && !(path->traffic_class & SV_ECN_MASK) ? SV_ECN_CAPABLE : 0);
	unsigned scope = tx->own_interface || sv_gid_is_group(path->dgid) || sv_gid_is_link_local(path->dgid) ||
					 sv_gid_is_link_local(path->sgid)
				 ? path->ifindex
				 : 0;

	parcel->data = (struct iovec){ tx->buffer + run->offset, run->size };
	*header = (struct msghdr){ .msg_name = &parcel->to,
				   .msg_namelen = sv_sockaddr_from_gid(&parcel->to, path->dgid, SV_ROCE_PORT, scope),
				   .msg_iov = &parcel->data,
				   .msg_iovlen = 1,
				   .msg_control = parcel->control };
	if (parcel->to.any.sa_family == AF_INET) {
		struct in_pktinfo from = { .ipi_ifindex = (int)scope };

		memcpy(&from.ipi_spec_dst, path->sgid + 12, sizeof(from.ipi_spec_dst));
		add_control(header, SOL_IP, IP_PKTINFO, &from, sizeof(from));
		add_unless_zero(header, SOL_IP, IP_TTL, path->hop_limit);
		add_unless_zero(header, SOL_IP, IP_TOS, traffic_class);
	} else {
		struct in6_pktinfo from = { .ipi6_ifindex = scope };

		memcpy(&from.ipi6_addr, path->sgid, sizeof(from.ipi6_addr));
		add_control(header, SOL_IPV6, IPV6_PKTINFO, &from, sizeof(from));
		add_unless_zero(header, SOL_IPV6, IPV6_HOPLIMIT, path->hop_limit);
		add_unless_zero(header, SOL_IPV6, IPV6_TCLASS, traffic_class);
		add_unless_zero(header, SOL_IPV6, IPV6_FLOWINFO, (int)htonl(path->flow_label & SV_FLOW_LABEL_MASK));
	}
	if (run->count > 1)
		add_control(header, SOL_UDP, UDP_SEGMENT, &run->segment, sizeof(run->segment));
}

/* Returns how many went, or a negative errno for the first. glibc's wrappers are cancellation points; these are not. */
static int transmit(const struct sv_udp_tx *tx, const struct sv_udp_source *source, struct mmsghdr *messages,
		    unsigned count)
{
	long sent;

	do {
		if (count > 1 && !tx->lacks_sendmmsg)
			sent = syscall(SYS_sendmmsg, source->fd, messages, count, 0);
		else
			sent = syscall(SYS_sendmsg, source->fd, &messages->msg_hdr, 0) < 0 ? -1 : 1;
	} while (sent < 0 && errno == EINTR);
	return sent < 0 ? -errno : (int)sent;
}

static void count_sent(const struct sv_udp_run *run)
{
	sv_udp_source_charge(run->source, run->size);
	sv_count(run->counters, SV_COUNT_WIRE_TX_PACKETS, run->count);
	sv_count(run->counters, SV_COUNT_WIRE_TX_BYTES, run->size);
}

static sv_cold void count_lost(struct sv_udp_tx *tx, const struct sv_udp_run *run, int error)
{
	enum sv_counter reason = SV_COUNT_DROP_NO_ROUTE;

	if (error == EMSGSIZE)
		reason = SV_COUNT_DROP_TOO_BIG;
	else if (error == EAGAIN || error == ENOBUFS || error == ENOMEM || error == EPERM)
		reason = SV_COUNT_DROP_NOT_SENT;
	sv_count(run->counters, reason, run->count);
	tx->failure = (struct sv_udp_failure){ error, run->segment, run->path };
}

/* Tries a refused run again with no frills: one datagram for each packet, and no flow label. */
static sv_cold void send_plainly(struct sv_udp_tx *tx, const struct sv_udp_run *run)
{
	struct sv_udp_run one = *run;
	struct mmsghdr message;
	struct parcel parcel;

	one.count = 1;
	one.path.flow_label = 0;
	for (; one.offset < run->offset + run->size; one.offset += run->segment) {
		one.size = (uint32_t)sv_min(run->segment, run->offset + run->size - one.offset);
		sv_icrc_seal(&(struct sv_envelope){ &one.path, run->source->port, 0 }, tx->buffer + one.offset,
			     one.size);
		wrap(tx, &one, &parcel, &message.msg_hdr);

		int sent = transmit(tx, run->source, &message, 1);

		if (sent < 0)
			count_lost(tx, &one, -sent);
		else
			count_sent(&one);
	}
}

static sv_cold void handle_refusal(struct sv_udp_tx *tx, const struct sv_udp_run *run, int error)
{
	bool frills = run->count > 1 || run->path.flow_label;

	/* The interface cannot checksum segments, or IPsec applies. That will not change. */
	if (error == EIO)
		tx->offload = false;
	if (frills && (error == EIO || error == EINVAL || error == EOPNOTSUPP))
		send_plainly(tx, run);
	else
		count_lost(tx, run, error);
}

/* Sends some of the runs that begin at `runs` and share its socket. Returns how many are done with. */
static unsigned send_runs(struct sv_udp_tx *tx, const struct sv_udp_run *runs, unsigned available)
{
	struct mmsghdr messages[16];
	struct parcel parcels[SV_COUNT(messages)];
	unsigned count = 0;
	int sent;

	for (; count < sv_min(available, SV_COUNT(messages)) && runs[count].source == runs->source; count++)
		wrap(tx, &runs[count], &parcels[count], &messages[count].msg_hdr);
	sent = transmit(tx, runs->source, messages, count);
	if (sv_unlikely(sent < 0)) {
		handle_refusal(tx, runs, -sent);
		return 1;
	}
	for (int i = 0; i < sent; i++)
		count_sent(&runs[i]);
	return (unsigned)sent;
}

void sv_udp_flush(struct sv_udp_tx *tx)
{
	int saved = errno;

	for (unsigned done = 0; done < tx->run_count;)
		done += send_runs(tx, &tx->runs[done], tx->run_count - done);
	tx->run_count = 0;
	tx->used = 0;
	errno = saved;
}

static bool has_room(const struct sv_udp_run *run)
{
	return run->count < MAX_SEGMENTS && run->size + run->segment <= MAX_RUN_SIZE;
}

static struct sv_udp_run *run_to_extend(struct sv_udp_tx *tx, const struct sv_udp_run *next)
{
	if (!tx->run_count || !tx->offload)
		return NULL;

	struct sv_udp_run *run = &tx->runs[tx->run_count - 1];

	if (next->segment > run->segment || run->size != (uint32_t)run->segment * run->count ||
	    next->source != run->source || next->slot != run->slot || next->ecn != run->ecn ||
	    next->counters != run->counters || memcmp(&next->path, &run->path, sizeof(run->path)) != 0)
		return NULL;
	return run;
}

static int choose_source(struct sv_udp_tx *tx, const struct sv_pkt *pkt, struct sv_udp_run *run)
{
	bool opened = false;

	if (sv_path_is_ipv4(&run->path) != sv_gid_is_ipv4(run->path.sgid))
		return EAFNOSUPPORT;
	run->source = sv_udp_source_for(&tx->sources, pkt, &run->path, &opened);
	if (sv_unlikely(opened)) {
		tx->offload = tx->offload && sv_udp_can_segment(run->source->fd);
		tx->lacks_sendmmsg = syscall(SYS_sendmmsg, run->source->fd, NULL, 0, 0) < 0;
	}
	return run->source ? 0 : errno;
}

/* Returns an errno: EAGAIN if the packet must wait. ACKs, notices and MADs are small, and never do. */
static sv_noinline int make_room(struct sv_udp_tx *tx, const struct sv_pkt *pkt, struct sv_udp_run *run)
{
	enum sv_udp_room room;

	if (!(sv_traits[pkt->opcode] & SV_HAS_PAYLOAD) || pkt->dest_qp == SV_GSI_QP)
		return 0;
	room = sv_udp_source_measure(run->source, run->ecn);
	if (room != SV_UDP_STUCK)
		return room == SV_UDP_ROOM ? 0 : EAGAIN;
	sv_udp_flush(tx);
	sv_udp_source_close(run->source);
	return choose_source(tx, pkt, run);
}

enum sv_sent sv_udp_send(struct sv_udp_tx *tx, const struct sv_pkt *pkt, const struct sv_path *path,
			 struct sv_counters *counters)
{
	struct sv_udp_run next = { .path = *path,
				   .counters = counters,
				   .segment = (uint16_t)sv_roce_size(pkt),
				   .slot = (uint8_t)sv_pkt_slot(pkt),
				   .ecn = sv_roce_is_reliable(pkt->opcode) };
	int error = choose_source(tx, pkt, &next);
	struct sv_udp_run *run = error ? NULL : run_to_extend(tx, &next);

	if (!run) {
		if (!error && sv_unlikely(!sv_udp_source_has_room(next.source, next.ecn)))
			error = make_room(tx, pkt, &next);
		if (sv_unlikely(error == EAGAIN))
			return SV_SEND_FULL;
		if (sv_unlikely(error)) {
			next.count = 1;
			count_lost(tx, &next, error);
			return SV_SEND_LOST;
		}
		run = &tx->runs[tx->run_count];
		*run = next;
		run->offset = tx->used;
	}
	if (!sv_roce_encode(pkt, &(struct sv_envelope){ path, run->source->port, run->count }, tx->buffer + tx->used))
		return SV_SEND_FAULT;
	tx->run_count += run->count++ == 0;
	run->size += next.segment;
	tx->used += next.segment;
	if (!has_room(run) || tx->run_count == SV_UDP_RUNS || tx->used + SV_ROCE_MAX_SIZE > sizeof(tx->buffer))
		sv_udp_flush(tx);
	return SV_SENT;
}

void sv_udp_tx_close(struct sv_udp_tx *tx)
{
	sv_udp_sources_close(&tx->sources);
	tx->run_count = 0;
	tx->used = 0;
}
