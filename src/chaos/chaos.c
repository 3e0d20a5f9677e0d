/* The operations that --chaos puts in the adapter's way, and the life of a QP's state. */
#include "chaos/internal.h"
#include "core/diagnostics.h"
#include "engine/engine.h"

#include <stdlib.h>

static struct sv_chaos *chaos_of(const struct sv_adapter *adapter)
{
	return sv_container_of(adapter->ops, struct sv_chaos, ops);
}

static struct sv_chaos_qp *find(const struct sv_qp *qp)
{
	return qp->object.diagnostics ? qp->object.diagnostics->qp.chaos : NULL;
}

struct sv_chaos_qp *sv_chaos_qp_of(struct sv_chaos *chaos, struct sv_qp *qp)
{
	struct sv_chaos_qp *state = find(qp);

	/* Other processes go on with an XRC target's messages, and would not wait for this one's stores. */
	if (state || qp->ibv.qp_type == IBV_QPT_XRC_RECV || !sv_diagnostics_of(&qp->object) ||
	    !(state = calloc(1, sizeof(*state))))
		return state;
	state->chaos = chaos;
	state->qp = qp;
	/* The rest of its number depends on which process started first. */
	state->random.state = sv_mix(chaos->seed) ^ sv_mix(sv_index_of(qp->ibv.qp_num));
	state->released = qp->sq.next;
	LIST_INSERT_HEAD(&chaos->qps, state, link);
	return qp->object.diagnostics->qp.chaos = state;
}

/* A packet is held by saying that the link is full. The engine then keeps it, and all that follows it. */
static int send_packet(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt)
{
	struct sv_chaos *chaos = chaos_of(qp->adapter);
	struct sv_chaos_qp *state = sv_chaos_qp_of(chaos, qp);

	if (state &&
	    (sv_traits[pkt->opcode] & SV_IS_REQUEST ? sv_chaos_holds_request(state, pkt) : state->responses.armed))
		return SV_SEND_FULL;
	return chaos->host->send(qp, route, pkt);
}

/* Once a key is withdrawn or a QP has stopped, the memory is the program's again. */
static void revoke_access(struct sv_adapter *adapter, uint32_t key_index, const struct sv_qp *qp, bool may_unlock)
{
	struct sv_chaos *chaos = chaos_of(adapter);

	chaos->host->revoke(adapter, key_index, qp, may_unlock);
	if (qp && find(qp))
		sv_chaos_place_stores(find(qp));
	while (!qp && !LIST_EMPTY(&chaos->storing))
		sv_chaos_place_stores(LIST_FIRST(&chaos->storing));
}

static void cover(struct sv_mr *mr, const struct sv_region *region)
{
	if (region && sv_diagnostics_of(&mr->object))
		mr->object.diagnostics->mr.relaxed = region->relaxed;
	chaos_of(sv_adapter_of(mr->ibv.context))->host->cover(mr, region);
}

static bool defers_flush(struct sv_qp *qp)
{
	struct sv_chaos_qp *state = sv_chaos_qp_of(chaos_of(qp->adapter), qp);

	return state && sv_chaos_defers_flush(state);
}

void sv_chaos_start(struct sv_chaos *chaos, struct sv_adapter *adapter)
{
	chaos->host = adapter->ops;
	chaos->ops = *adapter->ops;
	chaos->ops.send = send_packet;
	chaos->ops.revoke = revoke_access;
	chaos->ops.cover = cover;
	chaos->ops.defers_flush = defers_flush;
	adapter->ops = &chaos->ops;
}

static void destroy(struct sv_chaos_qp *state)
{
	sv_chaos_discard_stores(state);
	sv_chaos_cancel_delays(state);
	sv_timer_cancel(&state->qp->shard->timers, &state->responses);
	state->chaos->senders -= state->has_sent;
	state->qp->object.diagnostics->qp.chaos = NULL;
	LIST_REMOVE(state, link);
	free(state);
}

void sv_chaos_stop(struct sv_chaos *chaos, struct sv_adapter *adapter)
{
	for (struct sv_chaos_qp *state = LIST_FIRST(&chaos->qps), *next; state; state = next) {
		next = LIST_NEXT(state, link);
		destroy(state);
	}
	if (adapter->ops == &chaos->ops)
		adapter->ops = chaos->host;
}

void sv_chaos_release(struct sv_qp *qp)
{
	struct sv_chaos_qp *state = find(qp);

	if (!state)
		return;
	sv_chaos_release_responses(state);
	if (sv_qp_receives(qp))
		sv_chaos_release_requests(state);
}

void sv_chaos_release_all(struct sv_chaos *chaos)
{
	struct sv_chaos_qp *state;

	LIST_FOREACH (state, &chaos->qps, link)
		sv_chaos_release(state->qp);
}

void sv_chaos_forget(struct sv_qp *qp)
{
	struct sv_chaos_qp *state = find(qp);

	if (!state)
		return;
	sv_chaos_place_stores(state);
	destroy(state);
}
