/* Puts IDs and transaction numbers on outgoing messages, and keeps the one that may need repeating. */
#include "cm/internal.h"

static void encode_for(const struct sv_cm_conn *conn, struct sv_mad *mad, uint8_t bytes[SV_MAD_BYTES])
{
	mad->transaction = conn->transaction;
	mad->local_id = conn->local_id;
	mad->remote_id = conn->remote_id;
	mad->service_id = conn->service_id;
	mad->guid = conn->cm->guid;
	sv_mad_encode(mad, bytes);
}

void sv_cm_send(struct sv_cm_conn *conn, struct sv_mad *mad)
{
	uint8_t bytes[SV_MAD_BYTES];

	encode_for(conn, mad, bytes);
	conn->cm->ops->send(conn->cm, &conn->peer, bytes);
}

void sv_cm_send_and_keep(struct sv_cm_conn *conn, struct sv_mad *mad)
{
	encode_for(conn, mad, conn->last_sent);
	sv_cm_resend(conn);
}

void sv_cm_resend(struct sv_cm_conn *conn)
{
	conn->cm->ops->send(conn->cm, &conn->peer, conn->last_sent);
}

void sv_cm_write_probe(const struct sv_cm_conn *conn, uint8_t bytes[SV_MAD_BYTES])
{
	encode_for(conn, &(struct sv_mad){ .kind = SV_MAD_MRA, .subject = SV_MAD_ABOUT_OTHER }, bytes);
}

void sv_cm_probe(struct sv_cm_conn *conn)
{
	uint8_t bytes[SV_MAD_BYTES];

	if (conn->state != SV_CM_ESTABLISHED)
		return;
	sv_cm_write_probe(conn, bytes);
	conn->cm->ops->send(conn->cm, &conn->peer, bytes);
}

void sv_cm_answer(struct sv_cm *cm, const struct sv_cm_peer *peer, const struct sv_mad *question, struct sv_mad *answer)
{
	uint8_t bytes[SV_MAD_BYTES];

	answer->transaction = question->transaction;
	answer->local_id = question->remote_id;
	answer->remote_id = question->local_id;
	answer->service_id = question->service_id;
	sv_mad_encode(answer, bytes);
	cm->ops->send(cm, peer, bytes);
}

enum sv_sidr_status sv_cm_sidr_status(enum sv_reject_reason reason)
{
	return reason == SV_REJECT_INVALID_SERVICE_ID ? SV_SIDR_UNSUPPORTED : SV_SIDR_REJECTED;
}

void sv_cm_refuse(struct sv_cm *cm, const struct sv_cm_peer *peer, const struct sv_mad *question,
		  enum sv_reject_reason reason)
{
	struct sv_mad refusal = {
		.kind = SV_MAD_REJ,
		.subject = question->kind == SV_MAD_REQ   ? SV_MAD_ABOUT_REQ
			   : question->kind == SV_MAD_REP ? SV_MAD_ABOUT_REP
							  : SV_MAD_ABOUT_OTHER,
		.reason = (uint16_t)reason,
	};

	if (question->kind == SV_MAD_SIDR_REQ) {
		refusal.kind = SV_MAD_SIDR_REP;
		refusal.reason = (uint16_t)sv_cm_sidr_status(reason);
	}
	sv_cm_answer(cm, peer, question, &refusal);
}
