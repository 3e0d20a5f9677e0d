/* Explains a failed completion, as far as this end knows. The caller holds the front's lock. */
#pragma once

#include "hardware/requests.h"

/* The posted requests that a failed completion may be of. */
struct sv_suspects {
	unsigned count;
	struct sv_front_queue *queue;
	struct sv_request *request; /* the first, or the first with a bad key */
	bool bad_key;               /* and sv_thread_why() says what is wrong with it */
};

void sv_suspects_add(struct sv_suspects *suspects, struct sv_front_queue *queue, struct sv_request *request,
		     const struct ibv_wc *wc);
void sv_failure_explain(struct sv_front_qp *qp, const struct ibv_wc *wc, const struct sv_suspects *suspects);

/* For a QP that has no record. */
void sv_failure_explain_unknown(const struct ibv_wc *wc);
