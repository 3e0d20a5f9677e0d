/*
 * The rings that mlx5dv_init_obj() hands out. Each stands before an ordinary verbs object. Entries that the program
 * has announced in a doorbell record are posted to that object, and its completions are polled into the CQ's ring.
 *
 * One lock covers them all, and comes before every lock of libibverbs. The program needs none to use a ring.
 */
#pragma once

#include "base/lock.h"
#include "base/table.h"
#include "mlx5/wqe.h"
#include "verbs/vendor.h"

#include <endian.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum sv_ring_kind {
	SV_RING_CQ,
	SV_RING_SRQ,
	SV_RING_QP,
	SV_RING_KINDS,
};

/* The doorbell records of one object, and a CQ's register. Its entries begin on the next page. */
struct sv_doorbells {
	_Alignas(SV_CACHE_LINE) _Atomic __be32 record[2];
	uint8_t uar[MLX5_CQ_DOORBELL];
	_Atomic __be64 arm;
};

/* The page ends with a QP's BlueFlame register. Nothing reads it, since the record says as much. */
#define SV_DOORBELL_PAGE 4096
#define SV_BLUEFLAME_BYTES 512

struct sv_ring {
	TAILQ_ENTRY(sv_ring) link;
	void *object;
	struct ibv_context *context;
	struct sv_doorbells *doorbells; /* NULL for a CQ that mlx5dv_init_obj() has not seen */
	uint8_t *entries;
	size_t mapped;
	uint32_t id;
	uint32_t holds; /* verbs that are changing the object now */
	enum sv_ring_kind kind;
};

struct sv_cq_ring {
	struct sv_ring ring;
	uint32_t count, entry_size;
	uint32_t produced, produced_when_armed;
	bool ignores_overrun;
	bool may_read_tags, reads_tags;
};

/* The receives of a QP, taken in order, or of an SRQ, whose entries are linked. */
struct sv_receives {
	uint8_t *entries;
	uint32_t count, stride, max_sge;
	uint32_t depth, room; /* of the verbs queue */
	uint16_t taken, head;
};

/* What an SRQ that matches tags keeps for each of the program's indexes. */
struct sv_tag_slot {
	uint32_t handle;
	uint8_t message[SV_MAX_SCATTER_TO_CQE]; /* from the match until its completion is in the ring */
};

struct sv_srq_ring {
	struct sv_ring ring;
	struct sv_receives receives;
	struct sv_tag_slot *tags; /* NULL unless the SRQ matches tags */
	struct sv_scatter_to_cqe scatter;
	uint32_t unexpected; /* messages so far */
	uint32_t command_qp;
	uint16_t next_tag;
};

/* What a completion needs to know of the request that starts in a block. */
struct sv_send_slot {
	uint32_t ordinal;
	uint8_t opcode;
	bool signaled;
};

struct sv_qp_ring {
	struct sv_ring ring;
	enum ibv_qp_state state;     /* as the program last set it */
	struct sv_wqe_source source; /* its counter is the next block to read */
	uint32_t blocks, depth, max_sge;
	uint32_t posted, freed, last_signaled; /* ordinals in the verbs queue */
	struct sv_send_slot *slots;
	struct ibv_mr *region; /* over the send ring */
	struct sv_receives receives;
	struct sv_destination *destinations;
	bool stopped; /* a send has failed */
	bool failing; /* from the posting of `failure` until it has ended */
	uint32_t failing_ordinal;
	struct sv_why failure;
};

struct sv_rings {
	struct sv_lock lock;
	TAILQ_HEAD(, sv_ring) of_kind[SV_RING_KINDS];
	struct sv_table by_id;
	struct sv_cq_ring *busiest, *in_turn;
	uint32_t turns;
	_Atomic uint32_t mapped_count;
	atomic_bool program_moves_them;
	const struct sv_vendor_services *verbs;
};

extern struct sv_rings sv_rings;

/* A wr_id says whose entry it is, in decimal, so that its last five digits show the index in an explanation. */
enum sv_entry_use {
	SV_ENTRY_SEND,
	SV_ENTRY_RECEIVE,
	SV_ENTRY_TAG,
	SV_ENTRY_LIST_OPERATION,
};

#define SV_WR_ID_USE 100000
#define SV_WR_ID_RING 1000000

static inline uint64_t sv_wr_id(const struct sv_ring *ring, enum sv_entry_use use, uint16_t index)
{
	return (uint64_t)ring->id * SV_WR_ID_RING + (uint64_t)use * SV_WR_ID_USE + index;
}

/* Pairs with the barrier that the program puts between writing its entries and the record. */
static inline uint32_t sv_doorbell_read(const struct sv_ring *ring, unsigned which)
{
	return be32toh(atomic_load_explicit(&ring->doorbells->record[which], memory_order_acquire));
}

/* rings.c. These need no lock. */

/* Whether the run asked for the interface. Nothing else here may be used until this has been true. */
bool sv_rings_start(void);
/* A turn for a program that is polling. Returns the completions that it wrote. */
unsigned sv_rings_poll(void);
/* A hint that the program is about to write a request. */
void sv_rings_expect_send(void);
/* Only passes on what the program has written. */
void sv_rings_submit(void);
/* Leaves nothing for later, even if that means waiting for the lock. */
void sv_rings_catch_up(void);

/* From here on, all is called with the lock. */
struct sv_ring *sv_ring_find(enum sv_ring_kind kind, const void *object);
/* `size` is that of the struct which begins with the ring. NULL if memory is short. */
void *sv_ring_create(enum sv_ring_kind kind, size_t size, void *object, struct ibv_context *context);
int sv_ring_map(struct sv_ring *ring, size_t bytes);
/* `with_context` says that the verbs objects which the ring made are gone already. */
void sv_ring_destroy(struct sv_ring *ring, bool with_context);

/* cq.c */
int sv_cq_ring_expose(struct ibv_cq *cq, struct mlx5dv_cq *out);
/* Polls the CQ once. Returns the completions that it took. */
unsigned sv_cq_ring_fill(struct sv_cq_ring *cq);
void sv_cq_ring_take_doorbell(struct sv_cq_ring *cq);

/* qp.c */
int sv_qp_ring_expose(struct ibv_qp *qp, struct mlx5dv_qp *out);
/* Returns whether it took any. */
bool sv_qp_ring_take_sends(struct sv_qp_ring *qp);
/* False if the program did not ask for this completion. */
bool sv_qp_ring_complete_send(struct sv_qp_ring *qp, const struct ibv_wc *wc, uint16_t counter, struct mlx5_cqe64 *cqe);
void sv_qp_ring_modified(struct sv_qp_ring *qp, bool was_reset);
void sv_qp_ring_end(struct sv_qp_ring *qp, bool with_context);

/* receive.c */
void sv_receives_size(struct sv_receives *receives, uint32_t depth, uint32_t max_sge, bool linked);
void sv_qp_ring_take_receives(struct sv_qp_ring *qp);
int sv_srq_ring_expose(struct ibv_srq *srq, struct mlx5dv_srq *out);
void sv_srq_ring_take_receives(struct sv_srq_ring *srq);
int sv_srq_ring_operate(struct ibv_qp *qp, uint16_t counter, struct sv_parsed_wqe *parsed, struct sv_why *why);

/* address.c */
int sv_av_expose(struct ibv_ah *ah, struct mlx5dv_ah *out);
void sv_avs_forget(const struct ibv_context *context);
int sv_destination_find(struct sv_qp_ring *qp, const struct mlx5_wqe_av *av, struct ibv_ah **ah, struct sv_why *why);
void sv_destinations_forget(struct sv_qp_ring *qp, bool with_context);

/* ucx.c */
void sv_ucx_hide_failed_removal(struct ibv_wc *wc);
