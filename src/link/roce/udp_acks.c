/* When an ACK leaves. */
#include "link/roce/udp_acks.h"

/*
 * An ACK that waits is lost if the process dies first, which hardware's would not have been. So waiting starts only
 * once a dialogue has gone on for this long.
 */
#define DIALOGUE 64

static void release(struct sv_udp_acks *acks, struct sv_udp_tx *tx)
{
	for (unsigned i = 0; i < acks->count; i++) {
		const struct sv_udp_ack *ack = &acks->held[i];
		struct sv_pkt pkt = { .opcode = ack->opcode,
				      .syndrome = ack->syndrome,
				      .dest_qp = ack->dest_qp,
				      .psn = ack->psn,
				      .msn = ack->msn };

		sv_udp_send(tx, &pkt, &ack->path, ack->counters);
	}
	acks->count = 0;
}

static struct sv_udp_ack *find(struct sv_udp_acks *acks, uint32_t dest_qp, const struct sv_path *path)
{
	for (unsigned i = 0; i < acks->count; i++)
		if (acks->held[i].dest_qp == dest_qp && sv_gid_equal(acks->held[i].path.dgid, path->dgid))
			return &acks->held[i];
	return NULL;
}

static void hold(struct sv_udp_acks *acks, struct sv_udp_tx *tx, const struct sv_pkt *pkt, const struct sv_path *path,
		 struct sv_counters *counters)
{
	struct sv_udp_ack *ack = find(acks, pkt->dest_qp, path);

	if (!ack && acks->count == SV_COUNT(acks->held))
		release(acks, tx);
	if (!ack)
		ack = &acks->held[acks->count++];
	*ack = (struct sv_udp_ack){ *path, counters, pkt->dest_qp, pkt->psn, pkt->msn, pkt->opcode, pkt->syndrome };
	if (acks->awaited)
		acks->replies = 0;
	acks->awaited = false;
}

enum sv_sent sv_udp_acks_send(struct sv_udp_acks *acks, struct sv_udp_tx *tx, const struct sv_pkt *pkt,
			      const struct sv_path *path, struct sv_counters *counters)
{
	bool is_reply = sv_traits[pkt->opcode] & (SV_IS_SEND | SV_IS_WRITE);

	if (sv_pkt_is_plain_ack(pkt)) {
		hold(acks, tx, pkt, path, counters);
		return SV_SENT;
	}
	/* Only a reply may overtake its QP's ACK, which as the shorter packet must come last in their run. */
	if (!(is_reply && acks->replies == DIALOGUE) && find(acks, pkt->dest_qp, path))
		release(acks, tx);
	if (is_reply && acks->awaited) {
		acks->awaited = false;
		acks->replies += acks->replies < DIALOGUE;
	}
	return sv_udp_send(tx, pkt, path, counters);
}

void sv_udp_acks_flush(struct sv_udp_acks *acks, struct sv_udp_tx *tx, bool idle)
{
	if (acks->count && !tx->run_count) {
		if (!idle && acks->replies == DIALOGUE)
			return;
		acks->awaited = true;
	}
	release(acks, tx);
	if (tx->run_count)
		sv_udp_flush(tx);
}
