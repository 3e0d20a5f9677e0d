/* Multicast groups. A process with a QP attached holds the group's name, and senders copy to each holder. */
#pragma once

#include "core/qp.h"
#include "packet/pkt.h"

/* These return an errno, with the facts in sv_thread_why(). An attachment counts as a user of its QP. */
int sv_group_attach(struct sv_qp *qp, const uint8_t gid[16], uint16_t lid);
int sv_group_detach(struct sv_qp *qp, const uint8_t gid[16]);
void sv_groups_detach_all(struct sv_qp *qp);
/* When the process's names are gone. */
void sv_groups_forget(void);

enum sv_sent sv_group_send(struct sv_device *device, const struct sv_route *route, const struct sv_pkt *pkt);
/* As sv_deliver(). */
bool sv_group_deliver(const struct sv_pkt *pkt, bool may_wait);
