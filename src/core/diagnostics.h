/*
 * What is kept about an object only to check it, disturb it or explain it. Most objects of a plain run have none of
 * this, and no fast path reads it.
 */
#pragma once

#include "core/keys.h"

/* The texts that a QP keeps for later explanations. */
enum sv_qp_text {
	SV_TEXT_PEER,  /* the far end's last word on a packet that it refused */
	SV_TEXT_CAUSE, /* the error that stopped the QP, if one did */
	SV_TEXT_NAK,   /* goes with the NAK that is due */
	SV_QP_TEXTS
};

struct sv_qp_diagnostics {
	char *texts[SV_QP_TEXTS];
	uint32_t receives_lost; /* thrown away by RESET */
	bool flush_explained;
	struct sv_chaos_qp *chaos;
	struct sv_pending_reads *reads; /* under --strict */
	struct sv_lost_sends *lost;     /* likewise */
	uint32_t faults_drawn[2];       /* by --fault, for its requests and its responses */
	uint32_t long_rnr_waits;
};

struct sv_cq_diagnostics {
	/* Under --strict. */
	_Atomic uintptr_t batch_owner; /* the thread that has a batch open */
	_Atomic uintptr_t poller;      /* the thread that is inside a poll of a CQ without a lock */
	_Atomic uint32_t vain_polls;
	bool on_completion, size_warned;

	/* See queue/stalls.h. */
	uint8_t stranded_seconds;
	uint32_t stranded_at;
	void *armed_by;
	struct sv_cq *cq;
	struct sv_timer stranded_timer;
};

struct sv_mr_diagnostics {
	LIST_HEAD(, sv_posted_sge) posted; /* under --strict: the posted work that names it */
	struct sv_pinned *pinned;          /* likewise */
	bool relaxed;                      /* under --chaos: it has IBV_ACCESS_RELAXED_ORDERING */
};

struct sv_diagnostics {
	struct sv_tombstone *tombstone;   /* under --strict: set once the object is destroyed */
	struct sv_posted_wrs *posted_wrs; /* under --strict: a queue's posted work */
	union {
		struct sv_qp_diagnostics qp;
		struct sv_cq_diagnostics cq;
		struct sv_mr_diagnostics mr;
	};
};

/* Makes them if need be, under the object's lock. NULL if memory is short. */
struct sv_diagnostics *sv_diagnostics_of(struct sv_object *object);

static inline const struct sv_tombstone *sv_object_tombstone(const struct sv_object *object)
{
	return object->diagnostics ? object->diagnostics->tombstone : NULL;
}

/* Memory that a key names. `address` is 0 if the key does not cover the range, or has no memory. */
struct sv_located {
	uintptr_t address;
	struct sv_mr *mr; /* also behind a window */
};

/* Looks only at the key and its bounds, since a wrong PD or a missing right is the engine's to report. */
struct sv_located sv_key_locate(const struct sv_adapter *adapter, uint32_t key, bool remote, uint64_t iova,
				uint64_t length);
