/*
 * --chaos: the worst behaviour that the rules allow. It stands between the engine and its host, and only ever makes
 * something later: a request, a response, a store or a flush. So the engine still decides every outcome.
 *
 * The host gives all QPs one lock, which the caller holds, and uses neither the fast path nor direct copies.
 */
#pragma once

#include "chaos/behaviours.h"
#include "packet/pkt.h"
#include "queue/qp.h"

struct sv_chaos {
	unsigned behaviours; /* 0 while it is off */
	uint64_t seed;
	/* Told of each store into the program's memory that the engine did not make itself. May be NULL. */
	void (*stored)(uintptr_t address, size_t length);

	struct sv_adapter_ops ops; /* the adapter's, which pass most calls straight on */
	const struct sv_adapter_ops *host;
	LIST_HEAD(, sv_chaos_qp) qps, storing, awaiting_poll;
	_Atomic bool is_poll_awaited;
	struct sv_chaos_qp *waiting; /* the QP that others may now overtake */
	uint32_t senders;            /* QPs that have sent a request */
};

/* Takes over the adapter's operations. The first three members are set, and the rest are zeros or were stopped. */
void sv_chaos_start(struct sv_chaos *chaos, struct sv_adapter *adapter);
/* Gives them back, and forgets what was held. The adapter's timers are cleared without being run. */
void sv_chaos_stop(struct sv_chaos *chaos, struct sv_adapter *adapter);

/* Room for what stands in for one arriving packet. */
struct sv_chaos_input {
	struct sv_pkt pkt;
	const struct sv_pkt *original;
	struct sv_chaos_qp *state;
};

/* Returns the packet to give to the engine in place of this one. `qp` is its destination, or NULL. */
const struct sv_pkt *sv_chaos_input(struct sv_chaos *chaos, struct sv_qp *qp, const struct sv_pkt *pkt,
				    struct sv_chaos_input *room);

/* Whether anything is held until the program waits for a CQ. This needs no lock. */
static inline bool sv_chaos_awaits_poll(const struct sv_chaos *chaos)
{
	return atomic_load_explicit(&chaos->is_poll_awaited, memory_order_relaxed);
}

/* The program has found the CQ empty, or has armed it. */
void sv_chaos_note_wait(struct sv_chaos *chaos, const struct sv_cq *cq);

/* Before the program stops a QP, or exits: sends what an adapter would long have sent. */
void sv_chaos_release(struct sv_qp *qp);
void sv_chaos_release_all(struct sv_chaos *chaos);
/* The QP has been reset, or is about to be destroyed. */
void sv_chaos_forget(struct sv_qp *qp);

/* Fills the buffers of the queue's receives from count `first` on, which have just been posted. */
void sv_chaos_poison_receives(const struct sv_chaos *chaos, const struct sv_adapter *adapter, const struct sv_rq *rq,
			      uint32_t pd, uint32_t first);
/* Overwrites the fields that a failed completion does not define. This needs no lock. */
void sv_chaos_poison_wc(const struct sv_chaos *chaos, struct ibv_wc *wc);
