/*
 * Stands in for the kernel that would end a dead process's connections to other hosts. A process that exits sends its
 * own DREQs. One that is killed cannot, so its peers probe it now and then: either another process on its host denies
 * the connection, or the host says that the port is closed. Silence ends nothing, since the process may be stopped.
 */
#include "cma/cma.h"

#include "link/roce/udp_probe.h"
#include "os/system.h"

#include <unistd.h>

/* How soon a dead peer is noticed, against probes, and against doubting one that is only slow. */
#define BETWEEN_ROUNDS (2 * SV_SEC)
#define TIME_TO_ANSWER (200 * SV_MS)
/* Bounds the work of one round. With more connections than this, each is probed less often. */
#define IDS_PER_ROUND 4096

static bool is_on_host(const struct sv_cm_conn *conn, const struct sv_cma_probe *probe)
{
	return sv_gid_equal(conn->peer.path.dgid, probe->host);
}

static bool is_with_process(const struct sv_cm_conn *conn, const struct sv_cma_probe *probe)
{
	return is_on_host(conn, probe) && sv_cm_slot_of_id(conn->remote_id) == sv_cm_slot_of_id(probe->remote_id);
}

static void probe_once_per_process(struct sv_cma *cma, const struct sv_cm_conn *conn)
{
	uint8_t bytes[SV_MAD_BYTES];

	for (unsigned i = 0; i < cma->liveness.probe_count; i++) {
		if (is_with_process(conn, &cma->liveness.probes[i]))
			return;
	}
	sv_cm_write_probe(conn, bytes);

	struct sv_pkt pkt = sv_cma_packet(cma, bytes);
	struct sv_cma_probe *probe = &cma->liveness.probes[cma->liveness.probe_count];

	memcpy(probe->host, conn->peer.path.dgid, sizeof(probe->host));
	probe->local_id = conn->local_id;
	probe->remote_id = conn->remote_id;
	probe->fd = sv_udp_probe(&pkt, &conn->peer.path);
	cma->liveness.probe_count += probe->fd >= 0;
}

static void send_probes(struct sv_cma *cma)
{
	for (uint64_t left = sv_min(cma->liveness.id_count, IDS_PER_ROUND);
	     left && cma->liveness.probe_count < SV_CMA_PEERS_PER_ROUND; left--) {
		struct sv_cma_id *id = TAILQ_FIRST(&cma->liveness.ids);

		TAILQ_REMOVE(&cma->liveness.ids, id, in_watch);
		TAILQ_INSERT_TAIL(&cma->liveness.ids, id, in_watch);
		if (id->conn->state == SV_CM_ESTABLISHED && !id->device->down)
			probe_once_per_process(cma, id->conn);
	}
}

static void close_probes(struct sv_cma *cma)
{
	while (cma->liveness.probe_count)
		close(cma->liveness.probes[--cma->liveness.probe_count].fd);
}

static void judge(struct sv_cma *cma, const struct sv_cma_probe *probe, sv_time now)
{
	bool host_is_empty = sv_udp_probe_was_refused(probe->fd);

	if (!host_is_empty && sv_cm_is_established(&cma->cm, probe->local_id))
		return;
	/* Ending a connection takes only its own id off the list. */
	for (struct sv_cma_id *id = TAILQ_FIRST(&cma->liveness.ids), *next; id; id = next) {
		next = TAILQ_NEXT(id, in_watch);
		if (host_is_empty && is_on_host(id->conn, probe))
			sv_cm_peer_is_gone(id->conn, now);
		else if (is_with_process(id->conn, probe))
			sv_cm_probe(id->conn);
	}
}

static void timer_fired(struct sv_timer *fired, sv_time now)
{
	struct sv_cma *cma = sv_container_of(fired, struct sv_cma, liveness.timer);

	if (cma->liveness.probe_count) {
		for (unsigned i = 0; i < cma->liveness.probe_count; i++)
			judge(cma, &cma->liveness.probes[i], now);
		close_probes(cma);
	} else {
		send_probes(cma);
	}
	if (cma->liveness.id_count || cma->liveness.probe_count)
		sv_timer_arm(&cma->cm.timers, fired,
			     now + (cma->liveness.probe_count ? TIME_TO_ANSWER : BETWEEN_ROUNDS));
}

/* A GUID begins with its vendor's 24 bits. */
static bool is_softverbs(const struct sv_cma_id *id)
{
	return id->conn->remote_guid >> 40 == id->device->guid >> 40;
}

void sv_cma_watch(struct sv_cma_id *id)
{
	struct sv_cma *cma = id->cma;
	enum ibv_qp_type type = id->endpoint.id.qp_type;

	/* Other stacks have a kernel to speak for them, and an XRC target may rightly outlive its id. */
	if (id->conn->peer.slot || !is_softverbs(id) || type == IBV_QPT_XRC_SEND)
		return;
	TAILQ_INSERT_TAIL(&cma->liveness.ids, id, in_watch);
	cma->liveness.id_count++;
	id->watched = true;
	cma->liveness.timer.fire = timer_fired;
	if (!cma->liveness.timer.armed)
		sv_timer_arm(&cma->cm.timers, &cma->liveness.timer, sv_now() + BETWEEN_ROUNDS);
}

void sv_cma_unwatch(struct sv_cma_id *id)
{
	struct sv_cma *cma = id->cma;

	if (!id->watched)
		return;
	TAILQ_REMOVE(&cma->liveness.ids, id, in_watch);
	cma->liveness.id_count--;
	id->watched = false;
}

void sv_cma_watch_forget(struct sv_cma *cma)
{
	close_probes(cma);
	while (!TAILQ_EMPTY(&cma->liveness.ids))
		sv_cma_unwatch(TAILQ_FIRST(&cma->liveness.ids));
	cma->liveness.timer = (struct sv_timer){ 0 };
}

void sv_cma_end_remote_connections(struct sv_service *service)
{
	struct sv_cma *cma = sv_container_of(service, struct sv_cma, service);
	struct sv_cma_id *id;

	if (!sv_cma_has_wire(cma))
		return;
	LIST_FOREACH (id, &cma->ids, in_service) {
		if (id->conn && !id->conn->peer.slot)
			sv_cma_id_end_connection(id);
	}
}
