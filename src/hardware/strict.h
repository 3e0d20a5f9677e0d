/* The checks of --strict that need only this end. Without --strict they do nothing. */
#pragma once

#include "hardware/requests.h"

/* Reports the use of a destroyed object, and returns EINVAL; or of an inherited one, and returns 0. */
int sv_front_check_use(const char *verb, struct sv_subject subject);
bool sv_front_is_destroyed(struct sv_subject subject);

/* After a QP is made on this CQ, which may be NULL. */
void sv_front_check_cq_size(const char *verb, struct ibv_cq *cq);

/* Before `verb` takes the region away. */
void sv_front_check_region(const char *verb, struct ibv_mr *mr);

/* A request enters its queue, and leaves it. The caller holds the front's lock. */
void sv_front_check_posted(const struct sv_front_queue *queue, struct sv_request *request, const char *verb);
void sv_front_check_ended(const struct sv_front_queue *queue, struct sv_request *request, bool succeeded);
