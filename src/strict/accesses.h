/*
 * Works out which of the program's memory a request or a packet is about to touch, and tells --strict's checks and the
 * sanitizers. The caller holds the shards' lock.
 */
#pragma once

#include "packet/pkt.h"
#include "queue/qp.h"

/* After a post of the requests from count `first` on. `call` is static. */
void sv_accesses_post_sends(const struct sv_qp *qp, uint32_t first, const char *call);

/* What one packet writes. */
struct sv_accesses {
	unsigned count;
	struct iovec written[SV_MAX_SGE];
};

/* Round a packet's input. `qp` is its destination, or NULL. */
void sv_accesses_before_input(const struct sv_qp *qp, const struct sv_pkt *pkt, struct sv_accesses *accesses);
void sv_accesses_after_input(const struct sv_accesses *accesses);

/* The device has stored these bytes at another moment. */
void sv_accesses_note_store(uintptr_t address, size_t length);
