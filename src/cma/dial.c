/*
 * Sends a request to whoever has its port, and tries again for a moment if nobody has. Many programs tell a client to
 * go ahead just before they listen. That works on hardware, where the client needs milliseconds to get ready.
 */
#include "cma/cma.h"

#include "os/system.h"

#include <endian.h>

/* For a port of this host: a server that is about to listen, against the delay of a rejection. */
#define LOCAL_PATIENCE (20 * SV_MS)
/* For a port that we are connected to, and that its server is likely to open again, as perftest does. */
#define REOPENING_PATIENCE SV_SEC
#define FIRST_PAUSE SV_MS

static unsigned holder_for(const struct sv_cma_id *id)
{
	return sv_cma_port_holder(id->cma, id->endpoint.id.ps, id->destination.ip, id->destination.port);
}

static void find_peer(struct sv_cma_id *id)
{
	struct sv_path path = { .slid = be16toh(id->path.slid),
				.dlid = be16toh(id->path.dlid),
				.ifindex = id->destination.scope ?: id->device->gids[id->gid_index].ifindex,
				.hop_limit = SV_CMA_HOP_LIMIT,
				.traffic_class = id->path.traffic_class,
				.global = true };

	/* Even on an InfiniBand port the MADs have the IP addresses, which is what a capture should show. */
	memcpy(path.sgid, id->source.ip, sizeof(path.sgid));
	memcpy(path.dgid, id->destination.ip, sizeof(path.dgid));
	id->peer = (struct sv_cm_peer){ 0 };
	if (id->peer_is_here && !(sv_cma_has_wire(id->cma) && id->cma->node->settings.wire_only)) {
		unsigned slot = holder_for(id);

		/* If nobody has the port, our own CM says so, in the usual way. */
		id->peer = sv_cma_local_peer(id->cma, slot ? slot : id->cma->node->fabric.slot);
	}
	id->peer.path = path;
}

bool sv_cma_dial(struct sv_cma_id *id, struct sv_mad *request)
{
	sv_time now = sv_now();

	find_peer(id);

	struct sv_cm_conn *conn = sv_cm_connect(&id->cma->cm, &id->peer, request, id, now);

	if (!conn)
		return false;
	if (id->conn)
		sv_cm_release(id->conn, now);
	else
		id->dialled_at = now;
	id->conn = conn;
	return true;
}

static sv_time patience_of(const struct sv_cma_id *id)
{
	const struct sv_cma_id *other;

	LIST_FOREACH (other, &id->cma->ids, in_service) {
		if (other->conn && other->conn->state == SV_CM_ESTABLISHED &&
		    other->destination.port == id->destination.port &&
		    sv_gid_equal(other->destination.ip, id->destination.ip))
			return REOPENING_PATIENCE;
	}
	return id->peer_is_here ? LOCAL_PATIENCE : 0;
}

/* Each pause is as long as all those before it. */
static void pause_before_redial(struct sv_cma_id *id, sv_time now)
{
	sv_time when = now + sv_max(now - id->dialled_at, FIRST_PAUSE);

	sv_timer_arm(&id->cma->cm.timers, &id->grace, sv_max(now + 1, sv_min(when, id->redial_until)));
}

static void redial(struct sv_timer *timer, sv_time now)
{
	struct sv_cma_id *id = sv_container_of(timer, struct sv_cma_id, grace);
	struct sv_mad request;

	if (id->peer.slot && now < id->redial_until && !holder_for(id))
		pause_before_redial(id, now);
	else if (!sv_mad_decode(id->conn->last_sent, SV_MAD_BYTES, &request) || !sv_cma_dial(id, &request))
		sv_cma_event_post(id, sv_cma_event_new(id, RDMA_CM_EVENT_CONNECT_ERROR, -ENOMEM));
}

bool sv_cma_will_redial(struct sv_cma_id *id, const struct sv_mad *answer)
{
	unsigned no_listener = answer->kind == SV_MAD_REJ ? SV_REJECT_INVALID_SERVICE_ID : SV_SIDR_UNSUPPORTED;
	sv_time now = sv_now();

	if (!sv_cm_awaits_peer(id->conn) || id->conn->passive || answer->reason != no_listener)
		return false;
	if (!id->redial_until)
		id->redial_until = id->dialled_at + patience_of(id);
	if (now >= id->redial_until)
		return false;
	id->grace.fire = redial;
	pause_before_redial(id, now);
	return true;
}
