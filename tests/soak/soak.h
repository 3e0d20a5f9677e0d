/*
 * The soak: workers exchange checked traffic, all to all, while a supervisor kills and stops them. The supervisor
 * writes on a shared board what it is about to do, so a worker can tell a failure that was earned from one that was
 * not.
 */
#pragma once

#include "api/harness/harness.h"
#include "base/random.h"

#include <rdma/rdma_cma.h>
#include <stdatomic.h>

enum {
	WORKERS = 6,
	/* The longest that anything owed may take: a round, a connection, or the error after a death. */
	HANG_MS = 60000,
};

struct post {
	_Atomic uint32_t life;                /* goes up before each kill */
	_Atomic uint32_t listening;           /* the life that has got that far */
	_Atomic uint32_t overstays;           /* odd while stopped for so long that another host may give up on it */
	_Atomic uint64_t xrc_srq;             /* a life in the upper half, and its SRQ's number */
	_Atomic uint64_t rounds[WORKERS];     /* completed with each other worker */
	_Atomic uint64_t xrc_rounds[WORKERS]; /* likewise, on the same host */
	_Atomic uint64_t bytes;
};

struct board {
	uint64_t seed;
	bool two_hosts;
	_Atomic bool finished;
	struct post posts[WORKERS];
};

extern struct board *board;

/* In a worker: which one, and which of its lives. */
extern unsigned self;
extern uint32_t own_life;

static inline unsigned host_of(unsigned worker)
{
	return board->two_hosts ? worker % 2 : 0;
}

static inline bool has_died(unsigned worker, uint32_t life)
{
	return board->posts[worker].life != life;
}

/* Lengths from 1 to `most`, as many small as large. */
static inline uint32_t length_for(uint64_t key, uint32_t most)
{
	struct sv_random random = { key };

	return 1 + sv_random_below(&random, 1 + ((most - 1) >> sv_random_below(&random, 14)));
}

/* worker.c */
void work(void);

/* links.c: RC connections, made through rdma_cm. */
void links_open(struct rdma_event_channel *channel, struct ibv_cq *cq);
void links_on_event(struct rdma_cm_event *event);
void links_on_completion(const struct ibv_wc *wc);
/* Connects to workers that are new, and minds the deadlines. */
void links_tend(void);

/* xrc_lane.c: XRC messages within a host, through a domain that all its workers hold. */
void xrc_lanes_open(struct ibv_cq *cq);
void xrc_lanes_on_completion(const struct ibv_wc *wc);
void xrc_lanes_tend(void);
