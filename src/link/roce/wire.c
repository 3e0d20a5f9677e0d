/* The UDP link's life and its data path. */
#include "link/roce/wire_state.h"

#include "core/address.h"
#include "datapath/routing.h"
#include "device/port.h"

#include <sys/mman.h>

/* More in flight is no faster, and leaves the cache. */
#define MAX_WINDOW_BYTES (512U << 10)
#define DRAIN_READS 8

struct sv_wire *sv_wire;

/* Apart from sv_wire, since it is read without the lock. */
static _Atomic bool owes;

/* The sockets serve every address, since the processes that share them may have named different interfaces. */
static bool is_our_address(const uint8_t gid[16])
{
	if (sv_likely(sv_gid_index(&sv_rt.devices[0], gid) >= 0))
		return true;
	sv_ports_refresh();
	return sv_gid_index(&sv_rt.devices[0], gid) >= 0;
}

static void deliver(struct sv_udp_rx *rx, struct sv_pkt *pkt)
{
	bool multicast = sv_gid_is_group(pkt->path->dgid);

	/* Loopback, or a second interface on one network, brings our own back. Shared memory has delivered those. */
	if (multicast && sv_gid_index(&sv_rt.devices[0], pkt->path->sgid) >= 0)
		return;
	if (sv_unlikely(multicast != (pkt->dest_qp == SV_MULTICAST_QP)))
		sv_count(rx->counters, SV_COUNT_DROP_NO_QP, 1);
	else if (!multicast && sv_pkt_slot(pkt) == sv_rt.fabric.slot && !is_our_address(pkt->path->dgid))
		sv_count(rx->counters, SV_COUNT_DROP_ADDRESS, 1);
	else
		sv_deliver_from_wire(pkt);
}

static void release_state(void)
{
	sv_udp_port_leave(&sv_wire->port);
	sv_udp_tx_close(&sv_wire->tx);
	munmap(sv_wire, sizeof(*sv_wire));
	sv_wire = NULL;
	atomic_store_explicit(&owes, false, memory_order_relaxed);
}

/* The kernel charges a packet up to twice its size. The peer's buffer is taken to be like ours. */
static uint32_t window_for(int fd)
{
	int buffer = 0;

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, &(socklen_t){ sizeof(buffer) });
	return (uint32_t)sv_min(sv_max((uint32_t)buffer / 3, 4 * SV_ROCE_MAX_PAYLOAD), MAX_WINDOW_BYTES);
}

int sv_wire_open(void)
{
	void *state = mmap(NULL, sizeof(*sv_wire), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int error;

	if (state == MAP_FAILED)
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "no memory for the buffers of --roce");
	sv_wire = state;
	sv_wire->tx.offload = !sv_rt.settings.no_offload;
	sv_udp_rx_init(&sv_wire->rx, deliver, sv_rt.devices[0].counters);
	error = sv_wire_port_join();
	if (error) {
		release_state();
		return error;
	}
	sv_wire->window_bytes = window_for(sv_wire->fd);
	return 0;
}

void sv_wire_close(void)
{
	if (!sv_wire)
		return;
	sv_wire_flush(true);
	sv_wire_groups_close(false);
	sv_wire_port_leave();
	release_state();
}

void sv_wire_forget(void)
{
	if (!sv_wire)
		return;
	sv_wire_groups_close(true);
	release_state();
}

/* The kernel refuses a packet only when it is flushed, so the news goes with the next one for that address. */
static sv_cold enum sv_sent report_failure(const struct sv_path *path, const struct sv_pkt *pkt)
{
	struct sv_udp_failure *failure = &sv_wire->tx.failure;
	size_t outer = (sv_path_is_ipv4(path) ? SV_IPV4_HEADER : SV_IPV6_HEADER) + SV_UDP_HEADER;

	if (!sv_gid_equal(failure->path.dgid, path->dgid) ||
	    (failure->error == EMSGSIZE && sv_roce_size(pkt) < failure->size))
		return SV_SENT;
	sv_refuse(sv_thread_why(), SV_DROPPED, "cannot send from %s to %s: ", sv_gid_text(path->sgid).text,
		  sv_gid_text(path->dgid).text);
	if (failure->error == EMSGSIZE)
		sv_why_add(sv_thread_why(), "packets of %zu bytes exceed the link's MTU; lower path_mtu",
			   outer + failure->size);
	else if (failure->error == EAFNOSUPPORT)
		sv_why_add(sv_thread_why(), "one is IPv4 and the other IPv6; choose another sgid_index");
	else
		sv_why_add(sv_thread_why(), "%s", strerror(failure->error));
	failure->error = 0;
	return SV_SEND_LOST;
}

enum sv_sent sv_wire_send(struct sv_device *device, const struct sv_route *route, const struct sv_pkt *pkt)
{
	enum sv_sent sent = sv_udp_acks_send(&sv_wire->acks, &sv_wire->tx, pkt, &route->path, device->counters);

	sv_wire->sent++;
	if (sv_likely(!sv_wire->tx.failure.error) || sent == SV_SEND_FAULT)
		return sent;
	/* A group may be meant for this host alone. */
	return route->kind == SV_ROUTE_GROUP ? SV_SENT : report_failure(&route->path, pkt);
}

void sv_wire_flush(bool idle)
{
	sv_udp_acks_flush(&sv_wire->acks, &sv_wire->tx, idle);
	atomic_store_explicit(&owes, sv_wire->acks.count != 0, memory_order_relaxed);
}

bool sv_wire_owes(void)
{
	return atomic_load_explicit(&owes, memory_order_relaxed);
}

unsigned sv_wire_receive(void)
{
	unsigned received;

	/* Whoever reads again without replying is in no dialogue, and the peer's window may be waiting. */
	if (sv_wire->acks.count)
		sv_wire_flush(true);
	sv_wire->sent = 0;
	received = sv_udp_receive(&sv_wire->rx, sv_wire->fd);
	/* What they let out is work too: one ACK can release half a window. */
	return received + sv_wire->sent;
}

void sv_wire_drain(int fd)
{
	for (unsigned i = 0; i < DRAIN_READS && sv_udp_receive(&sv_wire->rx, fd); i++)
		continue;
}

int sv_wire_fd(void)
{
	return sv_wire->fd;
}

uint32_t sv_wire_window_bytes(void)
{
	return sv_wire ? sv_wire->window_bytes : MAX_WINDOW_BYTES;
}
