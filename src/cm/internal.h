/* What the three parts of the CM share: the tables of connections, the outgoing messages and the state machine. */
#pragma once

#include "cm/cm.h"

/* table.c */

/* A connection with a fresh local ID, or NULL. */
struct sv_cm_conn *sv_cm_conn_new(struct sv_cm *cm, const struct sv_cm_peer *peer);
void sv_cm_conn_free(struct sv_cm_conn *conn);

/* Finds nothing if the connection is with someone else. */
struct sv_cm_conn *sv_cm_find_id(struct sv_cm *cm, const struct sv_cm_peer *peer, uint32_t local_id);
struct sv_cm_conn *sv_cm_find_request(struct sv_cm *cm, const struct sv_cm_peer *peer, uint32_t remote_id);
struct sv_cm_conn *sv_cm_find_qp(struct sv_cm *cm, const struct sv_cm_peer *peer, uint64_t guid, uint32_t remote_qp);

/* False if memory is short. */
bool sv_cm_index_request(struct sv_cm_conn *conn);
/* If memory is short, a stale connection goes unnoticed. */
void sv_cm_index_qp(struct sv_cm_conn *conn, uint64_t guid);
void sv_cm_unindex_request(struct sv_cm_conn *conn);
void sv_cm_unindex_qp(struct sv_cm_conn *conn);

/* send.c */

/* Addresses the message to the connection's peer and sends it once. */
void sv_cm_send(struct sv_cm_conn *conn, struct sv_mad *mad);
/* The same, and keeps it for sv_cm_resend(). */
void sv_cm_send_and_keep(struct sv_cm_conn *conn, struct sv_mad *mad);
void sv_cm_resend(struct sv_cm_conn *conn);
/* Sends `answer` to whoever sent `question`, with no connection needed. */
void sv_cm_answer(struct sv_cm *cm, const struct sv_cm_peer *peer, const struct sv_mad *question,
		  struct sv_mad *answer);
/* Answers with a REJ, or a SIDR_REQ with the nearest status. */
void sv_cm_refuse(struct sv_cm *cm, const struct sv_cm_peer *peer, const struct sv_mad *question,
		  enum sv_reject_reason reason);
enum sv_sidr_status sv_cm_sidr_status(enum sv_reject_reason reason);

/* machine.c */

enum sv_cm_input {
	/* In the order of enum sv_mad_kind. A REQ or SIDR_REQ is an input only when it is a repeat. */
	SV_CM_GOT_REQ,
	SV_CM_GOT_MRA,
	SV_CM_GOT_REJ,
	SV_CM_GOT_REP,
	SV_CM_GOT_RTU,
	SV_CM_GOT_DREQ,
	SV_CM_GOT_DREP,
	SV_CM_GOT_SIDR_REQ,
	SV_CM_GOT_SIDR_REP,
	SV_CM_DO_ACCEPT,
	SV_CM_DO_REJECT,
	SV_CM_DO_CONFIRM,
	SV_CM_DO_NOTIFY,
	SV_CM_DO_DISCONNECT,
	SV_CM_DO_RELEASE,
	SV_CM_EXPIRED, /* the last try, or timewait */
	SV_CM_PEER_DIED,
	SV_CM_FOUND_STALE,
	SV_CM_INPUT_COUNT
};

/* False if the state has no rule for the input. A connection without an owner may be freed. */
bool sv_cm_step(struct sv_cm_conn *conn, enum sv_cm_input input, const struct sv_mad *mad, sv_time now);

/* Gives a new connection its first state. */
void sv_cm_start(struct sv_cm_conn *conn, enum sv_cm_state state, sv_time now);
