/* Protection, parent and thread domains, XRC domain handles, and the memory of queues. */
#pragma once

#include "core/shard.h"

struct sv_td {
	struct ibv_td ibv;
	struct sv_binding binding;
	struct sv_object object;
};

/* The keys that another process has in a PD which this one imported. They are tried when none of its own will do. */
struct sv_foreign_keys {
	LIST_ENTRY(sv_foreign_keys) link;
	uint32_t pd;
	/* As sv_key_resolve(), but ENOENT if that process has no such key. */
	int (*resolve)(struct sv_foreign_keys *keys, const struct sv_key_use *use, bool remote, struct iovec *piece);
	void (*release)(struct sv_foreign_keys *keys);
};

struct sv_pd {
	struct ibv_pd ibv; /* keys are checked against its handle, which a parent domain shares with its PD */
	struct sv_object object;
	struct ibv_parent_domain_init_attr parent; /* parent.pd is NULL in a plain PD */
	struct sv_foreign_keys *foreign_keys;
	uint32_t shared_as; /* its handle among all the holders of its context, or 0 */
	bool imported;
};

/* One open of an XRC domain. */
struct sv_xrcd {
	struct ibv_xrcd ibv;
	struct sv_object object;
	uint64_t domain; /* the same in every process that shares it; never 0 */
	int fd;          /* keeps the inode's number from being reused; -1 for a private domain */
};

/* The resource_type that a parent domain's allocator is given. */
enum sv_resource {
	SV_RESOURCE_QP = 1,
	SV_RESOURCE_SRQ,
	SV_RESOURCE_CQ,
};

/* A queue's entries, from the parent domain's allocator if there is one. */
struct sv_buffer {
	void *memory;
	struct sv_pd *lender; /* NULL if it came from the heap */
	size_t size;
	enum sv_resource resource;
};

static inline struct sv_pd *sv_pd_of(struct ibv_pd *pd)
{
	return (struct sv_pd *)pd;
}

static inline struct sv_xrcd *sv_xrcd_of(struct ibv_xrcd *xrcd)
{
	return (struct sv_xrcd *)xrcd;
}

/* The binding of a parent domain's thread domain, or NULL. `pd` may be NULL. */
static inline struct sv_binding *sv_pd_binding(struct ibv_pd *pd)
{
	return pd && sv_pd_of(pd)->parent.td ? &((struct sv_td *)sv_pd_of(pd)->parent.td)->binding : NULL;
}

int sv_pd_create(struct ibv_context *context, struct sv_pd **made);
int sv_parent_domain_create(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr,
			    struct sv_pd **made);
int sv_pd_destroy(struct sv_pd *pd);
int sv_td_create(struct ibv_context *context, const struct ibv_td_init_attr *attr, struct sv_td **made);
int sv_td_destroy(struct sv_td *td);

/* `pd` may be NULL. The memory is not cleared. Both leave every lock while they call a parent domain's allocator. */
int sv_buffer_create(struct sv_adapter *adapter, struct sv_buffer *buffer, struct ibv_pd *pd, size_t size,
		     enum sv_resource resource);
void sv_buffer_destroy(struct sv_buffer *buffer);
