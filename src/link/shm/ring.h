/*
 * The memory that two processes share, and the single-producer ring in it. Each process writes only its own side.
 *
 * A frame takes whole cells, and begins with a stamp: its position, plus one. The reader watches the next cell for the
 * stamp that it expects, so a small frame costs one cache line and no index is read on the way.
 */
#pragma once

#include "base/records.h"

#include <stdatomic.h>
#include <sys/uio.h>

/*
 * A long ring keeps the two copies of a large message apart, which makes them half as fast again. Only long frames go
 * past its first cells, so a link that has none takes less memory.
 */
#define SV_RING_CELLS 8192U
#define SV_FIRST_CELLS 4096U
#define SV_LONG_FRAME_CELLS 32U
#define SV_RING_ALIGN 128 /* processors fetch lines in pairs */
#define SV_HAZARD_PARTS 7
/* Shared lines to write, against pausing a QP whose number happens to share a bit. */
#define SV_PAUSE_WORDS 8

struct sv_cell {
	_Alignas(SV_CACHE_LINE) _Atomic uint32_t stamp;
	uint8_t rest[SV_CACHE_LINE - sizeof(uint32_t)];
};

/* Announces a direct copy to the process whose memory it touches. See link/shm/direct.c. */
struct sv_hazard {
	_Atomic uint32_t busy; /* a new odd number for each copy; even between them */
	_Atomic uint32_t key_index, qp_num;
	struct {
		_Atomic uintptr_t base; /* the one thing that the other process writes here: it zeroes the first */
		_Atomic size_t length;
	} remote[SV_HAZARD_PARTS]; /* laid out as struct iovec, for the kernel to read */
};

_Static_assert(sizeof(struct sv_hazard) <= SV_RING_ALIGN, "a larger hazard would move what follows it");

struct sv_side {
	/* Of the ring that this side reads. */
	_Alignas(SV_RING_ALIGN) _Atomic uint32_t consumed;
	_Atomic uint32_t fetched;  /* bytes of by-reference payloads in the frames consumed */
	_Atomic uint32_t fetching; /* it is busy with a by-reference payload, not absent */

	/* An ACK that no frame carries yet, or 0. It outlives this side's process, and the other reads it only if late.
	 */
	_Alignas(SV_RING_ALIGN) _Atomic uint64_t kept_ack;
	_Atomic uint64_t lingering_ack; /* the same, if an answer is likely to carry it */

	_Alignas(SV_RING_ALIGN) struct sv_hazard hazard;

	_Alignas(SV_RING_ALIGN) _Atomic uint32_t invites; /* it can wait out the other side's direct copies */
	_Atomic uint32_t can_copy;                        /* it can copy from the other side's memory */
	_Atomic uint32_t wants_room;
	_Atomic uint32_t drops;   /* times that it dropped packets, and had no room to say whose */
	_Atomic uint32_t holding; /* it has set frames aside: see link/shm/held.c */
	_Atomic uint64_t
		paused[SV_PAUSE_WORDS]; /* a bit for each QP number, modulo their count, that has too many of those */

	/* By the other side's QP. Only the pages that are used take memory. */
	_Alignas(4096) struct sv_copied copied[SV_NUMBERS_PER_SLOT];

	_Alignas(4096) struct sv_cell cells[SV_RING_CELLS];
};

struct sv_pair {
	struct sv_side side[2]; /* the connecting process's, and the other's */
};

static inline unsigned sv_pause_word(uint32_t qp_num)
{
	return qp_num / 64 % SV_PAUSE_WORDS;
}

static inline uint32_t sv_ring_stamp(uint32_t position)
{
	return position + 1;
}

static inline struct sv_cell *sv_ring_cell(struct sv_side *side, uint32_t position)
{
	return &side->cells[position % SV_RING_CELLS];
}

/* Publishes a frame of `cells` cells at `position`. The cell after it must be free too. If that may hold payload from
 * an earlier lap, the payload could pass for the next stamp. */
static sv_always_inline void sv_ring_publish(struct sv_side *side, uint32_t position, uint32_t cells,
					     bool may_be_forged)
{
	_Atomic uint32_t *next = &sv_ring_cell(side, position + cells)->stamp;

	if (may_be_forged &&
	    sv_unlikely(atomic_load_explicit(next, memory_order_relaxed) == sv_ring_stamp(position + cells)))
		atomic_store_explicit(next, position + cells, memory_order_relaxed);
	/* Pairs with the acquire in sv_rx_cursor_has_frame(): whoever sees the stamp sees the whole frame. */
	atomic_store_explicit(&sv_ring_cell(side, position)->stamp, sv_ring_stamp(position), memory_order_release);
}
