/* Sending and receiving on a datagram rsocket, by UDP and by UD. */
#include "rsocket/datagram.h"

#include "os/system.h"
#include "rsocket/service.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Reads of the UDP socket in a row, so that a flood cannot keep the lock for ever. */
enum {
	UDP_BATCH = 256
};

#define LINGER_PATIENCE SV_SEC

static struct sv_rs_datagram *datagram_of(struct sv_rs_socket *socket)
{
	return sv_container_of(socket, struct sv_rs_datagram, socket);
}

static void keep(struct sv_rs_datagram *datagram, const struct sv_rs_address *from, const uint8_t *bytes, size_t length)
{
	const struct sv_rs_socket *socket = &datagram->socket;

	if (datagram->inbox_length == datagram->inbox_size || length > SV_RS_DATAGRAM_BYTES ||
	    (socket->has_peer && !sv_rs_address_equal(from, &socket->peer)))
		return;
	struct sv_rs_arrival *arrival =
		&datagram->inbox[(datagram->inbox_head + datagram->inbox_length++) % datagram->inbox_size];

	arrival->from = *from;
	arrival->length = (uint32_t)length;
	memcpy(arrival->bytes, bytes, length);
}

/* `data` is NULL for the answer to an introduction. A full socket buffer loses the datagram, as a full link would. */
static int send_by_udp(struct sv_rs_datagram *datagram, const struct sv_rs_peer *peer, struct sv_rs_cursor *data)
{
	uint8_t packet[SV_RS_INTRO_MAX_BYTES + SV_RS_DATAGRAM_BYTES];
	struct sv_rs_intro intro = { .has_data = data != NULL, .qpn = peer->outlet->queues.qp->qp_num };
	size_t length = sv_rs_intro_encode(&intro, &peer->outlet->source, packet);
	union sv_sockaddr addr;
	socklen_t addr_length = sv_rs_address_write(&peer->address, datagram->socket.family, &addr);

	if (data) {
		size_t payload = data->left;

		sv_rs_cursor_gather(data, packet + length, payload);
		length += payload;
	}
	return sendto(datagram->socket.fd, packet, length, 0, &addr.any, addr_length) >= 0 || errno == EAGAIN ? 0
													      : -errno;
}

static void take_udp(struct sv_rs_datagram *datagram, const struct sv_rs_address *from, const uint8_t *packet,
		     size_t length)
{
	struct sv_rs_intro intro;
	struct sv_rs_peer *peer;
	size_t header = sv_rs_intro_decode(packet, length, sv_rs_address_is_ipv4(from), &intro);

	if (header == 0)
		return;
	if (intro.has_data) {
		keep(datagram, from, packet + header, length - header);
		datagram->udp_may_hold_more = true;
	}
	/* A peer that the device cannot reach gets no answer, and so goes on using UDP. */
	if (sv_rs_peer_get(datagram, from, &peer) != 0 || sv_rs_peer_resolve(peer) != 0)
		return;
	peer->qpn = intro.qpn;
	if (intro.has_data)
		send_by_udp(datagram, peer, NULL);
}

static void read_udp(struct sv_rs_socket *socket)
{
	struct sv_rs_datagram *datagram = datagram_of(socket);
	uint8_t packet[SV_RS_INTRO_MAX_BYTES + SV_RS_DATAGRAM_BYTES];
	struct sv_rs_address from;

	for (int i = 0; i < UDP_BATCH && datagram->inbox; i++) {
		union sv_sockaddr addr;
		socklen_t addr_length = sizeof(addr);
		ssize_t length = recvfrom(socket->fd, packet, sizeof(packet), MSG_TRUNC, &addr.any, &addr_length);

		if (length < 0)
			return;
		if ((size_t)length <= sizeof(packet) && sv_rs_address_read(&addr.any, addr_length, &from) == 0)
			take_udp(datagram, &from, packet, (size_t)length);
	}
}

static void take_ud(struct sv_rs_datagram *datagram, struct sv_rs_outlet *outlet, const struct ibv_wc *wc)
{
	size_t slot = wc->wr_id & ~SV_RS_RECEIVE_ID;
	const uint8_t *packet = outlet->queues.in.bytes + slot * SV_RS_UD_BUFFER_BYTES + sizeof(struct ibv_grh);
	struct sv_rs_address from;

	if (wc->status == IBV_WC_WR_FLUSH_ERR)
		return;
	if (wc->status == IBV_WC_SUCCESS && wc->byte_len > sizeof(struct ibv_grh)) {
		size_t length = wc->byte_len - sizeof(struct ibv_grh);
		size_t header = sv_rs_source_decode(packet, length, &from);

		if (datagram->udp_may_hold_more) {
			read_udp(&datagram->socket);
			datagram->udp_may_hold_more = false;
		}
		from.scope = outlet->source.scope;
		if (header > 0)
			keep(datagram, &from, packet + header, length - header);
	}
	sv_rs_outlet_post_receive(outlet, slot);
}

static void progress(struct sv_rs_datagram *datagram)
{
	struct ibv_wc wcs[SV_RS_POLL_BATCH];
	struct sv_rs_outlet *outlet;

	SLIST_FOREACH (outlet, &datagram->outlets, link) {
		int count = SV_RS_POLL_BATCH;

		/* One look at everything that the CQ can hold, however fast more arrives. */
		for (int taken = 0; count == SV_RS_POLL_BATCH && taken <= outlet->queues.cq->cqe; taken += count) {
			count = ibv_poll_cq(outlet->queues.cq, SV_RS_POLL_BATCH, wcs);
			for (int i = 0; i < count; i++) {
				if (wcs[i].wr_id & SV_RS_RECEIVE_ID)
					take_ud(datagram, outlet, &wcs[i]);
				else
					outlet->sends_done++;
			}
		}
	}
}

static int bind_datagram(struct sv_rs_socket *socket, const struct sv_rs_address *address)
{
	struct sv_rs_datagram *datagram = datagram_of(socket);
	union sv_sockaddr addr;
	socklen_t length = sv_rs_address_write(address, socket->family, &addr);
	/* Room for what came by UDP, and for a whole receive queue besides. */
	uint32_t size = 2 * sv_rs_datagram_slots(socket->options.receive_depth, socket->options.receive_bytes);

	if (datagram->inbox)
		return -EINVAL;
	struct sv_rs_arrival *inbox = calloc(size, sizeof(*inbox));

	if (!inbox)
		return -ENOMEM;
	bool bound = bind(socket->fd, &addr.any, length) == 0 && getsockname(socket->fd, &addr.any, &length) == 0;
	int result = bound ? sv_rs_service_watch(socket, socket->fd) : -errno;

	if (result != 0) {
		free(inbox);
		return result;
	}
	datagram->inbox = inbox;
	datagram->inbox_size = size;
	sv_rs_address_read(&addr.any, length, &datagram->bound_to);
	socket->local = datagram->bound_to;
	return 0;
}

static int find_peer(struct sv_rs_datagram *datagram, const struct sv_rs_address *address, struct sv_rs_peer **out)
{
	struct sv_rs_address any = sv_rs_address_any(datagram->socket.family);
	int result = datagram->inbox ? 0 : bind_datagram(&datagram->socket, &any);

	return result != 0 ? result : sv_rs_peer_get(datagram, address, out);
}

static int connect_datagram(struct sv_rs_socket *socket, const struct sv_rs_address *address)
{
	struct sv_rs_peer *peer;

	if (!address) {
		socket->has_peer = false;
		if (datagram_of(socket)->inbox)
			socket->local = datagram_of(socket)->bound_to;
		return 0;
	}
	int result = find_peer(datagram_of(socket), address, &peer);

	if (result != 0)
		return result;
	socket->peer = *address;
	socket->has_peer = true;
	socket->local = peer->outlet->source;
	return 0;
}

static bool has_room(const struct sv_rs_datagram *datagram)
{
	const struct sv_rs_outlet *outlet;

	SLIST_FOREACH (outlet, &datagram->outlets, link) {
		if (outlet->sends_posted - outlet->sends_done == outlet->send_slots)
			return false;
	}
	return true;
}

static bool can_send(struct sv_rs_socket *socket)
{
	if (!has_room(datagram_of(socket)))
		progress(datagram_of(socket));
	return has_room(datagram_of(socket));
}

static int send_by_ud(struct sv_rs_peer *peer, const uint8_t *header, size_t header_bytes, struct sv_rs_cursor *data)
{
	struct sv_rs_outlet *outlet = peer->outlet;
	size_t offset = outlet->sends_posted % outlet->send_slots * SV_RS_DATAGRAM_BYTES;
	struct ibv_sge sge = sv_rs_memory_sge(&outlet->queues.out, offset, header_bytes + data->left);
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.wr.ud = { peer->ah, peer->qpn, RDMA_UDP_QKEY },
	};

	memcpy(outlet->queues.out.bytes + offset, header, header_bytes);
	sv_rs_cursor_gather(data, outlet->queues.out.bytes + offset + header_bytes, data->left);
	int result = sv_rs_queues_send(&outlet->queues, &wr);

	if (result == 0)
		peer->last_send = ++outlet->sends_posted;
	return result;
}

static ssize_t send_datagram(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int flags,
			     const struct sv_rs_address *to)
{
	uint8_t header[SV_RS_SOURCE_MAX_BYTES];
	size_t length = data->left;
	struct sv_rs_peer *peer;

	if (!to && !socket->has_peer)
		return -EDESTADDRREQ;
	if (socket->write_shut)
		return -EPIPE;
	int result = sv_rs_wait(socket, can_send, sv_rs_deadline(socket, flags, &socket->options.send_timeout));

	if (result == 0)
		result = find_peer(datagram_of(socket), to ? to : &socket->peer, &peer);
	if (result != 0)
		return result;
	size_t header_bytes = sv_rs_source_encode(&peer->outlet->source, header);

	if (length > SV_RS_DATAGRAM_BYTES - header_bytes)
		return -EMSGSIZE;
	if (peer->ah && header_bytes + length <= peer->outlet->mtu_bytes)
		result = send_by_ud(peer, header, header_bytes, data);
	else
		result = send_by_udp(datagram_of(socket), peer, data);
	return result != 0 ? result : (ssize_t)length;
}

static bool can_receive(struct sv_rs_socket *socket)
{
	struct sv_rs_datagram *datagram = datagram_of(socket);

	if (datagram->inbox_length == 0)
		progress(datagram);
	return datagram->inbox_length > 0 || socket->read_shut;
}

static ssize_t receive_datagram(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int *flags,
				struct sv_rs_address *from)
{
	struct sv_rs_datagram *datagram = datagram_of(socket);
	bool wants_full_length = *flags & MSG_TRUNC;
	int result = sv_rs_wait(socket, can_receive, sv_rs_deadline(socket, *flags, &socket->options.receive_timeout));

	*flags &= ~MSG_TRUNC;
	if (result != 0 || datagram->inbox_length == 0)
		return result;
	const struct sv_rs_arrival *arrival = &datagram->inbox[datagram->inbox_head];
	size_t length = sv_min(arrival->length, data->left);

	sv_rs_cursor_scatter(data, arrival->bytes, length);
	*from = arrival->from;
	if (length < arrival->length)
		*flags |= MSG_TRUNC;
	if (!(*flags & MSG_PEEK)) {
		datagram->inbox_head = (datagram->inbox_head + 1) % datagram->inbox_size;
		datagram->inbox_length--;
	}
	return (ssize_t)(wants_full_length ? arrival->length : length);
}

static int poll_datagram(struct sv_rs_socket *socket)
{
	int events = can_receive(socket) ? POLLIN : 0;

	return events | (can_send(socket) ? POLLOUT : 0);
}

static void arm(struct sv_rs_socket *socket)
{
	struct sv_rs_outlet *outlet;

	SLIST_FOREACH (outlet, &datagram_of(socket)->outlets, link)
		sv_rs_queues_arm(&outlet->queues);
}

static int shut_down(struct sv_rs_socket *socket, bool reading, bool writing)
{
	socket->read_shut |= reading;
	socket->write_shut |= writing;
	return socket->has_peer ? 0 : -ENOTCONN;
}

static bool sent_all(struct sv_rs_socket *socket)
{
	const struct sv_rs_outlet *outlet;

	progress(datagram_of(socket));
	SLIST_FOREACH (outlet, &datagram_of(socket)->outlets, link) {
		if (outlet->sends_done != outlet->sends_posted)
			return false;
	}
	return true;
}

static void linger(struct sv_rs_socket *socket)
{
	sv_rs_service_unwatch(socket->fd);
	sv_rs_wait(socket, sent_all, sv_now() + LINGER_PATIENCE);
}

static void destroy(struct sv_rs_socket *socket)
{
	sv_rs_peers_free(datagram_of(socket));
	free(datagram_of(socket)->inbox);
	sv_rs_socket_free(socket);
}

static const struct sv_rs_kind_ops datagram_ops = {
	.bind = bind_datagram,
	.connect = connect_datagram,
	.shutdown = shut_down,
	.send = send_datagram,
	.receive = receive_datagram,
	.poll = poll_datagram,
	.arm = arm,
	.on_readable = read_udp,
	.linger = linger,
	.destroy = destroy,
};

struct sv_rs_datagram *sv_rs_datagram_new(int family)
{
	struct sv_rs_datagram *datagram = sv_rs_socket_new(sizeof(*datagram), &datagram_ops, family, SOCK_DGRAM);

	if (!datagram)
		return NULL;
	/* Not socket(), which librspreload would turn into another rsocket. */
	datagram->socket.fd = (int)syscall(SYS_socket, family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (datagram->socket.fd >= 0)
		return datagram;
	int error = errno;

	sv_rs_socket_free(&datagram->socket);
	errno = error;
	return NULL;
}
