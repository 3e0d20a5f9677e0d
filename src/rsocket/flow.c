/* A stream's windows, credits and mappings. Nothing that a peer says can move an index outside our own memory. */
#include "rsocket/flow.h"

void sv_rs_flow_init(struct sv_rs_flow *flow, const struct sv_rs_hello *own, const uint8_t *table,
		     struct sv_rs_mapping *mappings)
{
	*flow = (struct sv_rs_flow){ .own = *own, .table = table, .mappings = mappings, .halves_lent = 1 };
}

void sv_rs_flow_meet(struct sv_rs_flow *flow, const struct sv_rs_hello *peer)
{
	flow->peer = *peer;
	flow->windows[0] = peer->first;
	flow->windows_got = 1;
	flow->messages_allowed = peer->credits;
}

static bool take_data(struct sv_rs_flow *flow, uint32_t length)
{
	if (flow->peer_ended || length > flow->halves_lent * flow->own.first.length - flow->bytes_arrived)
		return false;
	flow->bytes_arrived += length;
	flow->messages_arrived++;
	return true;
}

static bool take_window(struct sv_rs_flow *flow)
{
	size_t slot = flow->windows_got % SV_RS_WINDOWS;
	struct sv_rs_window window = sv_rs_window_decode(flow->table + slot * SV_RS_WINDOW_BYTES, flow->own.big_endian);

	if (flow->windows_got - flow->windows_filled == SV_RS_WINDOWS || window.length == 0)
		return false;
	flow->windows[slot] = window;
	flow->windows_got++;
	return true;
}

static bool take_mapping(struct sv_rs_flow *flow, uint32_t slot)
{
	if (slot >= flow->own.mapping_slots)
		return false;
	flow->mappings[slot] = sv_rs_mapping_decode(flow->table + sv_rs_table_bytes(slot), flow->own.big_endian);
	return true;
}

bool sv_rs_flow_input(struct sv_rs_flow *flow, uint32_t message, uint32_t written)
{
	uint32_t argument = sv_rs_message_argument(message);

	switch (sv_rs_message_kind(message)) {
	case SV_RS_DATA:
		return take_data(flow, argument);
	case SV_RS_CREDIT:
		flow->messages_allowed = (uint16_t)argument;
		/* Only now is the slot known to be whole; looking at any other time could catch it half written. */
		return written == 0 || take_window(flow);
	case SV_RS_MAPPING:
		return take_mapping(flow, argument);
	case SV_RS_CONTROL:
		flow->peer_gone |= argument == SV_RS_GOODBYE;
		flow->peer_ended |= argument == SV_RS_GOODBYE || argument == SV_RS_END_OF_DATA;
		return true;
	default:
		return false;
	}
}

struct sv_rs_window sv_rs_flow_room(const struct sv_rs_flow *flow)
{
	if (flow->windows_filled == flow->windows_got || flow->messages_sent == flow->messages_allowed)
		return (struct sv_rs_window){ 0 };
	return flow->windows[flow->windows_filled % SV_RS_WINDOWS];
}

void sv_rs_flow_sent(struct sv_rs_flow *flow, uint32_t length)
{
	struct sv_rs_window *window = &flow->windows[flow->windows_filled % SV_RS_WINDOWS];

	flow->messages_sent++;
	window->addr += length;
	window->length -= length;
	if (window->length == 0)
		flow->windows_filled++;
}

struct sv_rs_window sv_rs_flow_mapped(const struct sv_rs_flow *flow, uint64_t offset)
{
	for (uint32_t i = 0; i < flow->own.mapping_slots; i++) {
		const struct sv_rs_mapping *mapping = &flow->mappings[i];
		uint64_t skip = offset - mapping->offset;

		if (offset >= mapping->offset && skip < mapping->window.length)
			return (struct sv_rs_window){ mapping->window.addr + skip, mapping->window.rkey,
						      mapping->window.length - (uint32_t)skip };
	}
	return (struct sv_rs_window){ 0 };
}

uint64_t sv_rs_flow_mapping_addr(const struct sv_rs_flow *flow, uint32_t slot)
{
	return flow->peer.table.addr + (uint64_t)flow->peer.table.length * SV_RS_WINDOW_BYTES +
	       (uint64_t)slot * SV_RS_MAPPING_BYTES;
}

bool sv_rs_flow_take_credit(struct sv_rs_flow *flow, struct sv_rs_credit *out)
{
	bool half_is_free =
		(flow->halves_lent + 1) * flow->own.first.length <= flow->bytes_read + sv_rs_flow_ring_bytes(flow);
	uint16_t uncredited = (uint16_t)(flow->messages_arrived - flow->messages_credited);

	if (flow->peer_ended || (!half_is_free && uncredited < flow->own.credits / 2))
		return false;
	/* Unread bytes take no room but the ring's, so a message is credited as soon as it has arrived. */
	flow->messages_credited = flow->messages_arrived;
	*out = (struct sv_rs_credit){
		.message = sv_rs_message(SV_RS_CREDIT, (uint16_t)(flow->messages_arrived + flow->own.credits)),
		.has_window = half_is_free,
		.half = (unsigned)(flow->halves_lent % SV_RS_WINDOWS),
		.slot_addr = flow->peer.table.addr + flow->halves_lent % flow->peer.table.length * SV_RS_WINDOW_BYTES,
	};
	flow->halves_lent += half_is_free;
	return true;
}
