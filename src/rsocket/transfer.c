/* What sending, receiving, polling and shutting down mean on a stream. */
#include "os/system.h"
#include "rsocket/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

/* With no data at stake, the CM's own disconnect says as much as a goodbye. */
#define GOODBYE_PATIENCE SV_SEC

static bool is_open(const struct sv_rs_stream *stream)
{
	return stream->state == SV_RS_CONNECTING || stream->state == SV_RS_CONNECTED;
}

static bool never_connected(const struct sv_rs_stream *stream)
{
	return stream->state == SV_RS_IDLE || stream->state == SV_RS_LISTENING;
}

/* A mapping must reach the peer before anything that is sent after riomap(). */
static uint32_t room_to_write(const struct sv_rs_stream *stream)
{
	return stream->buffers_unannounced > 0 ? 0 : sv_rs_channel_room(stream);
}

static bool cannot_send(const struct sv_rs_stream *stream)
{
	return stream->socket.write_shut || !is_open(stream);
}

static int why_cannot_send(struct sv_rs_stream *stream)
{
	if (stream->socket.write_shut)
		return -EPIPE;
	return sv_rs_take_error(&stream->socket, never_connected(stream) ? -ENOTCONN : -ECONNRESET);
}

static bool write_would_not_wait(const struct sv_rs_stream *stream)
{
	return cannot_send(stream) || room_to_write(stream) > 0;
}

static bool send_would_not_wait(const struct sv_rs_stream *stream)
{
	return cannot_send(stream) || (room_to_write(stream) > 0 && sv_rs_flow_room(&stream->flow).length > 0);
}

static bool no_more_to_come(const struct sv_rs_stream *stream)
{
	return stream->socket.read_shut || stream->flow.peer_ended || !is_open(stream);
}

static bool receive_would_not_wait(const struct sv_rs_stream *stream)
{
	return sv_rs_flow_unread(&stream->flow) > 0 || no_more_to_come(stream);
}

/* Polls the CQ only if what is known already does not settle it. */
static bool holds(struct sv_rs_socket *socket, bool (*condition)(const struct sv_rs_stream *))
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);

	if (condition(stream))
		return true;
	sv_rs_channel_progress(stream);
	return condition(stream);
}

static bool can_write(struct sv_rs_socket *socket)
{
	return holds(socket, write_would_not_wait);
}

static bool can_send(struct sv_rs_socket *socket)
{
	return holds(socket, send_would_not_wait);
}

static bool can_receive(struct sv_rs_socket *socket)
{
	return holds(socket, receive_would_not_wait);
}

static int wait_to_send(struct sv_rs_stream *stream, bool (*ready)(struct sv_rs_socket *), sv_time deadline)
{
	int result = sv_rs_wait(&stream->socket, ready, deadline);

	return result == 0 && cannot_send(stream) ? -ENOTCONN : result;
}

/* A call that moved some bytes reports them, and leaves any error for the next. */
static ssize_t outcome_of_send(struct sv_rs_stream *stream, size_t moved, int result)
{
	if (moved > 0)
		return (ssize_t)moved;
	return cannot_send(stream) ? why_cannot_send(stream) : result;
}

ssize_t sv_rs_stream_send(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int flags,
			  const struct sv_rs_address *to)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	sv_time deadline = sv_rs_deadline(socket, flags, &socket->options.send_timeout);
	size_t wanted = data->left;
	int result = 0;

	if (to)
		return socket->has_peer ? -EISCONN : -ENOTCONN;
	while (data->left > 0 && (result = wait_to_send(stream, can_send, deadline)) == 0) {
		struct sv_rs_window window = sv_rs_flow_room(&stream->flow);

		window.length = (uint32_t)sv_min(sv_min(window.length, data->left), room_to_write(stream));
		uint32_t message = sv_rs_message(SV_RS_DATA, window.length);

		sv_rs_flow_sent(&stream->flow, window.length);
		sv_rs_channel_write(stream, data, &window, &message);
	}
	return outcome_of_send(stream, wanted - data->left, result);
}

ssize_t sv_rs_stream_write_mapped(struct sv_rs_stream *stream, struct sv_rs_cursor *data, int flags, uint64_t offset)
{
	sv_time deadline = sv_rs_deadline(&stream->socket, flags, &stream->socket.options.send_timeout);
	size_t wanted = data->left;
	int result = 0;

	/* The peer may have announced a mapping since we last looked. */
	sv_rs_channel_progress(stream);
	while (data->left > 0 && (result = wait_to_send(stream, can_write, deadline)) == 0) {
		struct sv_rs_window window = sv_rs_flow_mapped(&stream->flow, offset + (wanted - data->left));

		if (window.length == 0) {
			result = -EINVAL;
			break;
		}
		window.length = (uint32_t)sv_min(sv_min(window.length, data->left), room_to_write(stream));
		sv_rs_channel_write(stream, data, &window, NULL);
	}
	return outcome_of_send(stream, wanted - data->left, result);
}

ssize_t sv_rs_stream_receive(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int *flags,
			     struct sv_rs_address *from)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	sv_time deadline = sv_rs_deadline(socket, *flags, &socket->options.receive_timeout);
	size_t wanted = data->left;
	int result = 0;

	*flags &= ~MSG_TRUNC;
	if (sv_rs_flow_unread(&stream->flow) > 0 && sv_rs_flow_unread(&stream->flow) < wanted)
		sv_rs_channel_progress(stream);
	while (data->left > 0 && (result = sv_rs_wait(socket, can_receive, deadline)) == 0) {
		uint32_t length = (uint32_t)sv_min(sv_rs_flow_unread(&stream->flow), data->left);

		if (length == 0)
			break;
		sv_rs_channel_peek(stream, data, length);
		if (*flags & MSG_PEEK)
			break;
		stream->flow.bytes_read += length;
		sv_rs_channel_pay_debts(stream);
		if (!(*flags & MSG_WAITALL))
			break;
	}
	*from = socket->peer;
	if (data->left < wanted)
		return (ssize_t)(wanted - data->left);
	return result != 0 ? result : sv_rs_take_error(socket, never_connected(stream) ? -ENOTCONN : 0);
}

int sv_rs_stream_poll(struct sv_rs_socket *socket)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	int events = 0;

	if (stream->state == SV_RS_LISTENING)
		return sv_rs_listener_is_ready(socket) ? POLLIN : 0;
	if (stream->state == SV_RS_IDLE && !stream->outcome_unreported)
		return 0;
	sv_rs_channel_progress(stream);
	if (receive_would_not_wait(stream))
		events |= POLLIN;
	if (send_would_not_wait(stream))
		events |= POLLOUT;
	if (no_more_to_come(stream))
		events |= POLLRDHUP;
	/* Programs give up on seeing these, so they wait until the last byte has been read. */
	if (no_more_to_come(stream) && cannot_send(stream) && sv_rs_flow_unread(&stream->flow) == 0)
		events |= POLLHUP | (socket->error ? POLLERR : 0);
	return events;
}

static bool data_is_delivered(const struct sv_rs_stream *stream)
{
	return stream->state != SV_RS_CONNECTED || stream->writes_pending == 0;
}

static bool all_is_delivered(const struct sv_rs_stream *stream)
{
	return stream->state != SV_RS_CONNECTED || stream->writes_pending + stream->notices_pending == 0;
}

static bool sent_data(struct sv_rs_socket *socket)
{
	return holds(socket, data_is_delivered);
}

static bool sent_all(struct sv_rs_socket *socket)
{
	return holds(socket, all_is_delivered);
}

/* No kernel goes on sending for a process that exits, so this waits until the peer has the bytes. */
static void flush(struct sv_rs_socket *socket)
{
	const struct linger *linger = &socket->options.linger;
	sv_time deadline = linger->l_onoff ? sv_now() + (sv_time)linger->l_linger * SV_SEC : SV_NEVER;
	int result;

	do
		result = sv_rs_wait(socket, sent_data, deadline);
	while (result == -EINTR);
	if (result == 0)
		sv_rs_wait(socket, sent_all, sv_min(deadline, sv_now() + GOODBYE_PATIENCE));
}

int sv_rs_stream_shutdown(struct sv_rs_socket *socket, bool reading, bool writing)
{
	struct sv_rs_stream *stream = sv_rs_stream_of(socket);
	bool newly_write_shut = writing && !socket->write_shut;

	if (stream->state == SV_RS_LISTENING) {
		socket->read_shut |= reading;
		return 0;
	}
	if (stream->state != SV_RS_CONNECTED && stream->state != SV_RS_ENDED)
		return -ENOTCONN;
	socket->read_shut |= reading;
	socket->write_shut |= writing;
	sv_rs_wake(socket);
	sv_rs_channel_progress(stream);
	if (stream->state != SV_RS_CONNECTED)
		return 0;
	if (socket->write_shut && no_more_to_come(stream)) {
		if (!stream->said_goodbye)
			sv_rs_channel_control(stream, SV_RS_GOODBYE);
		stream->said_goodbye = true;
		flush(socket);
		sv_rs_channel_end(stream, 0);
	} else if (newly_write_shut) {
		sv_rs_channel_control(stream, SV_RS_END_OF_DATA);
		if (!(socket->status_flags & O_NONBLOCK))
			flush(socket);
	}
	return 0;
}

void sv_rs_stream_linger(struct sv_rs_socket *socket)
{
	if (sv_rs_stream_of(socket)->state == SV_RS_CONNECTED)
		sv_rs_stream_shutdown(socket, true, true);
}
