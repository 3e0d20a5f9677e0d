/*
 * A listening rsocket. The service thread completes connections ahead of raccept(), as the kernel does for TCP.
 * Until one is established its id's events come to the listener, whose lock therefore covers it.
 */
#include "rsocket/stream.h"

#include <errno.h>

/* A refused client is not retried as a dropped SYN is, so a short backlog must not be taken at its word. */
enum {
	MIN_BACKLOG = 1024
};

int sv_rs_listen(struct sv_rs_stream *listener, int backlog)
{
	struct sv_rs_address any = sv_rs_address_any(listener->socket.family);
	int limit = backlog > MIN_BACKLOG ? backlog : MIN_BACKLOG;

	if (listener->state == SV_RS_LISTENING)
		return 0;
	if (listener->state != SV_RS_IDLE)
		return -EINVAL;
	int result = listener->bound ? sv_rs_stream_need_id(listener) : sv_rs_stream_bind(&listener->socket, &any);

	if (result != 0)
		return result;
	if (rdma_listen(listener->id, limit) != 0)
		return -errno;
	listener->backlog_limit = (unsigned)limit;
	listener->state = SV_RS_LISTENING;
	return 0;
}

static void leave_backlog(struct sv_rs_stream *listener, struct sv_rs_stream *stream)
{
	TAILQ_REMOVE(&listener->backlog, stream, in_backlog);
	listener->backlog_length--;
}

static void take_request(struct sv_rs_stream *listener, const struct rdma_cm_event *event)
{
	struct sv_rs_stream *stream = NULL;
	struct sv_rs_hello peer;

	if (!listener->socket.read_shut && listener->backlog_length < listener->backlog_limit &&
	    sv_rs_hello_decode(event->param.conn.private_data, event->param.conn.private_data_len, &peer))
		stream = sv_rs_stream_new(listener->socket.family);
	if (!stream) {
		rdma_reject(event->id, NULL, 0);
		rdma_destroy_id(event->id);
		return;
	}
	stream->id = event->id;
	stream->id->context = &listener->socket;
	stream->state = SV_RS_CONNECTING;
	stream->socket.options = listener->socket.options;
	sv_rs_address_read(rdma_get_peer_addr(stream->id), sizeof(struct sockaddr_in6), &stream->socket.peer);
	if (sv_rs_stream_say_hello(stream, rdma_accept) != 0) {
		rdma_reject(stream->id, NULL, 0);
		sv_rs_discard(&stream->socket);
		return;
	}
	sv_rs_channel_start(stream, &peer);
	TAILQ_INSERT_TAIL(&listener->backlog, stream, in_backlog);
	listener->backlog_length++;
}

void sv_rs_listener_on_event(struct sv_rs_stream *listener, const struct rdma_cm_event *event)
{
	struct sv_rs_stream *stream;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_request(listener, event);
		return;
	}
	TAILQ_FOREACH (stream, &listener->backlog, in_backlog) {
		if (stream->id == event->id)
			break;
	}
	if (!stream || event->event == RDMA_CM_EVENT_ADDR_CHANGE)
		return;
	if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
		stream->id->context = &stream->socket;
		sv_rs_stream_establish(stream);
		stream->acceptable = true;
	} else {
		leave_backlog(listener, stream);
		sv_rs_discard(&stream->socket);
	}
}

static struct sv_rs_stream *first_acceptable(struct sv_rs_stream *listener)
{
	struct sv_rs_stream *stream;

	TAILQ_FOREACH (stream, &listener->backlog, in_backlog) {
		if (stream->acceptable)
			break;
	}
	return stream;
}

bool sv_rs_listener_is_ready(struct sv_rs_socket *socket)
{
	return socket->read_shut || first_acceptable(sv_rs_stream_of(socket));
}

int sv_rs_accept(struct sv_rs_stream *listener, struct sv_rs_address *peer)
{
	struct sv_rs_socket *socket = &listener->socket;

	if (listener->state != SV_RS_LISTENING)
		return -EINVAL;
	int result = sv_rs_wait(socket, sv_rs_listener_is_ready,
				sv_rs_deadline(socket, 0, &socket->options.receive_timeout));

	if (result != 0 || socket->read_shut)
		return result != 0 ? result : -EINVAL;
	struct sv_rs_stream *stream = first_acceptable(listener);

	pthread_mutex_lock(&stream->socket.lock);
	*peer = stream->socket.peer;
	stream->socket.status_flags = socket->status_flags;
	stream->socket.fd_flags = socket->fd_flags;
	/* Without a descriptor to give it, the connection stays in the backlog. */
	result = sv_rs_publish(&stream->socket);
	if (result >= 0) {
		leave_backlog(listener, stream);
		if (sv_rs_stream_keep_alive(stream) != 0)
			stream->socket.options.keepalive = 0;
	}
	pthread_mutex_unlock(&stream->socket.lock);
	return result;
}
