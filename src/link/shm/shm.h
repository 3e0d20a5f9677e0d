/* One shard's shared-memory links: a pair of rings for each endpoint that it talks to, and a socket as its doorbell. */
#pragma once

#include "link/fabric.h"
#include "link/public.h"
#include "link/shm/pacing.h"
#include "os/poller.h"
#include "packet/pkt.h"

#include <sys/queue.h>

/* The most payload in one frame: fewer headers, against an earlier start for the reader. */
#define SV_SHM_MAX_PAYLOAD 32768

struct sv_peer;
struct sv_shm;

/* What the link tells its user. */
struct sv_shm_user {
	/* False leaves the packet with the link, and is allowed only if `may_wait`. */
	bool (*deliver)(struct sv_shm *shm, const struct sv_pkt *pkt, unsigned slot, uint8_t device, bool may_wait);
	/* sv_peer_receive(), or a version of it that takes some frames itself. */
	unsigned (*receive)(struct sv_peer *peer);
	/* That process is gone, and all that it sent has been delivered. Its links are still there for the first, but
	 * not the second. */
	void (*ending)(struct sv_shm *shm, unsigned slot);
	void (*died)(struct sv_shm *shm, unsigned slot);
	void (*dropped)(struct sv_shm *shm,
			unsigned slot);   /* that process dropped packets, and had no room to say so */
	void (*wake)(struct sv_shm *shm); /* the doorbell for frames from this process. It is called without that
					     shard's lock. */
};

/* Where a peer's next frame will appear, and the stamp that it will have. */
struct sv_rx_cursor {
	const _Atomic uint32_t *cell;
	uint32_t stamp;
	struct sv_peer *peer;
};

struct sv_shm {
	unsigned count;
	struct sv_peer *touched; /* peers that were sent frames and may need waking */
	struct sv_peer *owing;   /* peers whose ACK is being kept back */
	bool acks_to_weigh;      /* one of those ACKs may be too urgent to keep */
	unsigned holding;        /* queues of frames that have been set aside */
	uint32_t writes;         /* short WRITEs that the user has executed */
	bool touched_local;      /* one of the touched peers is in this process */
	uint8_t shard;
	struct sv_shm_user user;
	struct sv_fabric *fabric;
	struct sv_poller *poller;
	struct sv_public *public;
	int public_fd;
	int pages_fd; /* under --map-memory; otherwise -1 */

	struct sv_watch listener;
	LIST_HEAD(, sv_peer) peers;
	bool receiving;
	struct sv_pacing pacing;
	sv_time deaf_since; /* out of descriptors, so not accepting for now; or 0 */
	uint8_t borrowed;   /* a bit for each shard whose name leads to this one */
	struct sv_peer *by_endpoint[SV_ENDPOINTS];
	uint8_t borrowers[SV_ENDPOINTS]; /* how many shards before an endpoint the one is that has its QP numbers */
	struct sv_rx_cursor cursors[2 * SV_ENDPOINTS]; /* two processes that connect at once keep both links */
};

/* The caller has filled in `shard` to `pages_fd`. Returns 0 or an errno. */
int sv_shm_open(struct sv_shm *shm);
void sv_shm_close(struct sv_shm *shm);
/* In a forked child: closes descriptors, and changes nothing that the parent shares. */
void sv_shm_forget(struct sv_shm *shm);

/* Leads peers here who look for the QPs of a later shard. Returns 0 or an errno. */
int sv_shm_borrow(struct sv_shm *shm, unsigned shard);

/* The link that serves this endpoint's QP numbers, if there is one yet. */
static inline struct sv_peer *sv_shm_find(const struct sv_shm *shm, unsigned endpoint)
{
	return shm->by_endpoint[endpoint - shm->borrowers[endpoint]];
}

/* Connects without waiting for the other process. Returns NULL with errno set; ESRCH if nobody is there. */
sv_cold struct sv_peer *sv_shm_connect(struct sv_shm *shm, unsigned endpoint);
/* Links two shards of this process. The caller holds both their locks. Returns 0 or an errno. */
int sv_shm_connect_shards(struct sv_shm *a, struct sv_shm *b);
/* Accepts again after running out of descriptors. */
void sv_shm_listen_again(struct sv_shm *shm);

/* `path` goes with a datagram or a packet from the wire, and is NULL otherwise. */
enum sv_sent sv_shm_send(struct sv_peer *peer, const struct sv_pkt *pkt, const struct sv_path *path, uint8_t device);
/* Whether sv_shm_send() is sure to take this datagram. */
bool sv_shm_has_room(struct sv_peer *peer, const struct sv_pkt *pkt);
/* Whether the peer has taken all that it was sent. */
bool sv_shm_is_caught_up(const struct sv_peer *peer);
/* Tells a peer that packets were dropped, when a note did not fit. */
void sv_shm_report_drops(struct sv_peer *peer);
/* Whether a peer's ring has been full for so long that datagrams should be dropped rather than wait. */
bool sv_shm_is_stuck(struct sv_peer *peer);

/* Sends the ACKs that were kept back and are urgent, or with `idle` all of them. */
void sv_shm_send_due_acks(struct sv_shm *shm, bool idle);

/* Marks the kept ACKs that a request of the program's is likely to carry soon. Returns whether there is one. */
bool sv_shm_let_acks_linger(struct sv_shm *shm);
/* Wakes the peers that were sent frames and are asleep. */
void sv_shm_wake_peers(struct sv_shm *shm);

static sv_always_inline bool sv_shm_needs_flush(const struct sv_shm *shm, bool idle)
{
	return ((uintptr_t)shm->touched | shm->acks_to_weigh) || (idle && shm->owing);
}

/*
 * Delivers a batch from each ring, and takes the ACKs that peers are keeping back. A `patient` caller will be back, and
 * so leaves one that an answer is likely to carry. Returns the number of frames.
 */
unsigned sv_shm_receive_all(struct sv_shm *shm, bool patient);
/* Delivers all that has been sent so far on the links that it has, and lets nothing for `qp_num` wait. */
void sv_shm_drain(struct sv_shm *shm, uint32_t qp_num);
/* How many PSNs that endpoint's direct copies have used at one of this shard's QPs. */
uint32_t sv_shm_copied(const struct sv_shm *shm, unsigned endpoint, uint32_t qp_num, uint32_t life);
/* Whether a frame is waiting, for a user that returned false. */
bool sv_shm_has_input(const struct sv_shm *shm);

/* Wakes each peer that has left frames unread since the last call, awake or not; with `now`, any unread frames. */
void sv_shm_kick_stalled(struct sv_shm *shm, bool now);
