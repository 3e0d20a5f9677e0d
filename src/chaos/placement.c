/*
 * Stores and responses that wait. These orders are kept, as adapters on PCIe keep them:
 *
 *   - A WRITE is stored before it is acknowledged, and before any later SEND, immediate, READ or atomic of its QP.
 *   - It is also stored before a later WRITE of its QP, unless that is to other bytes, in a relaxed-ordering region.
 *   - The bytes of one packet that share a cache line are stored together.
 */
#include "chaos/internal.h"
#include "core/diagnostics.h"
#include "engine/engine.h"

#include <stdlib.h>

enum {
	/* For each QP: memory, against the size of the WRITEs that are wholly out of order. */
	MOST_STORES = 1024,
	MOST_STORE_BYTES = 4 << 20,
	SMALLEST_PAGE = 4096,
};

/* Which bytes of a WRITE are stored as they come. */
enum placement {
	ALL_AT_ONCE,
	LAST_LINE_FIRST,
	FIRST_LINE_FIRST,
	ALL_LATER,
};

/* No two of a QP's overlap, so they may be placed in any order. */
struct sv_store {
	SLIST_ENTRY(sv_store) link;
	uint8_t *to;
	const uint8_t *from;
	uint32_t length;
	uint8_t payload[];
};

static void end_stores(struct sv_chaos_qp *state, bool place)
{
	if (state->store_count)
		LIST_REMOVE(state, storing_link);
	for (struct sv_store *store = SLIST_FIRST(&state->stores), *next; store; store = next) {
		next = SLIST_NEXT(store, link);
		if (place && sv_copy(store->to, store->from, store->length) && state->chaos->stored)
			state->chaos->stored((uintptr_t)store->to, store->length);
		free(store);
	}
	SLIST_INIT(&state->stores);
	state->store_count = state->store_bytes = 0;
}

void sv_chaos_place_stores(struct sv_chaos_qp *state)
{
	end_stores(state, true);
}

void sv_chaos_discard_stores(struct sv_chaos_qp *state)
{
	end_stores(state, false);
}

void sv_chaos_release_responses(struct sv_chaos_qp *state)
{
	sv_chaos_place_stores(state);
	sv_timer_cancel(&state->qp->shard->timers, &state->responses);
	if (state->qp->resp.ack_due || state->qp->resp.response_count)
		sv_engine_transmit(state->qp);
}

static void responses_due(struct sv_timer *timer, sv_unused sv_time now)
{
	sv_chaos_release_responses(sv_container_of(timer, struct sv_chaos_qp, responses));
}

static void hold_responses(struct sv_chaos_qp *state, sv_time least)
{
	if (!state->responses.armed)
		state->responses_since = sv_chaos_now(state);
	state->responses.fire = responses_due;
	sv_timer_arm(&state->qp->shard->timers, &state->responses,
		     sv_min(sv_chaos_after(state, least), state->responses_since + SV_CHAOS_LONGEST));
}

/* A fault must show now, while the engine can still refuse the request. Adding 0 changes nothing. */
static bool is_writable(uintptr_t address, size_t length)
{
	uint64_t old;

	for (uintptr_t at = address; at < address + length; at = sv_round_up(at + 1, SMALLEST_PAGE))
		if (!sv_copy_fetch_add((uint64_t *)(at & ~(sizeof(old) - 1)), 0, &old))
			return false;
	return true;
}

/* Copies the payload, stores what goes first, and leaves the rest in `store`. */
static bool split(const struct sv_chaos_input *input, uint8_t *to, struct sv_store *store)
{
	const struct sv_pkt *pkt = input->original;
	uint32_t traits = sv_traits[pkt->opcode], length = pkt->length, head = 0, tail = 0;

	if (input->state->placement == FIRST_LINE_FIRST && (traits & SV_STARTS))
		head = (uint32_t)sv_min(length, SV_CACHE_LINE - (uintptr_t)to % SV_CACHE_LINE);
	if (input->state->placement == LAST_LINE_FIRST && (traits & SV_ENDS))
		tail = (uint32_t)sv_min(length, ((uintptr_t)to + length - 1) % SV_CACHE_LINE + 1);
	store->to = to + head;
	store->from = store->payload + head;
	store->length = length - head - tail;
	return (!store->length || is_writable((uintptr_t)store->to, store->length)) &&
	       sv_pkt_scatter(pkt, 0, &(struct iovec){ store->payload, length }, 1) &&
	       sv_copy(to, store->payload, head) && sv_copy(to + length - tail, store->payload + length - tail, tail);
}

/* The engine has accepted a packet of a WRITE, and asks for its payload. */
static bool fetch(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count)
{
	struct sv_chaos_input *input = sv_container_of(pkt, struct sv_chaos_input, pkt);
	struct sv_chaos_qp *state = input->state;
	struct sv_store *store = malloc(sizeof(*store) + pkt->length);

	if (!store || !sv_is_address(to->iov_base) || !split(input, to->iov_base, store)) {
		free(store);
		/* How the engine takes a failure depends on how the payload really came. */
		input->pkt.flags = input->original->flags;
		return sv_pkt_scatter(input->original, offset, to, count);
	}
	if (!store->length) {
		free(store);
	} else {
		if (!state->store_count++)
			LIST_INSERT_HEAD(&state->chaos->storing, state, storing_link);
		state->store_bytes += store->length;
		SLIST_INSERT_HEAD(&state->stores, store, link);
	}
	if (state->store_count)
		hold_responses(state, SV_CHAOS_VISIBLE);
	return true;
}

static bool overlaps_a_store(const struct sv_chaos_qp *state, uintptr_t address, size_t length)
{
	const struct sv_store *store;

	SLIST_FOREACH (store, &state->stores, link)
		if ((uintptr_t)store->to < address + length && address < (uintptr_t)store->to + store->length)
			return true;
	return false;
}

static enum placement begin_write(struct sv_chaos_qp *state, const struct sv_pkt *pkt)
{
	struct sv_located target = sv_key_locate(state->qp->adapter, pkt->rkey, true, pkt->va, pkt->dma_length);
	unsigned behaviours = state->chaos->behaviours;
	bool relaxed = (behaviours & SV_CHAOS_RELAXED) && target.mr && target.mr->object.diagnostics &&
		       target.mr->object.diagnostics->mr.relaxed;

	if (!relaxed || overlaps_a_store(state, target.address, pkt->dma_length))
		sv_chaos_place_stores(state);
	/* Holding it would hold an earlier READ's response too, and so let it pass that. */
	if (!target.address || (state->qp->resp.response_count && !(behaviours & SV_CHAOS_UNFENCED)))
		return ALL_AT_ONCE;
	if (relaxed && !state->store_count && sv_chaos_mostly(state))
		return ALL_LATER;
	if (!(behaviours & SV_CHAOS_BYTE_ORDER))
		return ALL_AT_ONCE;
	return sv_chaos_mostly(state) ? LAST_LINE_FIRST : FIRST_LINE_FIRST;
}

const struct sv_pkt *sv_chaos_input(struct sv_chaos *chaos, struct sv_qp *qp, const struct sv_pkt *pkt,
				    struct sv_chaos_input *room)
{
	uint32_t traits = sv_traits[pkt->opcode];
	struct sv_chaos_qp *state;

	if (!qp || !(traits & SV_IS_REQUEST) || (traits & SV_HAS_DETH) || !sv_qp_receives(qp) ||
	    (sv_qp_is_reliable(qp) && pkt->psn != qp->resp.psn) || !(state = sv_chaos_qp_of(chaos, qp)))
		return pkt;
	if (!(traits & SV_IS_WRITE) || (traits & SV_HAS_IMM)) {
		sv_chaos_place_stores(state);
		/* The engine reads a READ's data as it sends it, so whatever follows at once is executed first. */
		if ((traits & SV_IS_READ) && (chaos->behaviours & SV_CHAOS_UNFENCED))
			hold_responses(state, SV_CHAOS_BRIEF);
		else if (!qp->resp.response_count)
			sv_timer_cancel(&qp->shard->timers, &state->responses);
		return pkt;
	}
	if (state->store_count >= MOST_STORES || state->store_bytes >= MOST_STORE_BYTES)
		sv_chaos_place_stores(state);
	if (traits & SV_STARTS)
		state->placement = (uint8_t)begin_write(state, pkt);
	if (state->placement == ALL_AT_ONCE) {
		if (state->store_count)
			hold_responses(state, SV_CHAOS_VISIBLE);
		return pkt;
	}
	*room = (struct sv_chaos_input){ *pkt, pkt, state };
	room->pkt.flags |= SV_PKT_BY_REF;
	room->pkt.fetch = fetch;
	return &room->pkt;
}
