/* The verbs that the headers call through a table. Each of these puts the front's own into it. */
#pragma once

#include "hardware/requests.h"

/* Replaces an operation that the provider has. */
#define SV_HOOK(table, operation) ((table)->operation = (table)->operation ? (operation) : NULL)

/* Makes a context's record and hooks, unless it has them. A vendor's call may have opened it. */
void sv_front_adopt_context(struct ibv_context *context);

void sv_hook_memory(struct verbs_context *verbs);
void sv_hook_queues(struct verbs_context *verbs);
void sv_hook_posting(struct verbs_context *verbs);
void sv_hook_polling(struct verbs_context *verbs);
void sv_hook_extended_cq(struct sv_front_cq *record, struct ibv_cq_ex *cq);
/* Again after each change of state, since a provider may then put other functions there. */
void sv_hook_builder(struct sv_front_qp *qp);

/* After a refused post: takes back the requests from serial `first` up to `end`, and explains. Returns `error`. */
sv_cold int sv_front_post_refused(const char *verb, const struct sv_front_qp *qp, struct sv_front_queue *queue,
				  uint64_t first, uint64_t end, int error);

/* For --expect-traffic: a QP whose PSNs have moved carried some, even if no post or poll showed it. */
void sv_front_look_for_traffic(const struct sv_front_qp *qp);
