/*
 * Stands in for the kernel that would end a dead process's connections to other hosts. A process that exits sends its
 * own DREQs. One that is killed cannot, so its peers probe it now and then: either another process on its host denies
 * the connection, or the host says that the port is closed. Silence ends nothing, since the process may be stopped.
 */
#include "cma/cma.h"

#include "link/roce/udp_probe.h"
#include "os/system.h"

#include <unistd.h>

#define BETWEEN_ROUNDS (2 * SV_SEC)
#define TIME_TO_ANSWER (200 * SV_MS)
/* These bound the work of one round. With more peers or connections than this, each is probed less often. */
#define PEERS_PER_ROUND 16
#define IDS_PER_ROUND 4096

/* One connection speaks for all those with its peer's process. */
static struct probe {
	uint8_t host[16];
	uint32_t local_id, remote_id;
	int fd;
} probes[PEERS_PER_ROUND];
static unsigned probe_count;

static TAILQ_HEAD(, sv_cma_id) watched = TAILQ_HEAD_INITIALIZER(watched);
static unsigned watched_count;
static struct sv_timer timer;

static bool is_on_host(const struct sv_cm_conn *conn, const struct probe *probe)
{
	return sv_gid_equal(conn->peer.path.dgid, probe->host);
}

static bool is_with_process(const struct sv_cm_conn *conn, const struct probe *probe)
{
	return is_on_host(conn, probe) && sv_cm_slot_of_id(conn->remote_id) == sv_cm_slot_of_id(probe->remote_id);
}

static void probe_once_per_process(const struct sv_cm_conn *conn)
{
	uint8_t bytes[SV_MAD_BYTES];

	for (unsigned i = 0; i < probe_count; i++) {
		if (is_with_process(conn, &probes[i]))
			return;
	}
	sv_cm_write_probe(conn, bytes);

	struct sv_pkt pkt = sv_mad_packet(bytes);
	struct probe *probe = &probes[probe_count];

	memcpy(probe->host, conn->peer.path.dgid, sizeof(probe->host));
	probe->local_id = conn->local_id;
	probe->remote_id = conn->remote_id;
	probe->fd = sv_udp_probe(&pkt, &conn->peer.path);
	probe_count += probe->fd >= 0;
}

static void send_probes(void)
{
	for (uint64_t left = sv_min(watched_count, IDS_PER_ROUND); left && probe_count < PEERS_PER_ROUND; left--) {
		struct sv_cma_id *id = TAILQ_FIRST(&watched);

		TAILQ_REMOVE(&watched, id, in_watch);
		TAILQ_INSERT_TAIL(&watched, id, in_watch);
		if (id->conn->state == SV_CM_ESTABLISHED)
			probe_once_per_process(id->conn);
	}
}

static void close_probes(void)
{
	while (probe_count)
		close(probes[--probe_count].fd);
}

static void judge(const struct probe *probe, sv_time now)
{
	bool host_is_empty = sv_udp_probe_was_refused(probe->fd);

	if (!host_is_empty && sv_cm_is_established(&sv_cma.cm, probe->local_id))
		return;
	/* Ending a connection takes only its own id off the list. */
	for (struct sv_cma_id *id = TAILQ_FIRST(&watched), *next; id; id = next) {
		next = TAILQ_NEXT(id, in_watch);
		if (host_is_empty && is_on_host(id->conn, probe))
			sv_cm_peer_is_gone(id->conn, now);
		else if (is_with_process(id->conn, probe))
			sv_cm_probe(id->conn);
	}
}

static void timer_fired(struct sv_timer *fired, sv_time now)
{
	if (probe_count) {
		for (unsigned i = 0; i < probe_count; i++)
			judge(&probes[i], now);
		close_probes();
	} else if (!SV_CMA_DEVICE->down) {
		send_probes();
	}
	if (watched_count || probe_count)
		sv_timer_arm(&sv_cma.cm.timers, fired, now + (probe_count ? TIME_TO_ANSWER : BETWEEN_ROUNDS));
}

/* A GUID begins with its vendor's 24 bits. */
static bool is_softverbs(uint64_t guid)
{
	return guid >> 40 == SV_CMA_DEVICE->guid >> 40;
}

void sv_cma_watch(struct sv_cma_id *id)
{
	enum ibv_qp_type type = id->endpoint.id.qp_type;

	/* Other stacks have a kernel to speak for them, and an XRC target may rightly outlive its id. */
	if (id->conn->peer.slot || !is_softverbs(id->conn->remote_guid) || type == IBV_QPT_XRC_SEND)
		return;
	TAILQ_INSERT_TAIL(&watched, id, in_watch);
	watched_count++;
	id->watched = true;
	timer.fire = timer_fired;
	if (!timer.armed)
		sv_timer_arm(&sv_cma.cm.timers, &timer, sv_now() + BETWEEN_ROUNDS);
}

void sv_cma_unwatch(struct sv_cma_id *id)
{
	if (!id->watched)
		return;
	TAILQ_REMOVE(&watched, id, in_watch);
	watched_count--;
	id->watched = false;
}

void sv_cma_watch_forget(void)
{
	close_probes();
	while (!TAILQ_EMPTY(&watched))
		sv_cma_unwatch(TAILQ_FIRST(&watched));
	timer = (struct sv_timer){ 0 };
}

__attribute__((destructor)) static void say_goodbye(void)
{
	struct sv_cma_id *id;

	/* If the lock is ours, exit() was called from a signal handler, and the state may be half changed. */
	if (sv_cma.pid != getpid() || !sv_rt.wired || sv_lock_is_mine(&sv_rt.lock))
		return;
	sv_enter();
	LIST_FOREACH (id, &sv_cma.ids, in_service) {
		if (id->conn && !id->conn->peer.slot)
			sv_cma_id_end_connection(id);
	}
	sv_leave();
}
