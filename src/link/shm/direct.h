/* Single copies between two processes' registered memory, checked against the records that the owner publishes. */
#pragma once

#include "base/key.h"
#include "link/shm/shm.h"

enum sv_direction {
	SV_DIRECT_WRITE, /* into the peer, by an rkey */
	SV_DIRECT_READ,  /* out of it, by an rkey */
	SV_DIRECT_FETCH, /* out of it, by the lkey that its own request gave */
};

/* The peer's memory, and the peer's QP that gives the right to it. */
struct sv_remote_range {
	uint32_t qp_num;
	uint32_t qp_version;   /* of its record, when that was found in order */
	struct sv_key_use use; /* the PD is taken from the QP's record */
};

/* Finds out, once a peer has greeted, whether each side may copy. */
void sv_direct_probe(struct sv_peer *peer);

/* The peer's records, if this process can copy to and from it now; otherwise NULL. */
const struct sv_records *sv_direct_records(const struct sv_peer *peer);

/* Whether the key covers the range. */
bool sv_direct_check(const struct sv_peer *peer, const struct sv_remote_range *range);

/*
 * Copies between the pieces and the range, which are equally long; the last byte is stored last. False if that was
 * refused, failed or was cut short, when any part may have been copied, but for the last byte.
 */
bool sv_direct_copy(struct sv_peer *peer, const struct sv_remote_range *range, enum sv_direction direction,
		    const struct iovec *pieces, unsigned count);

/*
 * Fetches up to SV_HAZARD_PARTS ranges under the key in `range`, each into its piece, with one system call. Returns how
 * many were copied whole, counting from the first. The next may have been copied in part.
 */
unsigned sv_direct_fetch_list(struct sv_peer *peer, struct sv_remote_range range, const uint64_t *iovas,
			      const struct iovec *pieces, unsigned count);

/* The wait for the peers that copy under a withdrawn key, or through a withdrawn QP. If both are 0, for any that copy.
 */
struct sv_revocation {
	uint32_t key_index, qp_num;
	/* The copy that is being waited for. The rest starts as zeros. */
	const struct sv_peer *peer; /* only compared, since it may go while the lock is left */
	uint32_t busy;
	pid_t pid;
	sv_time since;
	bool active;
};

/* Whether no such copy remains. If one does, call sv_direct_await(), which needs no lock, and then this again. */
bool sv_direct_revoke(struct sv_shm *shm, struct sv_revocation *revocation);
void sv_direct_await(struct sv_revocation *revocation);
