/* The tag list of a tag-matching SRQ: its order, its handles and the phase protocol. */
#pragma once

#include "queue/srq.h"

#include <infiniband/tm_types.h>

/* The front of a rendezvous request, and all of a FIN. */
struct sv_rendezvous_headers {
	struct ibv_tmh tmh;
	struct ibv_rvh rvh;
};

struct sv_tag {
	uint64_t tag, mask;
	uint64_t order;
	uint32_t next, previous; /* a ring of the entries in one bucket; `next` also links free entries */
	uint32_t handle;
	bool listed;
	uint8_t sge_count;
	uint32_t length;
	uint64_t wr_id;
	struct ibv_sge sge[SV_MAX_TAG_SGE];

	/* Once it has matched a rendezvous request. */
	STAILQ_ENTRY(sv_tag) waiting;
	struct sv_rendezvous_headers request;
	uint32_t imm, wc_flags;
	bool solicited;
};

int sv_tags_create(struct sv_adapter *adapter, uint32_t capacity, struct sv_tags **made);
void sv_tags_destroy(struct sv_tags *tags);

/* Runs a chain of list operations in order, up to the first bad one. */
int sv_tags_post(struct sv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad);

/* Takes the oldest live entry that fits off the list, or returns NULL. */
struct sv_tag *sv_tags_match(struct sv_tags *tags, uint64_t tag);
/* The same, but the list stays as it is. */
const struct sv_tag *sv_tags_peek(struct sv_tags *tags, uint64_t tag);
/* A handle's place among the entries, from 1 to the capacity. */
uint32_t sv_tags_index(const struct sv_tags *tags, uint32_t handle);
bool sv_tags_is_listed(const struct sv_tags *tags, uint32_t handle);
/* Gives back an entry that sv_tags_match() returned. */
void sv_tags_release(struct sv_tags *tags, struct sv_tag *entry);

/* Counts an unexpected message (1), or takes one back (-1). */
void sv_tags_count_unexpected(struct sv_tags *tags, int change);
/* Whether software has fallen so far behind that an unexpected message asks for a sync. */
bool sv_tags_far_behind(const struct sv_tags *tags);
