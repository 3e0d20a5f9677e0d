/* A stream rsocket's CM id: binding, connecting, the events that follow, and keepalive. */
#include "rsocket/stream.h"

#include "os/descriptor.h"
#include "rsocket/service.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
	RESOLVE_TIMEOUT_MS = 5000,
	MOST_RETRIES = 7,
};

static int set_id_option(struct sv_rs_stream *stream, int name, void *value, size_t length)
{
	return rdma_set_option(stream->id, RDMA_OPTION_ID, name, value, length) == 0 ? 0 : -errno;
}

static int apply_id_options(struct sv_rs_stream *stream)
{
	struct sv_rs_options *options = &stream->socket.options;
	uint8_t tos = (uint8_t)options->tos;
	int result = 0;

	if (options->reuse_address)
		result = set_id_option(stream, RDMA_OPTION_ID_REUSEADDR, &options->reuse_address, sizeof(int));
	if (result == 0 && options->ipv6_only >= 0)
		result = set_id_option(stream, RDMA_OPTION_ID_AFONLY, &options->ipv6_only, sizeof(int));
	if (result == 0 && tos != 0)
		result = set_id_option(stream, RDMA_OPTION_ID_TOS, &tos, sizeof(tos));
	return result;
}

static void drop_id(struct sv_rs_stream *stream)
{
	sv_rs_channel_close(stream);
	if (stream->id)
		rdma_destroy_id(stream->id);
	stream->id = NULL;
}

/* The application's threads never look at the id's addresses, which the service thread may be filling in. */
static void note_local_address(struct sv_rs_stream *stream)
{
	sv_rs_address_read(rdma_get_local_addr(stream->id), sizeof(struct sockaddr_in6), &stream->socket.local);
}

/* An id is made as late as possible, so that it gets the options set by then. `address` may be NULL. */
static int make_id(struct sv_rs_stream *stream, const struct sv_rs_address *address)
{
	union sv_sockaddr addr;
	int result = sv_rs_service_create_id(&stream->socket, RDMA_PS_TCP, &stream->id);

	if (result != 0)
		return result;
	result = apply_id_options(stream);
	if (result == 0 && address) {
		sv_rs_address_write(address, AF_UNSPEC, &addr);
		result = rdma_bind_addr(stream->id, &addr.any) == 0 ? 0 : -errno;
		note_local_address(stream);
	}
	if (result != 0) {
		stream->socket.local = sv_rs_address_any(stream->socket.family);
		drop_id(stream);
	}
	return result;
}

int sv_rs_stream_bind(struct sv_rs_socket *socket, const struct sv_rs_address *address)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);

	if (stream->id || stream->bound)
		return -EINVAL;
	int result = make_id(stream, address);

	stream->bound = result == 0;
	stream->bound_to = socket->local;
	return result;
}

int sv_rs_stream_need_id(struct sv_rs_stream *stream)
{
	return stream->id ? 0 : make_id(stream, stream->bound ? &stream->bound_to : NULL);
}

static bool attempt_is_over(struct sv_rs_socket *socket)
{
	return sv_rs_stream_of(socket)->state != SV_RS_CONNECTING;
}

static int start_connecting(struct sv_rs_stream *stream, const struct sv_rs_address *address)
{
	union sv_sockaddr addr;
	int result = sv_rs_stream_need_id(stream);

	if (result != 0)
		return result;
	sv_rs_address_write(address, AF_UNSPEC, &addr);
	if (rdma_resolve_addr(stream->id, NULL, &addr.any, RESOLVE_TIMEOUT_MS) != 0) {
		result = -errno;
		drop_id(stream);
		return result;
	}
	stream->socket.peer = *address;
	stream->state = SV_RS_CONNECTING;
	stream->outcome_unreported = true;
	return 0;
}

static int connect_stream(struct sv_rs_socket *socket, const struct sv_rs_address *address)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	int unfinished = -EALREADY;

	if (!address)
		return -EAFNOSUPPORT;
	if (stream->state == SV_RS_IDLE && socket->error == 0) {
		int result = start_connecting(stream, address);

		if (result != 0)
			return result;
		unfinished = -EINPROGRESS;
	} else if (!stream->outcome_unreported) {
		return -EISCONN;
	}
	int result = sv_rs_wait(socket, attempt_is_over, sv_rs_deadline(socket, 0, &socket->options.send_timeout));

	if (result != 0)
		return result == -EAGAIN ? unfinished : result;
	stream->outcome_unreported = false;
	return stream->state == SV_RS_IDLE ? sv_rs_take_error(socket, -ECONNABORTED) : 0;
}

int sv_rs_stream_say_hello(struct sv_rs_stream *stream, int (*send)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	uint8_t hello[SV_RS_HELLO_BYTES];
	struct rdma_conn_param param = {
		.private_data = hello,
		.private_data_len = sizeof(hello),
		.flow_control = 1,
		.retry_count = MOST_RETRIES,
		.rnr_retry_count = MOST_RETRIES,
	};
	int result = sv_rs_channel_open(stream);

	if (result != 0)
		return result;
	note_local_address(stream);
	sv_rs_hello_encode(&stream->flow.own, hello);
	return send(stream->id, &param) == 0 ? 0 : -errno;
}

void sv_rs_stream_establish(struct sv_rs_stream *stream)
{
	stream->state = SV_RS_CONNECTED;
	stream->socket.has_peer = true;
	sv_rs_channel_pay_debts(stream);
}

static int resolve_route(struct sv_rs_stream *stream)
{
	int failed = stream->paths ? rdma_set_option(stream->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, stream->paths,
						     stream->paths_bytes)
				   : rdma_resolve_route(stream->id, RESOLVE_TIMEOUT_MS);

	return failed ? -errno : 0;
}

static int take_next_step(struct sv_rs_stream *stream, const struct rdma_cm_event *event)
{
	struct sv_rs_hello peer;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return resolve_route(stream);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return sv_rs_stream_say_hello(stream, rdma_connect);
	case RDMA_CM_EVENT_ESTABLISHED:
		if (!sv_rs_hello_decode(event->param.conn.private_data, event->param.conn.private_data_len, &peer))
			return -EPROTO;
		sv_rs_channel_start(stream, &peer);
		sv_rs_stream_establish(stream);
		return 0;
	case RDMA_CM_EVENT_REJECTED:
		return -ECONNREFUSED;
	case RDMA_CM_EVENT_ADDR_CHANGE:
		return 0;
	default:
		return event->status < 0 ? event->status : -ECONNABORTED;
	}
}

static void on_cm_event(struct sv_rs_socket *socket, const struct rdma_cm_event *event)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);

	if (stream->state == SV_RS_LISTENING) {
		sv_rs_listener_on_event(stream, event);
	} else if (stream->state == SV_RS_CONNECTING) {
		socket->error = -take_next_step(stream, event);
		if (socket->error != 0) {
			drop_id(stream);
			stream->state = SV_RS_IDLE;
			socket->has_queues = false;
		}
	} else if (event->event == RDMA_CM_EVENT_DISCONNECTED || event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		/* The peer's last bytes may still be in the CQ; it must not be sent credits for them. */
		stream->said_goodbye = true;
		sv_rs_channel_progress(stream);
		sv_rs_channel_end(stream, event->event == RDMA_CM_EVENT_DISCONNECTED ? 0 : ENETDOWN);
	}
}

int sv_rs_stream_keep_alive(struct sv_rs_stream *stream)
{
	const struct sv_rs_options *options = &stream->socket.options;
	struct timespec period = { .tv_sec = options->keepalive ? options->keepalive_idle_s : 0 };

	if (stream->keepalive_timer < 0) {
		if (!options->keepalive)
			return 0;
		int timer = sv_own_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
		int result = timer < 0 ? -errno : sv_rs_service_watch(&stream->socket, timer);

		if (result != 0) {
			if (timer >= 0)
				close(timer);
			return result;
		}
		stream->keepalive_timer = timer;
	}
	return timerfd_settime(stream->keepalive_timer, 0, &(struct itimerspec){ period, period }, NULL) ? -errno : 0;
}

static void on_keepalive_timer(struct sv_rs_socket *socket)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	uint64_t ticks;

	if (stream->keepalive_timer < 0 || read(stream->keepalive_timer, &ticks, sizeof(ticks)) < 0)
		return;
	sv_rs_channel_progress(stream);
	if (stream->state == SV_RS_CONNECTED && !stream->said_goodbye)
		sv_rs_channel_probe(stream);
}

static int apply_option(struct sv_rs_socket *socket, int level, int name)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	uint8_t tos = (uint8_t)socket->options.tos;

	if ((level == SOL_SOCKET && name == SO_KEEPALIVE) || (level == IPPROTO_TCP && name == TCP_KEEPIDLE))
		return sv_rs_stream_keep_alive(stream);
	if (level == IPPROTO_IP && name == IP_TOS && stream->id)
		return set_id_option(stream, RDMA_OPTION_ID_TOS, &tos, sizeof(tos));
	return level == IPPROTO_IPV6 && name == IPV6_V6ONLY && stream->id ? -EINVAL : 0;
}

static void arm(struct sv_rs_socket *socket)
{
	sv_rs_queues_arm(&sv_rs_stream_of(socket)->queues);
}

static void destroy(struct sv_rs_socket *socket)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	struct sv_rs_stream *waiting;

	while ((waiting = TAILQ_FIRST(&stream->backlog))) {
		TAILQ_REMOVE(&stream->backlog, waiting, in_backlog);
		sv_rs_discard(&waiting->socket);
	}
	if (stream->keepalive_timer >= 0) {
		sv_rs_service_unwatch(stream->keepalive_timer);
		close(stream->keepalive_timer);
	}
	if (stream->state == SV_RS_CONNECTED)
		rdma_disconnect(stream->id);
	sv_rs_buffers_free(stream);
	drop_id(stream);
	free(stream->paths);
	sv_rs_socket_free(socket);
}

static const struct sv_rs_kind_ops stream_ops = {
	.bind = sv_rs_stream_bind,
	.connect = connect_stream,
	.shutdown = sv_rs_stream_shutdown,
	.send = sv_rs_stream_send,
	.receive = sv_rs_stream_receive,
	.poll = sv_rs_stream_poll,
	.arm = arm,
	.apply_option = apply_option,
	.on_cm_event = on_cm_event,
	.on_readable = on_keepalive_timer,
	.linger = sv_rs_stream_linger,
	.destroy = destroy,
};

struct sv_rs_stream *sv_rs_stream_new(int family)
{
	struct sv_rs_stream *stream = sv_rs_socket_new(sizeof(*stream), &stream_ops, family, SOCK_STREAM);

	if (!stream)
		return NULL;
	stream->keepalive_timer = -1;
	TAILQ_INIT(&stream->backlog);
	TAILQ_INIT(&stream->buffers);
	return stream;
}

struct sv_rs_stream *sv_rs_stream_enter(int fd)
{
	struct sv_rs_socket *socket = sv_rs_enter(fd);

	if (socket && socket->type == SOCK_STREAM)
		return sv_rs_stream_of(socket);
	if (socket)
		sv_rs_leave(socket, -EOPNOTSUPP);
	return NULL;
}
