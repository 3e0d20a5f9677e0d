/* Sending a frame: to each process that has a rule for it, and out of the interface. */
#include "raw/raw.h"

#include "link/shm/peer.h"
#include "os/system.h"

/* How much sending time a paced QP may make up for after a late timer, against how bursty it then is. */
#define PACING_SLACK SV_MS

_Static_assert(SV_MAX_FLOWS * sizeof(uint32_t) + SV_MAX_FRAME <= SV_SHM_MAX_PAYLOAD, "a frame and its rules fit");

/* The rules that take a frame are the first `count` of rules->taken. */
struct verdict {
	size_t count;
	bool leaves; /* no egress rule dropped it */
};

static int gather(struct sv_qp *qp, const struct sv_wqe *wqe, uint8_t *frame)
{
	struct sv_pieces pieces;
	int error;

	if (wqe->length < SV_ETHERNET_HEADER || wqe->length > SV_MAX_FRAME)
		return sv_refuse(sv_thread_why(), SV_LOCAL_LENGTH, "the frame has %u bytes; it is from %d to %d",
				 wqe->length, SV_ETHERNET_HEADER, SV_MAX_FRAME);
	if (wqe->flags & IBV_SEND_INLINE) {
		memcpy(frame, wqe->sge, wqe->length);
		return 0;
	}
	if ((error = sv_sges_resolve(qp->adapter, qp->pd, wqe->sge, 0, wqe->length, 0, &pieces)))
		return error;
	return sv_copy_gather(frame, pieces.piece, pieces.count)
		       ? 0
		       : sv_sges_refuse_fault(qp->adapter, wqe->sge, wqe->sge_count);
}

static struct verdict steer(struct sv_rules *rules, const struct sv_qp *qp, const struct sv_flow_key *key)
{
	struct sv_flow_query query = { .key = key, .device = qp->device->index, .egress = true };
	struct verdict verdict = { .leaves = true };

	if (!rules->count)
		return verdict;
	verdict.count = sv_flow_steer(rules->sorted, rules->count, &query, rules->taken);
	for (size_t i = 0; i < verdict.count; i++)
		verdict.leaves &= !rules->taken[i]->drop;
	query = (struct sv_flow_query){ .key = key, .sender = qp->ibv.qp_num };
	for (; verdict.leaves && query.device < rules->datapath->node->settings.devices; query.device++)
		verdict.count += sv_flow_steer(rules->sorted, rules->count, &query, rules->taken + verdict.count);
	return verdict;
}

/* The packet for one process. It is good until the next call. */
static struct sv_pkt packet_for(struct sv_raw *raw, const struct sv_qp *qp, size_t count, unsigned slot,
				struct iovec pieces[2])
{
	uint32_t ids = sv_rules_ids_of(&raw->rules, count, slot);

	pieces[0] = (struct iovec){ raw->rules.ids, ids * sizeof(uint32_t) };
	return (struct sv_pkt){ .opcode = SV_NOTE_FRAME,
				.dest_qp = slot << 16,
				.src_qp = qp->ibv.qp_num,
				.imm = ids,
				.length = (uint32_t)(pieces[0].iov_len + pieces[1].iov_len),
				.pieces = pieces,
				.piece_count = 2 };
}

/* To all or to none, since a frame that is sent again must not arrive twice. False if it must be. */
static bool copy_to_owners(struct sv_raw *raw, const struct sv_qp *qp, size_t count, uint32_t length)
{
	struct iovec pieces[2] = { [1] = { raw->frame, length } };
	struct sv_slot_set seen = { 0 };
	struct sv_peer *peers[SV_SLOTS];
	unsigned owners = 0;
	struct sv_pkt pkt;

	for (size_t i = 0; i < count; i++) {
		unsigned slot = raw->rules.taken[i]->slot;
		struct sv_peer *peer;

		if (sv_slot_set_has(&seen, slot))
			continue;
		seen.bits[slot / 64] |= UINT64_C(1) << slot % 64;
		if (!(peer = sv_shm_peer(&raw->datapath->io->shm, sv_endpoint(slot, 0)))) {
			raw->rules.current = false; /* it has died, so the frame may be another rule's */
			return false;
		}
		pkt = packet_for(raw, qp, count, slot, pieces);
		if (sv_shm_has_room(peer, &pkt))
			peers[owners++] = peer;
		else if (!sv_shm_is_stuck(peer))
			return false;
	}
	for (unsigned i = 0; i < owners; i++) {
		pkt = packet_for(raw, qp, count, peers[i]->slot, pieces);
		sv_shm_send(peers[i], &pkt, NULL, SV_ANY_DEVICE);
	}
	return true;
}

static sv_time time_for(const struct sv_qp *qp, uint32_t bytes)
{
	return (sv_time)bytes * 8 * SV_MS / qp->attr.rate_limit;
}

/* A token bucket, kept as the time at which it is empty. */
static bool must_wait(struct sv_qp *qp)
{
	struct sv_raw_qp *raw_qp = qp->raw;
	sv_time now = sv_now(), credit = sv_max(time_for(qp, raw_qp->burst_bytes), PACING_SLACK);

	if (raw_qp->send_at + credit < now)
		raw_qp->send_at = now - credit;
	if (raw_qp->send_at <= now)
		return false;
	sv_timer_arm(&qp->shard->timers, &raw_qp->pacing, raw_qp->send_at);
	return true;
}

int sv_raw_send(struct sv_qp *qp, const struct sv_wqe *wqe)
{
	struct sv_raw *raw = sv_raw_of(qp->adapter);
	const struct sv_interface *interface = &raw->interfaces[qp->device->index];
	struct sv_headers headers;
	struct verdict verdict;
	int error;

	if (qp->attr.rate_limit && must_wait(qp))
		return EINPROGRESS;
	if ((error = gather(qp, wqe, raw->frame)))
		return error;
	if (qp->device->down) {
		sv_count(qp->counters, SV_COUNT_DROP_NO_ROUTE, 1);
		return 0;
	}
	sv_headers_parse(raw->frame, wqe->length, &headers);
	if (wqe->fills_checksums)
		sv_checksums_fill(raw->frame, &headers);
	sv_rules_refresh(&raw->rules);
	verdict = steer(&raw->rules, qp, &headers.key);
	if (!copy_to_owners(raw, qp, verdict.count, wqe->length))
		return EAGAIN;
	if (verdict.leaves && interface->watch.fd >= 0 &&
	    memcmp(raw->frame, interface->mac, sizeof(interface->mac)) != 0)
		sv_interface_send(interface, raw->frame, wqe->length);
	if (qp->attr.rate_limit)
		qp->raw->send_at += time_for(qp, wqe->length);
	sv_count(qp->counters, SV_COUNT_TX_PACKETS, 1);
	sv_count(qp->counters, SV_COUNT_TX_BYTES, wqe->length);
	sv_node_note_traffic(raw->datapath->node);
	return 0;
}
