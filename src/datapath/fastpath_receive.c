/* Executes a request, and takes an ACK, straight from a peer's ring. */
#include "datapath/fastpath.h"

#include "datapath/routing.h"
#include "engine/fastpath.h"
#include "link/shm/batch.h"
#include "link/shm/by_ref.h"
#include "link/shm/frame_write.h"
#include "xrc/xrc.h"

static sv_always_inline struct sv_qp *find_qp(const struct sv_peer *peer, uint32_t qp_num)
{
	return sv_shard_find_qp(&sv_io_of_shm(peer->shm)->shard, qp_num);
}

static sv_always_inline void take_ack(struct sv_peer *peer, uint64_t field)
{
	struct sv_pkt ack;
	struct sv_qp *qp;

	sv_frame_read_ack(field, &ack);
	qp = find_qp(peer, ack.dest_qp);
	if (sv_unlikely(!qp || !sv_fastpath_acknowledge(qp, &ack)))
		sv_peer_deliver_ack(peer, field);
}

/* With `alone`, it answers one request, to which the program may reply. */
static sv_always_inline void acknowledge(struct sv_qp *qp, uint8_t transport, bool alone)
{
	struct sv_io *io = sv_io_of(qp->shard);
	struct sv_peer *peer = io->shm.by_endpoint[qp->req.peer];
	struct sv_pkt ack;

	sv_ack_begin(&ack, qp, transport);
	if (sv_unlikely(!peer || !sv_peer_keep_ack(peer, &ack))) {
		sv_fastpath_owe_ack(qp);
		return;
	}
	sv_count(qp->counters, SV_COUNT_TX_PACKETS, 1);
	if (sv_unlikely(!sv_peer_can_wait(peer)))
		io->shm.acks_to_weigh = true;
	/* Taking the line that a reply would go in overlaps with the program's work. See link/shm/pacing.h. */
	if (alone) {
		sv_prefetch_for_writing(sv_peer_next_frame(peer));
		atomic_store_explicit(&io->reply_line, sv_peer_next_frame(peer), memory_order_relaxed);
	}
}

static sv_noinline sv_flatten void acknowledge_run(struct sv_io *io)
{
	acknowledge(io->unacknowledged, SV_RC, false);
	io->unacknowledged = NULL;
}

/* A run's ACK is sent before the roles see any other request. */
static sv_always_inline void end_run(const struct sv_peer *peer)
{
	if (sv_io_of_shm(peer->shm)->unacknowledged)
		acknowledge_run(sv_io_of_shm(peer->shm));
}

static sv_always_inline struct sv_qp *find_in_batch(const struct sv_peer *peer, uint32_t qp_num)
{
	struct sv_qp *run = sv_io_of_shm(peer->shm)->unacknowledged;

	if (sv_likely(run && run->ibv.qp_num == qp_num))
		return run;
	end_run(peer);
	return find_qp(peer, qp_num);
}

/* Returns how many cells the frame took, or 0 if it was left alone. `may_run` is for RC in a batch. */
static sv_always_inline uint32_t take_request(struct sv_peer *peer, const struct sv_frame *frame, uint8_t opcode,
					      unsigned flags, bool may_run)
{
	uint8_t transport = opcode & SV_TRANSPORT_MASK;
	struct sv_io *io = sv_io_of_shm(peer->shm);
	struct sv_target *target = NULL;
	struct sv_pkt pkt = { 0 };
	struct sv_path no_path;
	struct sv_qp *qp;
	uint32_t cells;

	if (!sv_fastpath_suits(opcode, flags) || !(cells = sv_peer_decode(peer, frame, opcode, flags, &pkt, &no_path)))
		return 0;
	if (transport == SV_XRC)
		qp = !io->shard.index && (target = sv_target_find(&io->datapath->xrc, pkt.dest_qp))
			     ? sv_target_responder(target)
			     : NULL;
	else
		qp = may_run ? find_in_batch(peer, pkt.dest_qp) : find_qp(peer, pkt.dest_qp);
	if (sv_unlikely(!qp || !sv_is_addressed(qp, sv_frame_device(frame)) || !sv_fastpath_execute(qp, &pkt)))
		return 0;
	if (target)
		sv_target_advance(target);
	if (may_run)
		io->unacknowledged = qp;
	else
		acknowledge(qp, transport, true);
	sv_node_note_traffic(sv_node_of(qp->adapter));
	return cells;
}

/* Large SENDs that have queued up share one system call. Returns how many cells they took. */
static sv_noinline uint32_t take_by_ref_list(struct sv_peer *peer)
{
	struct iovec buffers[SV_HAZARD_PARTS];
	struct sv_by_ref_list list;
	struct sv_qp *qp;
	unsigned count;

	sv_by_ref_list_peek(peer, &list);
	if (list.count < 2 || !(qp = find_qp(peer, list.packets->dest_qp)) || !sv_is_addressed(qp, list.device))
		return 0;
	count = sv_fastpath_preview(qp, list.packets, list.count, buffers);
	if (count < 2 || !(count = sv_by_ref_list_fetch(peer, &list, buffers, count)))
		return 0;
	sv_fastpath_fetched(qp, list.packets, count);
	acknowledge(qp, SV_RC, false);
	sv_node_note_traffic(sv_node_of(qp->adapter));
	return count;
}

static sv_always_inline uint32_t take_frame(struct sv_peer *peer, const struct sv_frame *frame, uint8_t opcode,
					    unsigned flags, bool may_run)
{
	uint32_t cells;

	if (frame->ack)
		take_ack(peer, frame->ack);
	if (sv_likely(cells = take_request(peer, frame, opcode, flags, may_run)))
		return cells;
	end_run(peer);
	return (flags & SV_PKT_BY_REF) && (cells = take_by_ref_list(peer)) ? cells : sv_peer_deliver(peer);
}

/* It reads the header afresh, so that the caller's copy can stay in registers. */
static sv_noinline sv_flatten uint32_t take_afresh(struct sv_peer *peer)
{
	struct sv_frame frame;

	end_run(peer);
	sv_peer_peek(peer, &frame);
	return take_frame(peer, &frame, sv_frame_opcode(&frame), sv_frame_flags(&frame), false);
}

/* The commonest requests get the same body with constants. */
static sv_always_inline bool is_plain(const struct sv_frame *frame, uint8_t opcode)
{
	return sv_frame_opcode(frame) == opcode && (sv_frame_flags(frame) & ~SV_PKT_SOLICITED) == SV_PKT_ACK_REQUEST;
}

/* UCX solicits with each SEND. */
static sv_always_inline unsigned plain_flags(const struct sv_frame *frame)
{
	return SV_PKT_ACK_REQUEST | (sv_frame_flags(frame) & SV_PKT_SOLICITED);
}

static sv_always_inline uint32_t take_rc_send(struct sv_peer *peer, const struct sv_frame *frame)
{
	return take_frame(peer, frame, SV_RC | SV_SEND_ONLY, plain_flags(frame), false);
}

static sv_always_inline uint32_t take_xrc_send(struct sv_peer *peer, const struct sv_frame *frame)
{
	return take_frame(peer, frame, SV_XRC | SV_SEND_ONLY, plain_flags(frame), false);
}

static sv_always_inline uint32_t take_other(struct sv_peer *peer, const struct sv_frame *frame)
{
	if (sv_frame_opcode(frame) == SV_FRAME_ACK && frame->ack) {
		take_ack(peer, frame->ack);
		return 1;
	}
	if (frame->ack || sv_fastpath_suits(sv_frame_opcode(frame), sv_frame_flags(frame) & ~SV_PKT_BY_REF))
		return take_afresh(peer);
	end_run(peer);
	return sv_peer_deliver(peer);
}

static sv_always_inline uint32_t take_in_batch(struct sv_peer *peer, const struct sv_frame *frame)
{
	if (sv_likely(is_plain(frame, SV_RC | SV_SEND_ONLY)))
		return take_frame(peer, frame, SV_RC | SV_SEND_ONLY, plain_flags(frame), true);
	if (is_plain(frame, SV_RC | SV_WRITE_ONLY)) {
		peer->shm->writes++;
		return take_frame(peer, frame, SV_RC | SV_WRITE_ONLY, plain_flags(frame), true);
	}
	return is_plain(frame, SV_XRC | SV_SEND_ONLY) ? take_xrc_send(peer, frame) : take_other(peer, frame);
}

sv_noinline sv_flatten unsigned sv_fastpath_receive(struct sv_peer *peer)
{
	unsigned frames = sv_peer_read_batch(peer, take_in_batch);

	end_run(peer);
	return frames;
}

static sv_noinline sv_flatten unsigned receive_other(struct sv_peer *peer)
{
	struct sv_frame frame;

	return sv_peer_peek_lone(peer, &frame) ? sv_peer_read_lone(peer, &frame, take_other)
					       : sv_fastpath_receive(peer);
}

static sv_always_inline unsigned receive_plain(struct sv_peer *peer, uint8_t opcode, sv_frame_taker *take)
{
	struct sv_frame frame;

	if (sv_likely(sv_peer_peek_lone(peer, &frame) && is_plain(&frame, opcode)))
		return sv_peer_read_lone(peer, &frame, take);
	return receive_other(peer);
}

static sv_noinline sv_flatten unsigned receive_rc_send(struct sv_peer *peer)
{
	return receive_plain(peer, SV_RC | SV_SEND_ONLY, take_rc_send);
}

static sv_noinline sv_flatten unsigned receive_xrc_send(struct sv_peer *peer)
{
	return receive_plain(peer, SV_XRC | SV_SEND_ONLY, take_xrc_send);
}

/* The opcode here only picks the routine, which reads it again. */
unsigned sv_fastpath_receive_lone(struct sv_peer *peer)
{
	uint8_t opcode = sv_peer_glance(peer);

	if (sv_likely(opcode == (SV_RC | SV_SEND_ONLY)))
		return receive_rc_send(peer);
	return opcode == (SV_XRC | SV_SEND_ONLY) ? receive_xrc_send(peer) : receive_other(peer);
}
