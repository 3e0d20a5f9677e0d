/* The layouts of rsockets' private data, table entries and datagram headers. */
#include "rsocket/wire.h"

#include <string.h>

enum {
	HELLO_VERSION = 1,
	HELLO_BIG_ENDIAN = 1 << 0,
	HELLO_HAS_MAPPINGS = 1 << 1,
	/* Up to this many mapping slots are stated exactly; above, the low seven bits count units of 256. */
	EXACT_SLOTS = 128,
	INTRO_TAG = 0x55555555,
	INTRO_FIXED_BYTES = 12,
	QPN_MASK = 0xffffff,
};

static const uint8_t ipv4_prefix[12] = { [10] = 0xff, [11] = 0xff };

static void put(uint8_t *out, size_t width, bool big_endian, uint64_t value)
{
	for (size_t i = 0; i < width; i++)
		out[big_endian ? width - 1 - i : i] = (uint8_t)(value >> (8 * i));
}

static uint64_t get(const uint8_t *bytes, size_t width, bool big_endian)
{
	uint64_t value = 0;

	for (size_t i = 0; i < width; i++)
		value = value << 8 | bytes[big_endian ? i : width - 1 - i];
	return value;
}

void sv_rs_window_encode(const struct sv_rs_window *window, bool big_endian, uint8_t out[SV_RS_WINDOW_BYTES])
{
	put(out, 8, big_endian, window->addr);
	put(out + 8, 4, big_endian, window->rkey);
	put(out + 12, 4, big_endian, window->length);
}

struct sv_rs_window sv_rs_window_decode(const uint8_t bytes[SV_RS_WINDOW_BYTES], bool big_endian)
{
	return (struct sv_rs_window){
		.addr = get(bytes, 8, big_endian),
		.rkey = (uint32_t)get(bytes + 8, 4, big_endian),
		.length = (uint32_t)get(bytes + 12, 4, big_endian),
	};
}

void sv_rs_mapping_encode(const struct sv_rs_mapping *mapping, bool big_endian, uint8_t out[SV_RS_MAPPING_BYTES])
{
	put(out, 8, big_endian, mapping->offset);
	sv_rs_window_encode(&mapping->window, big_endian, out + 8);
}

struct sv_rs_mapping sv_rs_mapping_decode(const uint8_t bytes[SV_RS_MAPPING_BYTES], bool big_endian)
{
	return (struct sv_rs_mapping){ get(bytes, 8, big_endian), sv_rs_window_decode(bytes + 8, big_endian) };
}

uint32_t sv_rs_mapping_slots(uint32_t wanted)
{
	if (wanted < 256)
		return (uint32_t)sv_min(wanted, EXACT_SLOTS);
	return (uint32_t)sv_min(wanted, SV_RS_MAX_MAPPINGS) / 256 * 256;
}

void sv_rs_hello_encode(const struct sv_rs_hello *hello, uint8_t out[SV_RS_HELLO_BYTES])
{
	uint32_t slots = hello->mapping_slots;

	memset(out, 0, SV_RS_HELLO_BYTES);
	out[0] = HELLO_VERSION;
	out[1] = HELLO_HAS_MAPPINGS | (hello->big_endian ? HELLO_BIG_ENDIAN : 0);
	put(out + 2, 2, true, hello->credits);
	out[7] = (uint8_t)(slots <= EXACT_SLOTS ? slots : EXACT_SLOTS + slots / 256);
	sv_rs_window_encode(&hello->table, true, out + 8);
	sv_rs_window_encode(&hello->first, true, out + 24);
}

bool sv_rs_hello_decode(const uint8_t *bytes, size_t length, struct sv_rs_hello *out)
{
	if (length < SV_RS_HELLO_BYTES || bytes[0] != HELLO_VERSION)
		return false;
	uint32_t slots = bytes[1] & HELLO_HAS_MAPPINGS ? bytes[7] : 0;

	*out = (struct sv_rs_hello){
		.big_endian = bytes[1] & HELLO_BIG_ENDIAN,
		.credits = (uint16_t)get(bytes + 2, 2, true),
		.mapping_slots = slots <= EXACT_SLOTS ? slots : (slots - EXACT_SLOTS) * 256,
		.table = sv_rs_window_decode(bytes + 8, true),
		.first = sv_rs_window_decode(bytes + 24, true),
	};
	/* Two windows are on offer at a time, and an empty one would never be used up. */
	return out->table.length >= 2 && out->first.length > 0;
}

bool sv_rs_address_is_ipv4(const struct sv_rs_address *address)
{
	return memcmp(address->ip, ipv4_prefix, sizeof(ipv4_prefix)) == 0;
}

bool sv_rs_address_equal(const struct sv_rs_address *a, const struct sv_rs_address *b)
{
	return a->port == b->port && memcmp(a->ip, b->ip, sizeof(a->ip)) == 0;
}

static size_t ip_bytes(bool ipv4)
{
	return ipv4 ? 4 : 16;
}

size_t sv_rs_intro_encode(const struct sv_rs_intro *intro, const struct sv_rs_address *source,
			  uint8_t out[SV_RS_INTRO_MAX_BYTES])
{
	bool ipv4 = sv_rs_address_is_ipv4(source);
	size_t width = ip_bytes(ipv4);

	put(out, 4, true, INTRO_TAG);
	out[4] = ipv4 ? 4 : 6;
	out[5] = intro->has_data ? SV_RS_DATA : SV_RS_CONTROL;
	out[6] = (uint8_t)(INTRO_FIXED_BYTES + width);
	out[7] = 0;
	put(out + 8, 4, true, intro->qpn & QPN_MASK);
	memcpy(out + INTRO_FIXED_BYTES, source->ip + sizeof(source->ip) - width, width);
	return INTRO_FIXED_BYTES + width;
}

size_t sv_rs_intro_decode(const uint8_t *bytes, size_t length, bool ipv4, struct sv_rs_intro *out)
{
	size_t header = INTRO_FIXED_BYTES + ip_bytes(ipv4);

	if (length < header || get(bytes, 4, true) != INTRO_TAG || bytes[4] != (ipv4 ? 4 : 6) || bytes[6] != header)
		return 0;
	if (bytes[5] != SV_RS_DATA && bytes[5] != SV_RS_CONTROL)
		return 0;
	*out = (struct sv_rs_intro){ bytes[5] == SV_RS_DATA, (uint32_t)get(bytes + 8, 4, true) & QPN_MASK };
	return header;
}

/* Version, length and port; then for IPv6 a flow label; then the address. */
static size_t source_bytes(bool ipv4)
{
	return (ipv4 ? 4 : 8) + ip_bytes(ipv4);
}

size_t sv_rs_source_encode(const struct sv_rs_address *source, uint8_t out[SV_RS_SOURCE_MAX_BYTES])
{
	bool ipv4 = sv_rs_address_is_ipv4(source);
	size_t header = source_bytes(ipv4);
	size_t width = ip_bytes(ipv4);

	out[0] = ipv4 ? 4 : 6;
	out[1] = (uint8_t)header;
	put(out + 2, 2, true, source->port);
	put(out + 4, 4, true, 0);
	memcpy(out + header - width, source->ip + sizeof(source->ip) - width, width);
	return header;
}

size_t sv_rs_source_decode(const uint8_t *bytes, size_t length, struct sv_rs_address *out)
{
	if (length == 0 || (bytes[0] != 4 && bytes[0] != 6))
		return 0;
	size_t header = source_bytes(bytes[0] == 4);
	size_t width = ip_bytes(bytes[0] == 4);

	if (length < header || bytes[1] != header)
		return 0;
	*out = (struct sv_rs_address){ .port = (uint16_t)get(bytes + 2, 2, true) };
	memcpy(out->ip, ipv4_prefix, sizeof(ipv4_prefix));
	memcpy(out->ip + sizeof(out->ip) - width, bytes + header - width, width);
	return header;
}
