/* The CM's entry points: gives each message and each call to the connection that it is for. */
#include "cm/internal.h"

/* Bounds on the pace that a requester may set for our REP and DREQ: 67 ms to 4.3 s. */
#define SHORTEST_RESPONSE_TIMEOUT 14
#define LONGEST_RESPONSE_TIMEOUT 20

void sv_cm_init(struct sv_cm *cm, const struct sv_cm_ops *ops, uint8_t slot, uint64_t guid, uint64_t seed)
{
	*cm = (struct sv_cm){ .ops = ops, .slot = slot, .guid = guid, .random = { seed } };
}

/* A QP has one connection. If a new one names it, both are in doubt and both end (IBA 12.4.1). */
static bool end_stale_connection(struct sv_cm *cm, const struct sv_cm_peer *from, const struct sv_mad *mad, sv_time now)
{
	struct sv_cm_conn *old = sv_cm_find_qp(cm, from, mad->guid, sv_mad_qp(mad));

	if (old)
		sv_cm_step(old, SV_CM_FOUND_STALE, NULL, now);
	return old != NULL;
}

static void take_new_request(struct sv_cm *cm, const struct sv_cm_peer *from, const struct sv_mad *request, sv_time now)
{
	bool is_sidr = request->kind == SV_MAD_SIDR_REQ;

	if (!is_sidr && end_stale_connection(cm, from, request, now)) {
		sv_cm_refuse(cm, from, request, SV_REJECT_STALE);
		return;
	}

	struct sv_cm_conn *conn = sv_cm_conn_new(cm, from);

	/* Silence would be taken for a stopped process, which is waited for without end. */
	if (!conn) {
		sv_cm_refuse(cm, from, request, SV_REJECT_NO_RESOURCES);
		return;
	}
	conn->passive = true;
	conn->remote_id = request->local_id;
	conn->remote_qp = sv_mad_qp(request);
	conn->transaction = request->transaction;
	conn->service_id = request->service_id;
	conn->max_retries = request->max_retries;
	conn->response_timeout = (uint8_t)sv_max(SHORTEST_RESPONSE_TIMEOUT,
						 sv_min(request->local_response_timeout, LONGEST_RESPONSE_TIMEOUT));

	int verdict = sv_cm_index_request(conn) ? cm->ops->admit(conn, request) : SV_REJECT_NO_RESOURCES;

	if (verdict) {
		sv_cm_conn_free(conn);
		if (verdict != SV_CM_IGNORE)
			sv_cm_refuse(cm, from, request, verdict);
		return;
	}
	sv_cm_index_qp(conn, request->guid);
	sv_cm_start(conn, is_sidr ? SV_CM_SIDR_REQ_RCVD : SV_CM_REQ_RCVD, now);
}

static bool knows_remote_id(const struct sv_cm_conn *conn)
{
	return conn->passive || conn->remote_id;
}

static struct sv_cm_conn *addressee(struct sv_cm *cm, const struct sv_cm_peer *from, const struct sv_mad *mad)
{
	/* A requester that gives up before our REP has only its own ID to go by. */
	if (sv_mad_is_request(mad) || (mad->kind == SV_MAD_REJ && !mad->remote_id))
		return sv_cm_find_request(cm, from, mad->local_id);

	struct sv_cm_conn *conn = sv_cm_find_id(cm, from, mad->remote_id);

	if (!conn || (knows_remote_id(conn) && mad->local_id != conn->remote_id))
		return NULL;
	if (mad->kind == SV_MAD_REP && conn->passive)
		return NULL;
	return conn;
}

static bool expects_live_peer(const struct sv_mad *mad)
{
	return mad->kind == SV_MAD_REP || (mad->kind == SV_MAD_MRA && mad->subject == SV_MAD_ABOUT_OTHER);
}

/* The sender is waiting for a connection that we have forgotten, or never had. */
static void take_stray(struct sv_cm *cm, const struct sv_cm_peer *from, const struct sv_mad *mad)
{
	if (mad->kind == SV_MAD_DREQ)
		sv_cm_answer(cm, from, mad, &(struct sv_mad){ .kind = SV_MAD_DREP });
	else if (expects_live_peer(mad))
		sv_cm_refuse(cm, from, mad, SV_REJECT_INVALID_COMM_ID);
}

void sv_cm_input(struct sv_cm *cm, const struct sv_cm_peer *from, const struct sv_mad *mad, sv_time now)
{
	struct sv_cm_conn *conn = addressee(cm, from, mad);

	if (!conn) {
		if (sv_mad_is_request(mad))
			take_new_request(cm, from, mad, now);
		else
			take_stray(cm, from, mad);
	} else if (mad->kind == SV_MAD_REP && conn->state == SV_CM_REQ_SENT &&
		   end_stale_connection(cm, from, mad, now)) {
		conn->remote_id = mad->local_id;
		sv_cm_step(conn, SV_CM_FOUND_STALE, NULL, now);
	} else if (expects_live_peer(mad) && (conn->state == SV_CM_CLOSED || conn->state == SV_CM_DISCONNECTED)) {
		take_stray(cm, from, mad);
	} else if (mad->kind != SV_MAD_DREQ || mad->qp_num == conn->local_qp) {
		sv_cm_step(conn, SV_CM_GOT_REQ + (mad->kind - SV_MAD_REQ), mad, now);
	}
}

void sv_cm_tick(struct sv_cm *cm, sv_time now)
{
	sv_timers_run(&cm->timers, now);
}

void sv_cm_peer_is_gone(struct sv_cm_conn *conn, sv_time now)
{
	/* The next process in its place is a stranger, whatever IDs it picks. */
	sv_cm_unindex_request(conn);
	sv_cm_step(conn, SV_CM_PEER_DIED, NULL, now);
}

void sv_cm_peer_died(struct sv_cm *cm, unsigned slot, sv_time now)
{
	for (struct sv_cm_conn *conn = cm->by_id, *next; conn; conn = next) {
		next = conn->by_id.next;
		if (conn->peer.slot == slot)
			sv_cm_peer_is_gone(conn, now);
	}
}

struct sv_cm_conn *sv_cm_connect(struct sv_cm *cm, const struct sv_cm_peer *peer, struct sv_mad *request, void *owner,
				 sv_time now)
{
	struct sv_cm_conn *conn = sv_cm_conn_new(cm, peer);

	if (!conn)
		return NULL;
	conn->owner = owner;
	conn->local_qp = request->qp_num;
	conn->service_id = request->service_id;
	conn->transaction = (sv_random_next(&cm->random) << 32) | conn->local_id;
	request->remote_response_timeout = request->local_response_timeout = conn->response_timeout;
	request->max_retries = conn->max_retries;
	sv_cm_start(conn, request->kind == SV_MAD_REQ ? SV_CM_REQ_SENT : SV_CM_SIDR_REQ_SENT, now);
	sv_cm_send_and_keep(conn, request);
	return conn;
}

bool sv_cm_accept(struct sv_cm_conn *conn, const struct sv_mad *reply, sv_time now)
{
	return sv_cm_step(conn, SV_CM_DO_ACCEPT, reply, now);
}

bool sv_cm_reject(struct sv_cm_conn *conn, enum sv_reject_reason reason, const void *data, size_t length, sv_time now)
{
	struct sv_mad refusal = { .reason = (uint16_t)reason };

	if (length)
		memcpy(refusal.private_data, data, sv_min(length, sizeof(refusal.private_data)));
	return sv_cm_step(conn, SV_CM_DO_REJECT, &refusal, now);
}

bool sv_cm_confirm(struct sv_cm_conn *conn, sv_time now)
{
	return sv_cm_step(conn, SV_CM_DO_CONFIRM, NULL, now);
}

bool sv_cm_notify(struct sv_cm_conn *conn, sv_time now)
{
	return sv_cm_step(conn, SV_CM_DO_NOTIFY, NULL, now);
}

bool sv_cm_disconnect(struct sv_cm_conn *conn, sv_time now)
{
	return sv_cm_step(conn, SV_CM_DO_DISCONNECT, NULL, now);
}

void sv_cm_release(struct sv_cm_conn *conn, sv_time now)
{
	conn->owner = NULL;
	sv_cm_step(conn, SV_CM_DO_RELEASE, NULL, now);
}

void sv_cm_abandon(struct sv_cm_conn *conn)
{
	sv_cm_conn_free(conn);
}
