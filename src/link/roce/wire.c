/* The UDP link's life and its data path. */
#include "link/roce/wire_state.h"

#include "device/port.h"
#include "os/system.h"
#include "queue/qp.h"

#include <sys/mman.h>

/* As in DCQCN: how soon a sender hears of congestion, against the notices that it causes. */
#define CNP_INTERVAL (50 * SV_US)
/* Packets left in a socket, against an end to the wait while a peer keeps sending. */
#define DRAIN_READS 8

/*
 * The sockets serve every address, since the processes that share them may have named different interfaces. Only this
 * host can send to loopback, which is seldom listed.
 */
static bool is_our_address(struct sv_node *node, const uint8_t gid[16])
{
	return sv_likely(sv_device_with_address(node, gid) != NULL) || sv_netif_is_loopback(gid);
}

static void deliver(struct sv_udp_rx *rx, struct sv_pkt *pkt)
{
	struct sv_wire *wire = sv_container_of(rx, struct sv_wire, rx);
	struct sv_node *node = wire->user.node;
	bool multicast = sv_gid_is_group(pkt->path->dgid);

	/* Loopback, or a second interface on one network, brings our own back. Shared memory has delivered those. */
	if (multicast && sv_device_with_address(node, pkt->path->sgid))
		return;
	if (sv_unlikely(multicast != (pkt->dest_qp == SV_MULTICAST_QP)))
		sv_count(rx->counters, SV_COUNT_DROP_NO_QP, 1);
	else if (!multicast && sv_pkt_slot(pkt) == node->fabric.slot && !is_our_address(node, pkt->path->dgid))
		sv_count(rx->counters, SV_COUNT_DROP_ADDRESS, 1);
	else
		wire->user.deliver(node, pkt);
}

static void release_state(struct sv_wire *wire)
{
	sv_udp_port_leave(&wire->port);
	sv_udp_tx_close(&wire->tx);
	munmap(wire, sizeof(*wire));
}

/* The kernel charges a packet up to twice its size. The peer's buffer is taken to be like ours. */
static uint32_t window_for(int fd)
{
	int buffer = 0;

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, &(socklen_t){ sizeof(buffer) });
	return (uint32_t)sv_max((uint32_t)buffer / 3, 4 * SV_ROCE_MAX_PAYLOAD);
}

int sv_wire_open(const struct sv_wire_user *user, struct sv_wire **made)
{
	struct sv_wire *wire = mmap(NULL, sizeof(*wire), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int error;

	if (wire == MAP_FAILED)
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "no memory for the buffers of --roce");
	wire->user = *user;
	wire->tx.offload = !user->node->settings.no_offload;
	wire->tx.own_interface = user->node->settings.device_per_interface && !user->node->settings.wire_only;
	sv_udp_rx_init(&wire->rx, deliver, user->node->devices[0].counters);
	error = sv_wire_port_obtain(wire);
	if (error)
		release_state(wire);
	else
		*made = wire;
	return error;
}

int sv_wire_start(struct sv_wire *wire)
{
	int error = sv_wire_port_join(wire);

	if (error)
		release_state(wire);
	else
		wire->pacer.window = window_for(wire->fd);
	return error;
}

void sv_wire_close(struct sv_wire *wire, bool forked)
{
	if (!forked) {
		sv_wire_flush(wire, true);
		sv_wire_port_leave(wire);
	}
	sv_wire_groups_close(wire, forked);
	release_state(wire);
}

/* The kernel refuses a packet only when it is flushed, so the news goes with the next one for that address. */
static sv_cold enum sv_sent report_failure(struct sv_wire *wire, const struct sv_device *device,
					   const struct sv_path *path, const struct sv_pkt *pkt)
{
	struct sv_udp_failure *failure = &wire->tx.failure;
	size_t outer = (sv_path_is_ipv4(path) ? SV_IPV4_HEADER : SV_IPV6_HEADER) + SV_UDP_HEADER;

	if (!sv_gid_equal(failure->path.dgid, path->dgid) ||
	    (failure->error == EMSGSIZE && sv_roce_size(pkt) < failure->size))
		return SV_SENT;
	sv_refuse(sv_thread_why(), SV_DROPPED, "cannot send from %s to %s: ", sv_gid_text(path->sgid).text,
		  sv_gid_text(path->dgid).text);
	if (failure->error == EMSGSIZE && pkt->length > sv_mtu_bytes(device->active_mtu))
		sv_why_add(sv_thread_why(),
			   "its packets of %u bytes exceed the link's MTU: path_mtu is above active_mtu, %u bytes",
			   pkt->length, sv_mtu_bytes(device->active_mtu));
	else if (failure->error == EMSGSIZE)
		sv_why_add(sv_thread_why(), "packets of %zu bytes exceed the link's MTU; lower path_mtu",
			   outer + failure->size);
	else if (failure->error == EAFNOSUPPORT)
		sv_why_add(sv_thread_why(), "one is IPv4 and the other IPv6; choose another sgid_index");
	else
		sv_why_add(sv_thread_why(), "%s", strerror(failure->error));
	failure->error = 0;
	return SV_SEND_LOST;
}

static enum sv_sent send_paced(struct sv_wire *wire, struct sv_device *device, const struct sv_path *path,
			       const struct sv_pkt *pkt)
{
	struct sv_pacer_peer *peer = sv_pacer_peer(&wire->pacer, path->dgid, sv_pkt_slot(pkt));
	struct sv_pkt asking;
	enum sv_sent sent;

	if (sv_unlikely(sv_pacer_may_refuse(&wire->pacer, peer)) && !sv_pacer_allows(&wire->pacer, peer, sv_now()))
		return SV_SEND_FULL;
	if (sv_unlikely(sv_pacer_wants_receipt(&wire->pacer, peer))) {
		asking = *pkt;
		asking.flags |= SV_PKT_ACK_REQUEST;
		pkt = &asking;
	}
	sent = sv_udp_send(&wire->tx, pkt, path, device->counters);
	if (sent == SV_SENT)
		sv_pacer_sent(peer, pkt);
	return sent;
}

void sv_wire_notify(struct sv_wire *wire, struct sv_device *device, const struct sv_pkt *pkt, uint32_t peer_qp)
{
	sv_time *last_cnp = &wire->cnp_sent_at[peer_qp % SV_COUNT(wire->cnp_sent_at)];
	struct sv_path back = { .ifindex = pkt->path->ifindex, .global = true };

	memcpy(back.sgid, pkt->path->dgid, sizeof(back.sgid));
	memcpy(back.dgid, pkt->path->sgid, sizeof(back.dgid));
	if (sv_roce_wants_receipt(pkt))
		sv_udp_send(&wire->tx, &(struct sv_pkt){ .opcode = SV_RECEIPT, .dest_qp = peer_qp, .psn = pkt->psn },
			    &back, device->counters);
	if (!sv_roce_is_marked(pkt) || sv_now() - *last_cnp < CNP_INTERVAL)
		return;
	*last_cnp = sv_now();
	sv_udp_send(&wire->tx, &(struct sv_pkt){ .opcode = SV_CNP, .dest_qp = peer_qp }, &back, device->counters);
	sv_count(device->counters, SV_COUNT_CNP_SENT, 1);
}

void sv_wire_take_notice(struct sv_wire *wire, const struct sv_pkt *pkt)
{
	if (pkt->opcode == SV_RECEIPT)
		sv_pacer_confirm(&wire->pacer, pkt->path->sgid, pkt);
	else
		sv_pacer_pause(&wire->pacer, pkt->path->sgid, sv_now());
}

enum sv_sent sv_wire_send(struct sv_wire *wire, struct sv_device *device, const struct sv_route *route,
			  const struct sv_pkt *pkt)
{
	bool paced = !sv_roce_is_reliable(pkt->opcode) && route->kind == SV_ROUTE_WIRE && pkt->dest_qp != SV_GSI_QP;
	enum sv_sent sent = paced ? send_paced(wire, device, &route->path, pkt)
				  : sv_udp_acks_send(&wire->acks, &wire->tx, pkt, &route->path, device->counters);

	if (sv_unlikely(sent == SV_SEND_FULL))
		return sent;
	wire->sent++;
	if (sv_likely(!wire->tx.failure.error) || sent == SV_SEND_FAULT)
		return sent;
	/* A group may be meant for this host alone. */
	return route->kind == SV_ROUTE_GROUP ? SV_SENT : report_failure(wire, device, &route->path, pkt);
}

void sv_wire_flush(struct sv_wire *wire, bool idle)
{
	sv_udp_acks_flush(&wire->acks, &wire->tx, idle);
}

bool sv_wire_owes(const struct sv_wire *wire)
{
	return wire->acks.count;
}

unsigned sv_wire_receive(struct sv_wire *wire)
{
	unsigned received;

	/* Whoever reads again without replying is in no dialogue, and the peer's window may be waiting. */
	if (wire->acks.count)
		sv_wire_flush(wire, true);
	wire->sent = 0;
	received = sv_udp_receive(&wire->rx, wire->fd);
	/* What they let out is work too: one ACK can release half a window. */
	return received + wire->sent;
}

void sv_wire_drain(struct sv_wire *wire, int fd)
{
	for (unsigned i = 0; i < DRAIN_READS && sv_udp_receive(&wire->rx, fd); i++)
		continue;
}

int sv_wire_fd(const struct sv_wire *wire)
{
	return wire->fd;
}

uint32_t sv_wire_window_bytes(const struct sv_wire *wire)
{
	return wire->pacer.window;
}
