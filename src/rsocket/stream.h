/* A stream rsocket, shared by the files that connect it, move its bytes and map its buffers. */
#pragma once

#include "rsocket/flow.h"
#include "rsocket/queues.h"

#include <infiniband/sa.h>

enum sv_rs_state {
	SV_RS_IDLE, /* new, bound, or after a failed attempt to connect */
	SV_RS_LISTENING,
	SV_RS_CONNECTING,
	SV_RS_CONNECTED,
	SV_RS_ENDED, /* what arrived before can still be read */
};

/* A buffer of the application's, given to riomap(). */
struct sv_rs_buffer {
	TAILQ_ENTRY(sv_rs_buffer) link;
	struct ibv_mr *mr;
	uint64_t offset;
	int slot; /* in the peer's table, or -1 if it may not write here */
	bool announced;
};

struct sv_rs_stream {
	struct sv_rs_socket socket;
	enum sv_rs_state state;
	struct rdma_cm_id *id;
	bool bound;
	struct sv_rs_address bound_to; /* so that a new attempt to connect can bind again */
	bool outcome_unreported;       /* of a connection that rconnect() left in progress */
	struct ibv_path_data *paths;   /* RDMA_ROUTE */
	size_t paths_bytes;
	int keepalive_timer;

	/* A listener's connections that raccept() has not taken yet, oldest first. */
	TAILQ_HEAD(, sv_rs_stream) backlog;
	TAILQ_ENTRY(sv_rs_stream) in_backlog;
	unsigned backlog_length;
	unsigned backlog_limit;
	bool acceptable; /* under the listener's lock */

	struct sv_rs_queues queues;
	struct sv_rs_flow flow;
	uint32_t out_head; /* in the ring where bytes wait until they are acknowledged */
	uint32_t out_used;
	uint32_t writes_pending;
	uint32_t notices_pending; /* requests that carry none of the ring's bytes */
	bool said_goodbye;

	TAILQ_HEAD(, sv_rs_buffer) buffers; /* by slot */
	unsigned buffers_unannounced;
};

static inline struct sv_rs_stream *sv_rs_stream_of(struct sv_rs_socket *socket)
{
	return sv_container_of(socket, struct sv_rs_stream, socket);
}

/* stream.c */
struct sv_rs_stream *sv_rs_stream_new(int family);
int sv_rs_stream_need_id(struct sv_rs_stream *stream);
/* sv_rs_enter(), for the calls that only a stream has. */
struct sv_rs_stream *sv_rs_stream_enter(int fd);
int sv_rs_stream_bind(struct sv_rs_socket *socket, const struct sv_rs_address *address);
void sv_rs_stream_establish(struct sv_rs_stream *stream);
/* Builds the queues, and offers them through rdma_connect() or rdma_accept(). */
int sv_rs_stream_say_hello(struct sv_rs_stream *stream, int (*send)(struct rdma_cm_id *, struct rdma_conn_param *));
int sv_rs_stream_keep_alive(struct sv_rs_stream *stream);

/* listener.c */
int sv_rs_listen(struct sv_rs_stream *listener, int backlog);
/* Returns the new descriptor. */
int sv_rs_accept(struct sv_rs_stream *listener, struct sv_rs_address *peer);
bool sv_rs_listener_is_ready(struct sv_rs_socket *socket);
void sv_rs_listener_on_event(struct sv_rs_stream *listener, const struct rdma_cm_event *event);

/* channel.c: the established connection */
int sv_rs_channel_open(struct sv_rs_stream *stream);
void sv_rs_channel_start(struct sv_rs_stream *stream, const struct sv_rs_hello *peer);
void sv_rs_channel_close(struct sv_rs_stream *stream);
/* Takes in completions, then sends the credits and mappings that the peer is owed. */
void sv_rs_channel_progress(struct sv_rs_stream *stream);
void sv_rs_channel_pay_debts(struct sv_rs_stream *stream);
/* Ends the connection, unless it has ended. `error` is 0 for an orderly end. */
void sv_rs_channel_end(struct sv_rs_stream *stream, int error);
/* How many bytes one write could take now, as far as our own queue and ring go. */
uint32_t sv_rs_channel_room(const struct sv_rs_stream *stream);
/* Writes `to->length` bytes, no more than there is room for, and if `message` is not NULL tells the peer that. */
void sv_rs_channel_write(struct sv_rs_stream *stream, struct sv_rs_cursor *data, const struct sv_rs_window *to,
			 const uint32_t *message);
/* Each control may be sent once. */
void sv_rs_channel_control(struct sv_rs_stream *stream, enum sv_rs_control control);
/* Asks the peer's device, not its application, for a sign of life. */
void sv_rs_channel_probe(struct sv_rs_stream *stream);
/* Copies out unread bytes, and leaves them unread. */
void sv_rs_channel_peek(const struct sv_rs_stream *stream, struct sv_rs_cursor *data, uint32_t length);

/* transfer.c */
ssize_t sv_rs_stream_send(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int flags,
			  const struct sv_rs_address *to);
ssize_t sv_rs_stream_write_mapped(struct sv_rs_stream *stream, struct sv_rs_cursor *data, int flags, uint64_t offset);
ssize_t sv_rs_stream_receive(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int *flags,
			     struct sv_rs_address *from);
int sv_rs_stream_poll(struct sv_rs_socket *socket);
int sv_rs_stream_shutdown(struct sv_rs_socket *socket, bool reading, bool writing);
void sv_rs_stream_linger(struct sv_rs_socket *socket);

/* iomap.c */
void sv_rs_buffers_announce(struct sv_rs_stream *stream);
void sv_rs_buffers_free(struct sv_rs_stream *stream);
