/*
 * XRC domains and targets, across processes.
 *
 * A target QP lives in no process. Its attributes and its expected PSN are a record in a file of the fabric, and it
 * exists while any process holds its name. A request is executed by the process that owns the SRQ it names, with a
 * responder of its own that is brought up to date from the record. Only one process at a time can have the request with
 * the expected PSN, so the record needs no lock, and nothing has to be taken over when a process dies.
 */
#pragma once

#include "device/node.h"
#include "link/shm/shm.h"
#include "queue/qp.h"

/* Set in the number of a domain that is named by a file. */
#define SV_DOMAIN_SHARED (UINT64_C(1) << 63)

/* A process's targets. They and their SRQs are all on the first shard. */
struct sv_xrc {
	struct sv_node *node;
	struct sv_shm *shm;
	TAILQ_HEAD(, sv_target) targets;
	struct sv_target_table *tables[SV_SLOTS];
};

/* What one process has of a target. */
struct sv_target {
	struct sv_xrc *xrc;
	struct sv_target_record *record;
	uint64_t incarnation;
	uint32_t changes, resets;   /* of the record, as last seen */
	LIST_HEAD(, sv_qp) handles; /* empty if the process only serves it */
	TAILQ_ENTRY(sv_target) link;
	sv_time checked_at;
	sv_time waiting_since;
	uint32_t waiting_for;
	struct sv_qp_record unpublished; /* for one that is numbered in another slot */
	struct sv_qp responder;
};

void sv_xrc_init(struct sv_xrc *xrc, struct sv_node *node, struct sv_shm *shm);

/* Those that return an int give an errno, with the facts in sv_thread_why(). */
int sv_xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr, struct sv_xrcd **made);
int sv_xrcd_close(struct sv_xrcd *xrcd);

int sv_target_create(struct sv_xrc *xrc, struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
		     struct sv_qp **handle);
int sv_target_open(struct sv_xrc *xrc, struct ibv_context *context, const struct ibv_qp_open_attr *attr,
		   struct sv_qp **handle);
int sv_target_modify(struct sv_qp *handle, const struct ibv_qp_attr *attr, int mask);
/* The responder, brought up to date. */
struct sv_qp *sv_target_responder(struct sv_target *target);
void sv_target_close(struct sv_qp *handle);

/* The live target with this number, or NULL. */
struct sv_target *sv_target_find(struct sv_xrc *xrc, uint32_t qp_num);
/* The slot of some process that has a handle to it, or 0. */
unsigned sv_target_holder(struct sv_xrc *xrc, uint32_t qp_num);
/* Its responder here has executed a request, so the next may go to any process. */
void sv_target_advance(struct sv_target *target);
/* As sv_deliver(). */
bool sv_target_deliver(struct sv_target *target, const struct sv_pkt *pkt, bool may_wait);
/* Its responder here has raised an event, which every handle in every process gets. */
void sv_target_event(struct sv_target *target, enum ibv_event_type type);
void sv_target_tell_handles(struct sv_xrc *xrc, uint32_t qp_num, enum ibv_event_type type);

/* Before an SRQ goes: gives up any message that is being received into it. */
void sv_targets_forget_srq(struct sv_xrc *xrc, const struct sv_srq *srq);
/* Frees what the process has of a few targets that have ended. */
void sv_targets_sweep(struct sv_xrc *xrc);

/* When the process leaves the fabric, and in a forked child. */
void sv_xrc_close(struct sv_xrc *xrc, bool forked);
