/*
 * ACKs on their way out. A datagram costs microseconds, so the ACKs that one batch of requests earns become one for
 * each QP. In a dialogue that one also waits for the program's reply, and leaves in the same send.
 */
#pragma once

#include "link/roce/udp_tx.h"

struct sv_udp_ack {
	struct sv_path path;
	struct sv_counters *counters;
	uint32_t dest_qp, psn, msn;
	uint8_t opcode, syndrome;
};

/* It starts zeroed. */
struct sv_udp_acks {
	unsigned count;
	unsigned replies; /* how many times in a row the program has answered a request at once */
	bool awaited;     /* an ACK has left alone, and a reply may yet follow it */
	struct sv_udp_ack held[16];
};

/* Like sv_udp_send(), but holds a plain ACK back. */
enum sv_sent sv_udp_acks_send(struct sv_udp_acks *acks, struct sv_udp_tx *tx, const struct sv_pkt *pkt,
			      const struct sv_path *path, struct sv_counters *counters);

/* Like sv_udp_flush(). ACKs stay only if a reply is likely, and the caller is not `idle`. */
void sv_udp_acks_flush(struct sv_udp_acks *acks, struct sv_udp_tx *tx, bool idle);
