/* Owns the connections, and finds them by our ID, by the peer's ID and by the peer's QP. */
#include "cm/internal.h"

#include <stdlib.h>

/* Well below the 2^24 IDs of a slot, so that a random ID is nearly always free. */
#define MAX_CONNECTIONS (1U << 21)

static struct sv_cm_key key_of(const struct sv_cm_peer *peer, uint64_t guid, uint32_t number)
{
	struct sv_cm_key key = { .guid = guid, .slot = peer->slot, .number = number };

	if (!peer->slot)
		memcpy(key.gid, peer->path.dgid, sizeof(key.gid));
	return key;
}

static bool same_peer(const struct sv_cm_peer *a, const struct sv_cm_peer *b)
{
	return a->slot == b->slot && (a->slot || sv_gid_equal(a->path.dgid, b->path.dgid));
}

static struct sv_cm_conn *with_id(struct sv_cm *cm, uint32_t local_id)
{
	struct sv_cm_conn *conn;

	HASH_FIND(by_id, cm->by_id, &local_id, sizeof(local_id), conn);
	return conn;
}

bool sv_cm_is_established(struct sv_cm *cm, uint32_t local_id)
{
	const struct sv_cm_conn *conn = with_id(cm, local_id);

	return conn && conn->state == SV_CM_ESTABLISHED;
}

struct sv_cm_conn *sv_cm_conn_new(struct sv_cm *cm, const struct sv_cm_peer *peer)
{
	struct sv_cm_conn *conn = HASH_CNT(by_id, cm->by_id) < MAX_CONNECTIONS ? calloc(1, sizeof(*conn)) : NULL;

	if (!conn)
		return NULL;
	conn->cm = cm;
	conn->peer = *peer;
	conn->response_timeout = SV_CM_RESPONSE_TIMEOUT;
	conn->max_retries = SV_CM_MAX_RETRIES;
	do
		conn->local_id = (uint32_t)cm->slot << 24 | sv_random_below(&cm->random, 1U << 24);
	while (!conn->local_id || with_id(cm, conn->local_id));
	HASH_ADD(by_id, cm->by_id, local_id, sizeof(conn->local_id), conn);
	if (!conn->by_id.tbl) {
		free(conn);
		return NULL;
	}
	return conn;
}

void sv_cm_conn_free(struct sv_cm_conn *conn)
{
	sv_timer_cancel(&conn->cm->timers, &conn->timer);
	sv_cm_unindex_qp(conn);
	sv_cm_unindex_request(conn);
	HASH_DELETE(by_id, conn->cm->by_id, conn);
	free(conn);
}

void sv_cm_clear(struct sv_cm *cm)
{
	cm->timers = (struct sv_timers){ 0 };
	while (cm->by_id) {
		cm->by_id->timer.armed = false;
		sv_cm_conn_free(cm->by_id);
	}
}

struct sv_cm_conn *sv_cm_find_id(struct sv_cm *cm, const struct sv_cm_peer *peer, uint32_t local_id)
{
	struct sv_cm_conn *conn = with_id(cm, local_id);

	return conn && same_peer(&conn->peer, peer) ? conn : NULL;
}

struct sv_cm_conn *sv_cm_find_request(struct sv_cm *cm, const struct sv_cm_peer *peer, uint32_t remote_id)
{
	struct sv_cm_key key = key_of(peer, 0, remote_id);
	struct sv_cm_conn *conn;

	HASH_FIND(by_request, cm->by_request, &key, sizeof(key), conn);
	return conn;
}

struct sv_cm_conn *sv_cm_find_qp(struct sv_cm *cm, const struct sv_cm_peer *peer, uint64_t guid, uint32_t remote_qp)
{
	struct sv_cm_key key = key_of(peer, guid, remote_qp);
	struct sv_cm_conn *conn;

	HASH_FIND(by_qp, cm->by_qp, &key, sizeof(key), conn);
	return conn;
}

bool sv_cm_index_request(struct sv_cm_conn *conn)
{
	conn->request_key = key_of(&conn->peer, 0, conn->remote_id);
	HASH_ADD(by_request, conn->cm->by_request, request_key, sizeof(conn->request_key), conn);
	conn->has_request_key = conn->by_request.tbl != NULL;
	return conn->has_request_key;
}

void sv_cm_index_qp(struct sv_cm_conn *conn, uint64_t guid)
{
	conn->remote_guid = guid;
	/* Programs that only exchange private data name no QP. */
	if (!conn->remote_qp)
		return;
	conn->qp_key = key_of(&conn->peer, guid, conn->remote_qp);
	HASH_ADD(by_qp, conn->cm->by_qp, qp_key, sizeof(conn->qp_key), conn);
	conn->has_qp_key = conn->by_qp.tbl != NULL;
}

void sv_cm_unindex_request(struct sv_cm_conn *conn)
{
	if (conn->has_request_key)
		HASH_DELETE(by_request, conn->cm->by_request, conn);
	conn->has_request_key = false;
}

void sv_cm_unindex_qp(struct sv_cm_conn *conn)
{
	if (conn->has_qp_key)
		HASH_DELETE(by_qp, conn->cm->by_qp, conn);
	conn->has_qp_key = false;
}
