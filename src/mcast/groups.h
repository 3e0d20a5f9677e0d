/* Multicast groups. A process with a QP attached holds the group's name, and senders copy to each holder. */
#pragma once

#include "datapath/datapath.h"

/* Who held a name when the fabric's count of changes was last seen. */
struct sv_mcast_members {
	uint64_t name;
	uint32_t changes;
	struct sv_slot_set slots;
};

struct sv_mcast {
	struct sv_service service;
	struct sv_datapath *datapath;
	LIST_HEAD(, sv_group) groups;
	unsigned group_count;
	struct sv_mcast_members recent[SV_SHARDS][16]; /* each sending shard's own */
};

void sv_mcast_init(struct sv_mcast *mcast, struct sv_datapath *datapath);

/* These return an errno, with the facts in sv_thread_why(). An attachment counts as a user of its QP. */
int sv_group_attach(struct sv_mcast *mcast, struct sv_qp *qp, const uint8_t gid[16], uint16_t lid);
int sv_group_detach(struct sv_mcast *mcast, struct sv_qp *qp, const uint8_t gid[16]);
void sv_groups_detach_all(struct sv_mcast *mcast, struct sv_qp *qp);
