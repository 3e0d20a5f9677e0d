/* riomap() and its kin: buffers of the application's that the peer writes directly. */
#include "rsocket/stream.h"

#include <errno.h>
#include <rdma/rsocket.h>
#include <stdlib.h>

void sv_rs_buffers_announce(struct sv_rs_stream *stream)
{
	struct sv_rs_buffer *buffer;

	TAILQ_FOREACH (buffer, &stream->buffers, link) {
		if (buffer->slot < 0 || buffer->announced)
			continue;
		if (sv_rs_channel_room(stream) < SV_RS_MAPPING_BYTES)
			return;
		const struct ibv_mr *mr = buffer->mr;
		uint8_t entry[SV_RS_MAPPING_BYTES];
		struct sv_rs_cursor data = { &(struct iovec){ entry, sizeof(entry) }, 0, sizeof(entry) };
		struct sv_rs_mapping mapping = { buffer->offset,
						 { (uintptr_t)mr->addr, mr->rkey, (uint32_t)mr->length } };
		struct sv_rs_window slot = { sv_rs_flow_mapping_addr(&stream->flow, (uint32_t)buffer->slot),
					     stream->flow.peer.table.rkey, sizeof(entry) };
		uint32_t message = sv_rs_message(SV_RS_MAPPING, (uint32_t)buffer->slot);

		sv_rs_mapping_encode(&mapping, stream->flow.peer.big_endian, entry);
		sv_rs_channel_write(stream, &data, &slot, &message);
		buffer->announced = true;
		stream->buffers_unannounced--;
	}
}

static void unmap(struct sv_rs_stream *stream, struct sv_rs_buffer *buffer)
{
	if (buffer->slot >= 0 && !buffer->announced)
		stream->buffers_unannounced--;
	TAILQ_REMOVE(&stream->buffers, buffer, link);
	ibv_dereg_mr(buffer->mr);
	free(buffer);
}

void sv_rs_buffers_free(struct sv_rs_stream *stream)
{
	for (struct sv_rs_buffer *buffer = TAILQ_FIRST(&stream->buffers), *next; buffer; buffer = next) {
		next = TAILQ_NEXT(buffer, link);
		unmap(stream, buffer);
	}
}

/* Returns the lowest slot not in use, and the buffer that one in that slot comes before, if any. */
static int find_free_slot(struct sv_rs_stream *stream, struct sv_rs_buffer **next)
{
	int slot = 0;

	TAILQ_FOREACH (*next, &stream->buffers, link) {
		if ((*next)->slot > slot)
			break;
		slot = (*next)->slot + 1;
	}
	return slot;
}

static ssize_t map(struct sv_rs_stream *stream, void *bytes, size_t length, int prot, off_t offset)
{
	struct sv_rs_buffer *next = TAILQ_FIRST(&stream->buffers);
	bool remote = prot == PROT_WRITE;

	if (!stream->socket.has_peer || (prot & ~PROT_WRITE) || length > UINT32_MAX || offset < -1)
		return -EINVAL;
	int slot = remote ? find_free_slot(stream, &next) : -1;

	if (slot >= (int)stream->flow.peer.mapping_slots)
		return -ENOMEM;
	struct sv_rs_buffer *buffer = calloc(1, sizeof(*buffer));

	if (!buffer)
		return -ENOMEM;
	buffer->mr = ibv_reg_mr(stream->queues.qp->pd, bytes, length,
				IBV_ACCESS_LOCAL_WRITE | (remote ? IBV_ACCESS_REMOTE_WRITE : 0));
	if (!buffer->mr) {
		int error = errno;

		free(buffer);
		return -error;
	}
	buffer->slot = slot;
	buffer->offset = offset == -1 ? (uintptr_t)bytes : (uint64_t)offset;
	if (next)
		TAILQ_INSERT_BEFORE(next, buffer, link);
	else
		TAILQ_INSERT_TAIL(&stream->buffers, buffer, link);
	stream->buffers_unannounced += remote;
	sv_rs_channel_progress(stream);
	return (ssize_t)buffer->offset;
}

static int find_and_unmap(struct sv_rs_stream *stream, const void *bytes, size_t length)
{
	struct sv_rs_buffer *buffer;

	TAILQ_FOREACH (buffer, &stream->buffers, link) {
		if (buffer->mr->addr == bytes && buffer->mr->length == length) {
			unmap(stream, buffer);
			return 0;
		}
	}
	return -EINVAL;
}

SV_EXPORT off_t riomap(int socket, void *buf, size_t len, int prot, sv_unused int flags, off_t offset)
{
	struct sv_rs_stream *stream = sv_rs_stream_enter(socket);

	return stream ? sv_rs_leave(&stream->socket, map(stream, buf, len, prot, offset)) : -1;
}

SV_EXPORT int riounmap(int socket, void *buf, size_t len)
{
	struct sv_rs_stream *stream = sv_rs_stream_enter(socket);

	return stream ? (int)sv_rs_leave(&stream->socket, find_and_unmap(stream, buf, len)) : -1;
}

SV_EXPORT size_t riowrite(int socket, const void *buf, size_t count, off_t offset, int flags)
{
	struct sv_rs_cursor data = { &(struct iovec){ (void *)buf, count }, 0, count };
	struct sv_rs_stream *stream = sv_rs_stream_enter(socket);

	if (!stream)
		return (size_t)-1;
	return (size_t)sv_rs_leave(&stream->socket, sv_rs_stream_write_mapped(stream, &data, flags, (uint64_t)offset));
}
