/*
 * Looks for the reason of a refusal. Each function puts the call to the rules of core/, on a stand-in that has the
 * real device's reported limits, and leaves what they say in sv_thread_why(). Whatever a real device may take and ours
 * does not is left out of the question, so a reason is true of the real device, or there is none.
 */
#pragma once

#include "hardware/requests.h"

/* For an object that has no rule but its number. */
void sv_rules_count(struct ibv_context *context, enum sv_kind kind);
void sv_rules_port(struct ibv_context *context, uint32_t port);
/* An index of the GID table, or else of the P_Key table. */
void sv_rules_port_entry(struct ibv_context *context, uint32_t port, int64_t index, bool gid);
void sv_rules_region(struct ibv_context *context, struct sv_region region, int error);
void sv_rules_ah(struct ibv_context *context, const struct ibv_ah_attr *attr);
void sv_rules_cq(struct ibv_context *context, int cqe, struct ibv_comp_channel *channel, int vector, bool is_new);
void sv_rules_srq(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr);
void sv_rules_new_qp(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr);
void sv_rules_qp_change(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);

/* `qp` is NULL for an SRQ's request. The queue holds `posted` others. */
void sv_rules_request(const struct sv_front_qp *qp, const struct sv_front_queue *queue,
		      const struct sv_request *request, uint32_t posted, int error);
