/* The RDMA under a stream: its memory, the WRITEs that it posts and the completions that it takes in. */
#include "rsocket/stream.h"

#include <errno.h>
#include <stdlib.h>

enum {
	/* Credits and probes in flight. The two controls come on top, so that they never wait. */
	MAX_NOTICES = 4,
	SPARE_SENDS = MAX_NOTICES + 2,
	/* Only data is counted against credits; these let other messages in while the application is away. */
	SPARE_RECEIVES = 16,
	/* Larger writes would leave the receiver idle while the sender copies. */
	MAX_WRITE_BYTES = 64 * 1024,
	/* `out` holds the windows of the two halves of our ring, ready to be sent, and then the ring for sending. */
	OUT_RING_OFFSET = SV_CACHE_LINE,
};

/* `in` holds the ring for receiving, and then the table. */
static size_t table_offset(const struct sv_rs_stream *stream)
{
	return sv_round_up((uint64_t)stream->socket.options.receive_bytes, SV_CACHE_LINE);
}

static uint32_t out_ring_bytes(const struct sv_rs_stream *stream)
{
	return (uint32_t)(stream->queues.out.length - OUT_RING_OFFSET);
}

static int post_receives(struct sv_rs_stream *stream, int count)
{
	struct ibv_recv_wr wr = { .wr_id = SV_RS_RECEIVE_ID };
	struct ibv_recv_wr *refused;
	int error = 0;

	for (int i = 0; i < count && !error; i++)
		error = ibv_post_recv(stream->queues.qp, &wr, &refused);
	return -error;
}

static int start_flow(struct sv_rs_stream *stream)
{
	const struct sv_rs_options *options = &stream->socket.options;
	const struct sv_rs_memory *in = &stream->queues.in;
	const uint8_t *table = in->bytes + table_offset(stream);
	struct sv_rs_mapping *mappings = calloc((size_t)options->mapping_slots + 1, sizeof(*mappings));
	struct sv_rs_hello own = {
		.big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__,
		.credits = (uint16_t)options->receive_depth,
		.mapping_slots = (uint32_t)options->mapping_slots,
		.table = { (uintptr_t)table, in->mr->rkey, SV_RS_WINDOWS },
		.first = { (uintptr_t)in->bytes, in->mr->rkey, (uint32_t)options->receive_bytes / SV_RS_WINDOWS },
	};

	sv_rs_flow_init(&stream->flow, &own, table, mappings);
	return mappings ? 0 : -ENOMEM;
}

int sv_rs_channel_open(struct sv_rs_stream *stream)
{
	struct sv_rs_options *options = &stream->socket.options;
	int result = sv_rs_queues_fit(options, stream->id->verbs, SPARE_RECEIVES);

	if (result != 0)
		return result;
	struct sv_rs_queue_sizes sizes = {
		.sends = (uint32_t)options->send_depth + SPARE_SENDS,
		.receives = (uint32_t)options->receive_depth + SPARE_RECEIVES,
		.out_bytes = OUT_RING_OFFSET + (size_t)options->send_bytes,
		.in_bytes = table_offset(stream) + sv_rs_table_bytes((uint32_t)options->mapping_slots),
	};

	stream->socket.has_queues = true;
	result = sv_rs_queues_open(&stream->queues, &stream->socket, stream->id, &sizes);
	if (result == 0)
		result = start_flow(stream);
	return result == 0 ? post_receives(stream, (int)sizes.receives) : result;
}

void sv_rs_channel_close(struct sv_rs_stream *stream)
{
	sv_rs_queues_close(&stream->queues, stream->id);
	free(stream->flow.mappings);
	stream->flow.mappings = NULL;
}

void sv_rs_channel_end(struct sv_rs_stream *stream, int error)
{
	if (stream->state != SV_RS_CONNECTED)
		return;
	stream->state = SV_RS_ENDED;
	stream->socket.error = error;
	rdma_disconnect(stream->id);
	sv_rs_wake(&stream->socket);
}

/* A request's wr_id is the number of ring bytes that it carries. */
static void post(struct sv_rs_stream *stream, struct ibv_send_wr *wr, const uint32_t *message)
{
	wr->opcode = message ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
	wr->imm_data = message ? htonl(*message) : 0;
	if (wr->wr_id > 0)
		stream->writes_pending++;
	else
		stream->notices_pending++;
	if (sv_rs_queues_send(&stream->queues, wr) != 0)
		sv_rs_channel_end(stream, EIO);
}

uint32_t sv_rs_channel_room(const struct sv_rs_stream *stream)
{
	if (stream->state != SV_RS_CONNECTED || stream->writes_pending == (uint32_t)stream->socket.options.send_depth)
		return 0;
	return (uint32_t)sv_min(out_ring_bytes(stream) - stream->out_used, MAX_WRITE_BYTES);
}

void sv_rs_channel_write(struct sv_rs_stream *stream, struct sv_rs_cursor *data, const struct sv_rs_window *to,
			 const uint32_t *message)
{
	const struct sv_rs_memory *out = &stream->queues.out;
	struct ibv_sge sges[2];
	struct ibv_send_wr wr = { .wr_id = to->length, .sg_list = sges, .wr.rdma = { to->addr, to->rkey } };

	for (uint32_t left = to->length; left > 0;) {
		size_t offset = OUT_RING_OFFSET + (size_t)stream->out_head;
		uint32_t piece = (uint32_t)sv_min(left, out->length - offset);

		sv_rs_cursor_gather(data, out->bytes + offset, piece);
		sges[wr.num_sge++] = sv_rs_memory_sge(out, offset, piece);
		stream->out_head = (stream->out_head + piece) % out_ring_bytes(stream);
		left -= piece;
	}
	stream->out_used += to->length;
	post(stream, &wr, message);
}

void sv_rs_channel_control(struct sv_rs_stream *stream, enum sv_rs_control control)
{
	uint32_t message = sv_rs_message(SV_RS_CONTROL, control);

	post(stream, &(struct ibv_send_wr){ 0 }, &message);
}

void sv_rs_channel_probe(struct sv_rs_stream *stream)
{
	if (stream->notices_pending < MAX_NOTICES)
		post(stream, &(struct ibv_send_wr){ 0 }, NULL);
}

static void send_credit(struct sv_rs_stream *stream, const struct sv_rs_credit *credit)
{
	const struct sv_rs_flow *flow = &stream->flow;
	size_t offset = (size_t)credit->half * SV_RS_WINDOW_BYTES;
	struct ibv_sge sge = sv_rs_memory_sge(&stream->queues.out, offset, SV_RS_WINDOW_BYTES);
	struct ibv_send_wr wr = { 0 };

	if (credit->has_window)
		wr = (struct ibv_send_wr){ .sg_list = &sge,
					   .num_sge = 1,
					   .wr.rdma = { credit->slot_addr, flow->peer.table.rkey } };
	post(stream, &wr, &credit->message);
}

void sv_rs_channel_start(struct sv_rs_stream *stream, const struct sv_rs_hello *peer)
{
	struct sv_rs_window half = stream->flow.own.first;

	sv_rs_flow_meet(&stream->flow, peer);
	for (size_t i = 0; i < SV_RS_WINDOWS; i++) {
		sv_rs_window_encode(&half, peer->big_endian, stream->queues.out.bytes + i * SV_RS_WINDOW_BYTES);
		half.addr += half.length;
	}
}

void sv_rs_channel_pay_debts(struct sv_rs_stream *stream)
{
	struct sv_rs_credit credit;

	while (stream->state == SV_RS_CONNECTED && !stream->said_goodbye && stream->notices_pending < MAX_NOTICES &&
	       sv_rs_flow_take_credit(&stream->flow, &credit))
		send_credit(stream, &credit);
	if (stream->buffers_unannounced > 0 && !stream->said_goodbye)
		sv_rs_buffers_announce(stream);
}

static void take_completion(struct sv_rs_stream *stream, const struct ibv_wc *wc)
{
	if (wc->status != IBV_WC_SUCCESS) {
		/* A bare flush is the CM ending the connection, perhaps before its event has reached us. */
		bool orderly = wc->status == IBV_WC_WR_FLUSH_ERR || stream->said_goodbye;

		sv_rs_channel_end(stream, orderly ? 0 : ECONNRESET);
	} else if (wc->wr_id == SV_RS_RECEIVE_ID) {
		if (wc->opcode != IBV_WC_RECV_RDMA_WITH_IMM ||
		    !sv_rs_flow_input(&stream->flow, ntohl(wc->imm_data), wc->byte_len))
			sv_rs_channel_end(stream, EPROTO);
		else if (stream->flow.peer_gone)
			sv_rs_channel_end(stream, 0);
		else if (post_receives(stream, 1) != 0)
			sv_rs_channel_end(stream, EIO);
	} else if (wc->wr_id > 0) {
		stream->writes_pending--;
		stream->out_used -= (uint32_t)wc->wr_id;
	} else {
		stream->notices_pending--;
	}
}

void sv_rs_channel_progress(struct sv_rs_stream *stream)
{
	struct ibv_wc wcs[SV_RS_POLL_BATCH];
	int count = SV_RS_POLL_BATCH;

	while (count == SV_RS_POLL_BATCH && stream->state == SV_RS_CONNECTED) {
		count = ibv_poll_cq(stream->queues.cq, SV_RS_POLL_BATCH, wcs);
		if (count < 0)
			sv_rs_channel_end(stream, EIO);
		for (int i = 0; i < count && stream->state == SV_RS_CONNECTED; i++)
			take_completion(stream, &wcs[i]);
	}
	sv_rs_channel_pay_debts(stream);
}

void sv_rs_channel_peek(const struct sv_rs_stream *stream, struct sv_rs_cursor *data, uint32_t length)
{
	uint32_t ring_bytes = sv_rs_flow_ring_bytes(&stream->flow);
	uint32_t start = (uint32_t)(stream->flow.bytes_read % ring_bytes);
	uint32_t piece = (uint32_t)sv_min(length, ring_bytes - start);

	sv_rs_cursor_scatter(data, stream->queues.in.bytes + start, piece);
	sv_rs_cursor_scatter(data, stream->queues.in.bytes, length - piece);
}
