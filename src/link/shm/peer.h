/* One link to a shard of another process, or of this one. Shared by the files of the shared-memory link. */
#pragma once

#include "link/shm/long_copy.h"
#include "link/shm/ring.h"
#include "link/shm/shm.h"

/* More frames than this, written with none read in between, are a stream. */
#define SV_STREAM_FRAMES 8

struct sv_peer {
	struct sv_side *mine, *theirs;  /* the same, on the link to this process; NULL until it has greeted */
	const struct sv_public *public; /* NULL until it has greeted */
	const _Atomic uint32_t *sleep;  /* its shard's, in there */
	struct sv_shm *shm;
	struct sv_rx_cursor *cursor;
	uint32_t written, room_until; /* positions in my ring */
	uint32_t read;                /* in theirs */
	uint32_t rung_sleep;          /* the sleep that the doorbell was last rung for */
	uint64_t ack;                 /* kept back, in the form of a frame's field; or 0 */
	uint32_t payload_until;       /* from here on every cell of my ring starts with an old stamp */
	uint32_t expected;            /* cells that their stream is likely to have filled by the next batch */
	uint32_t batch_bytes;         /* of payload in the batch in hand, short frames aside */
	bool ack_is_urgent;           /* it answers much, whose sender may be waiting with a full queue */
	uint8_t looks_at_ack;         /* for which their kept ACK has been left to linger */

	uint32_t burst; /* frames written since one was read */
	uint16_t ack_serial;
	uint16_t endpoint;
	uint8_t slot;
	bool streaming;
	bool offered; /* their next frame has been offered, and must wait */
	bool touched, owing, can_copy;
	struct sv_peer
		*local; /* within this process: the link's other end, which is this one if it leads to the same shard */
	uint32_t hazard_count;             /* odd while the hazard is up */
	struct sv_peer_mappings *mappings; /* of its pages, if it runs under --map-memory; otherwise NULL */
	struct sv_peer *twin;              /* a later link to the same endpoint, which only the other end writes on */
	struct sv_peer *next_touched, *next_owing;

	uint32_t fetched;                   /* bytes of their by-reference payloads */
	uint32_t referred, fetched_by_them; /* bytes of mine, and how many they had fetched when last asked */
	bool refused;                       /* the last frame was not taken for a reason other than room */
	LIST_HEAD(, sv_held_queue) held;
	struct sv_long_copy long_copy;
	uint64_t last_kept_ack;
	struct {
		uint32_t writes, written;
		uint16_t ack_serial;
	} weighed; /* when sv_shm_let_acks_linger() last found a new ACK */
	uint32_t drops_seen;
	uint32_t waited_busy; /* the copy of theirs that a revocation last waited out */
	uint32_t kick_at;     /* how far they had read when last seen to be behind */
	uint8_t kick_step;
	uint32_t full_at;
	sv_time full_since, held_since;
	pid_t pid; /* 0 if it cannot be seen from here */
	struct sv_pair *pair;
	struct sv_watch watch;
	LIST_ENTRY(sv_peer) link;
};

static sv_always_inline bool sv_rx_cursor_has_frame(const struct sv_rx_cursor *cursor)
{
	return atomic_load_explicit(cursor->cell, memory_order_acquire) == cursor->stamp;
}

static inline struct sv_peer *sv_shm_peer(struct sv_shm *shm, unsigned endpoint)
{
	return sv_likely(shm->by_endpoint[endpoint] != NULL) ? shm->by_endpoint[endpoint]
							     : sv_shm_connect(shm, endpoint);
}

/* Odd while it sleeps: see `sleep` in link/public.h. */
static sv_always_inline uint32_t sv_peer_sleep(const struct sv_peer *peer)
{
	/* One that has not greeted yet looks at the ring when it does, and is rung until then in case it just has. */
	return sv_likely(peer->sleep != NULL) ? atomic_load_explicit(peer->sleep, memory_order_relaxed)
					      : (peer->rung_sleep | 1) + 2;
}

/* Whether it may be polling, and would then be best served by an ACK that waits for a reply. */
static sv_always_inline bool sv_peer_can_wait(const struct sv_peer *peer)
{
	return !peer->local && !(sv_peer_sleep(peer) & 1);
}

/* Starts reading a peer whose sides are set. */
void sv_peer_watch_ring(struct sv_peer *peer);
/* Gives a batch of its frames to the user's `deliver`. Returns their number. */
unsigned sv_peer_receive(struct sv_peer *peer);
/* Delivers all that is in its ring now, and lets no frame wait there. */
void sv_peer_drain(struct sv_peer *peer);
/* Stops listening to a peer that broke the rules. It then counts as dead. */
void sv_peer_cut_off(struct sv_peer *peer);
/* Wakes it if it is asleep. */
void sv_peer_wake(struct sv_peer *peer);
