/* What the owner of a rule does with a frame that the rule took. */
#include "raw/raw.h"

#include "engine/engine.h"
#include "queue/recv.h"

#include <endian.h>

enum {
	FRAMES_PER_TURN = 64 /* from an interface, before the lock is offered to others */
};

/* The ids may lie in a peer's ring, unaligned. */
struct frame {
	const uint8_t *bytes;
	uint32_t length;
	struct sv_headers headers;
	const uint8_t *ids;
	uint32_t id_count;
};

static struct sv_flow *flow_at(const struct sv_raw *raw, const struct frame *frame, uint32_t at)
{
	uint32_t id;

	memcpy(&id, frame->ids + at * sizeof(id), sizeof(id));
	return sv_flow_find(raw, id);
}

/* The QP whose receive the frame takes, or NULL. `flow` may be NULL. */
static struct sv_qp *queue_for(const struct sv_flow *flow, const struct frame *frame)
{
	if (!flow || flow->rule.drop || flow->rule.egress || flow->qp->device->down)
		return NULL;
	const struct sv_raw_qp *rss = flow->qp->raw;

	if (!rss->table)
		return flow->qp;
	return rss->table
		->queues[sv_rss_hash(rss->hash_key, rss->hash_fields, &frame->headers.key) & (rss->table->size - 1)];
}

static int place(struct sv_qp *qp, uint32_t offset, const uint8_t *bytes, uint32_t length)
{
	struct sv_pieces pieces;
	uint32_t skip;
	int error = sv_recv_place(qp, offset, length, &skip, &pieces);

	if (error || sv_copy_scatter(pieces.piece, pieces.count, bytes))
		return error;
	return sv_sges_refuse_fault(qp->adapter, qp->resp.recv.sge, qp->resp.recv.sge_count);
}

static void store(struct sv_qp *qp, const struct frame *frame, uint32_t tag)
{
	const struct sv_flow_key *key = &frame->headers.key;
	uint32_t stripped = qp->raw->strips_vlan && (key->layers & SV_LAYER_VLAN) ? SV_VLAN_BYTES : 0;
	struct sv_arrival arrival = { .opcode = IBV_WC_RECV, .length = frame->length - stripped };

	if (!sv_qp_receives(qp) || !sv_recv_begin(qp, qp->srq)) {
		sv_count(qp->counters, sv_qp_receives(qp) ? SV_COUNT_DROP_NO_BUFFER : SV_COUNT_DROP_NO_QP, 1);
		return;
	}
	if (place(qp, 0, frame->bytes, stripped ? SV_VLAN_OFFSET : frame->length) ||
	    (stripped &&
	     place(qp, SV_VLAN_OFFSET, frame->bytes + SV_VLAN_OFFSET + stripped, arrival.length - SV_VLAN_OFFSET))) {
		sv_qp_fail_recv(qp, sv_reasons[sv_thread_why()->reason].status);
		return;
	}
	sv_count(qp->counters, SV_COUNT_RX_PACKETS, 1);
	sv_count(qp->counters, SV_COUNT_RX_BYTES, frame->length);
	arrival.wc_flags = sv_checksums_are_ok(frame->bytes, &frame->headers) ? IBV_WC_IP_CSUM_OK : 0;
	sv_recv_complete_frame(qp, &arrival, stripped ? be16toh(key->vlan_tag) : 0, tag);
}

/* A QP gets one copy, however many of its rules take the frame, and the tag of the first. */
static void take(struct sv_raw *raw, const struct frame *frame)
{
	raw->frames_taken++;
	for (uint32_t i = 0; i < frame->id_count; i++) {
		const struct sv_flow *flow = flow_at(raw, frame, i);
		struct sv_qp *qp = queue_for(flow, frame);

		if (flow && flow->listed)
			atomic_fetch_add_explicit(&flow->listed->frames, 1, memory_order_relaxed);
		if (flow && flow->counters)
			sv_flow_counters_add(flow->counters, frame->length);
		if (!qp || flow->qp->raw->last_frame == raw->frames_taken)
			continue;
		flow->qp->raw->last_frame = raw->frames_taken;
		sv_node_note_traffic(raw->datapath->node);
		store(qp, frame, flow->tag);
	}
}

bool sv_raw_input(struct sv_service *service, const struct sv_pkt *pkt, sv_unused unsigned slot, bool may_wait)
{
	struct sv_raw *raw = sv_container_of(service, struct sv_raw, service);
	uint64_t id_bytes = (uint64_t)pkt->imm * sizeof(uint32_t);

	if (!pkt->data || pkt->length < id_bytes + SV_ETHERNET_HEADER || pkt->length - id_bytes > SV_MAX_FRAME) {
		sv_count(raw->datapath->node->devices[0].counters, SV_COUNT_DROP_MALFORMED, 1);
		return true;
	}
	if (!raw->flow_count)
		return true;
	struct frame frame = { .bytes = raw->frame,
			       .length = (uint32_t)(pkt->length - id_bytes),
			       .ids = pkt->data,
			       .id_count = pkt->imm };

	/* The parser reads some bytes twice, and the peer could change them in between. */
	memcpy(raw->frame, pkt->data + id_bytes, frame.length);
	sv_headers_parse(frame.bytes, frame.length, &frame.headers);
	for (uint32_t i = 0; i < frame.id_count; i++) {
		struct sv_qp *qp = queue_for(flow_at(raw, &frame, i), &frame);

		if (qp && sv_engine_delays(qp, pkt, may_wait))
			return false;
	}
	take(raw, &frame);
	return true;
}

/* Every process reads the interface for itself, and takes what the fabric's rules give to its own. */
static void take_from_interface(struct sv_raw *raw, const struct sv_interface *interface, struct frame *frame)
{
	struct sv_flow_query query = { .key = &frame->headers.key, .device = interface->device->index };
	struct sv_rules *rules = &raw->rules;

	sv_headers_parse(frame->bytes, frame->length, &frame->headers);
	sv_rules_refresh(rules);
	if (!rules->count)
		return;
	frame->id_count = sv_rules_ids_of(rules, sv_flow_steer(rules->sorted, rules->count, &query, rules->taken),
					  raw->datapath->node->fabric.slot);
	frame->ids = (const uint8_t *)rules->ids;
	take(raw, frame);
}

void sv_raw_interface_ready(struct sv_watch *watch)
{
	const struct sv_interface *interface = sv_container_of(watch, struct sv_interface, watch);
	struct sv_raw *raw = sv_raw_of(interface->device->adapter);
	uint8_t *bytes;
	int length;

	for (unsigned i = 0;
	     i < FRAMES_PER_TURN && (length = sv_interface_receive(interface, raw->frame, SV_MAX_FRAME, &bytes)) >= 0;
	     i++)
		if (length)
			take_from_interface(raw, interface,
					    &(struct frame){ .bytes = bytes, .length = (uint32_t)length });
}
