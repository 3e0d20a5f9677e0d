/*
 * The flow control of a stream: what a peer's message means, what may be sent, and what the peer is owed. Pure.
 *
 * Each side receives into a ring, and lends it to the other a half at a time by writing a window into the other's
 * table. A sender fills a window to its end before it starts the next, so the ring holds plain consecutive bytes.
 */
#pragma once

#include "rsocket/wire.h"

enum {
	SV_RS_WINDOWS = 2
};

struct sv_rs_flow {
	struct sv_rs_hello own;
	struct sv_rs_hello peer;
	const uint8_t *table;           /* ours, which the peer writes */
	struct sv_rs_mapping *mappings; /* copies of the entries that it has announced */

	struct sv_rs_window windows[SV_RS_WINDOWS]; /* what is left of those lent to us */
	uint32_t windows_got;
	uint32_t windows_filled;
	uint16_t messages_sent;
	uint16_t messages_allowed;

	uint64_t halves_lent;
	uint64_t bytes_arrived;
	uint64_t bytes_read;
	uint16_t messages_arrived;
	uint16_t messages_credited;
	bool peer_ended; /* it will send no more */
	bool peer_gone;  /* nor receive */
};

/* A credit message, and with it perhaps a window: that of the ring's `half`, to be written at `slot_addr`. */
struct sv_rs_credit {
	uint32_t message;
	bool has_window;
	unsigned half;
	uint64_t slot_addr;
};

static inline size_t sv_rs_table_bytes(uint32_t mapping_slots)
{
	return (size_t)SV_RS_WINDOWS * SV_RS_WINDOW_BYTES + (size_t)mapping_slots * SV_RS_MAPPING_BYTES;
}

/* `own->first` is the first half of the ring. `mappings` is zeroed, with room for `own->mapping_slots`. */
void sv_rs_flow_init(struct sv_rs_flow *flow, const struct sv_rs_hello *own, const uint8_t *table,
		     struct sv_rs_mapping *mappings);
void sv_rs_flow_meet(struct sv_rs_flow *flow, const struct sv_rs_hello *peer);

/* Takes a message that came with a WRITE of `written` bytes. False if it breaks the protocol. */
bool sv_rs_flow_input(struct sv_rs_flow *flow, uint32_t message, uint32_t written);

/* Where the next data message may go. The length is 0 if there is no window or no credit. */
struct sv_rs_window sv_rs_flow_room(const struct sv_rs_flow *flow);
void sv_rs_flow_sent(struct sv_rs_flow *flow, uint32_t length);

/* The rest of the peer's mapping that holds `offset`. The length is 0 if none does. */
struct sv_rs_window sv_rs_flow_mapped(const struct sv_rs_flow *flow, uint64_t offset);
uint64_t sv_rs_flow_mapping_addr(const struct sv_rs_flow *flow, uint32_t slot);

/* False if the peer is owed nothing. Otherwise the caller must send `out`. */
bool sv_rs_flow_take_credit(struct sv_rs_flow *flow, struct sv_rs_credit *out);

static inline uint32_t sv_rs_flow_ring_bytes(const struct sv_rs_flow *flow)
{
	return SV_RS_WINDOWS * flow->own.first.length;
}

static inline uint32_t sv_rs_flow_unread(const struct sv_rs_flow *flow)
{
	return (uint32_t)(flow->bytes_arrived - flow->bytes_read);
}
