/*
 * The file behind a context's cmd_fd: a memfd that lists the context's PDs and holds its device memory. Whoever is
 * given the descriptor can import them, and they last as long as any process has it, as they do in the kernel.
 *
 * These are for a control call, and leave the shards' locks meanwhile. Those that return an int give an errno.
 */
#pragma once

#include "datapath/datapath.h"

/* What the file says of a PD or of device memory. */
struct sv_shared_object {
	uint32_t handle; /* 0 in a free entry */
	uint32_t kind;   /* enum sv_kind */
	/* Of a PD: the process that allocated it, where its records are, and a digest of their secret. */
	int64_t pid;
	uint64_t records, digest;
	/* Of device memory: its place in the file. */
	uint64_t offset, length;
};

/* Makes the file of a new context. Returns its descriptor, or -1 with errno set. */
int sv_context_file_create(const struct sv_device *device, uint64_t *id);
/* Finds out which context and device of this fabric a descriptor stands for, or says in `why` that it is none. */
int sv_context_file_identify(struct sv_node *node, int fd, uint64_t *id, struct sv_device **device);

/* Lists an object, and gives it `length` bytes. Its handle is raised above all that the context has had. */
int sv_context_file_add(struct ibv_context *context, struct sv_shared_object *object);
bool sv_context_file_find(struct ibv_context *context, enum sv_kind kind, uint32_t handle,
			  struct sv_shared_object *object);
/* Also gives back its bytes. */
void sv_context_file_remove(struct ibv_context *context, enum sv_kind kind, uint32_t handle);
