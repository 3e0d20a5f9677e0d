/* The bytes that rsockets exchange, to and from plain values. Pure: every decoder takes untrusted input. */
#pragma once

#include "base/compiler.h"

enum {
	SV_RS_HELLO_BYTES = 40,
	SV_RS_WINDOW_BYTES = 16,
	SV_RS_MAPPING_BYTES = 24,
	SV_RS_INTRO_MAX_BYTES = 28,
	SV_RS_SOURCE_MAX_BYTES = 24,
	/* A datagram with its source header fits this. */
	SV_RS_DATAGRAM_BYTES = 2048,
	SV_RS_MAX_MAPPINGS = 127 << 8,
};

/* A stream message is the 32 bits of an immediate: three for its kind, then an argument. */
enum sv_rs_kind {
	SV_RS_DATA = 0,    /* how many bytes were written to the current window */
	SV_RS_CREDIT = 4,  /* how many data messages may have been sent in all, modulo 2^16; may carry a window */
	SV_RS_MAPPING = 6, /* which entry of the mapping table was written */
	SV_RS_CONTROL = 7, /* an sv_rs_control */
};

enum sv_rs_control {
	SV_RS_GOODBYE = 0,
	SV_RS_END_OF_DATA = 2,
};

#define SV_RS_ARGUMENT_BITS 29

static inline uint32_t sv_rs_message(enum sv_rs_kind kind, uint32_t argument)
{
	return (uint32_t)kind << SV_RS_ARGUMENT_BITS | argument;
}

static inline unsigned sv_rs_message_kind(uint32_t message)
{
	return message >> SV_RS_ARGUMENT_BITS;
}

static inline uint32_t sv_rs_message_argument(uint32_t message)
{
	return message & ((UINT32_C(1) << SV_RS_ARGUMENT_BITS) - 1);
}

/* Memory that the other side may write. */
struct sv_rs_window {
	uint64_t addr;
	uint32_t rkey;
	uint32_t length;
};

struct sv_rs_mapping {
	uint64_t offset;
	struct sv_rs_window window;
};

/* The private data of a connection request or reply. */
struct sv_rs_hello {
	bool big_endian;           /* the byte order in which the sender reads its table */
	uint16_t credits;          /* data messages that it can take at first */
	uint32_t mapping_slots;    /* these follow the window slots in its table */
	struct sv_rs_window table; /* `length` counts window slots */
	struct sv_rs_window first; /* where the stream's first bytes go */
};

void sv_rs_hello_encode(const struct sv_rs_hello *hello, uint8_t out[SV_RS_HELLO_BYTES]);
bool sv_rs_hello_decode(const uint8_t *bytes, size_t length, struct sv_rs_hello *out);

/* The largest number of mapping slots, not above `wanted`, that a hello can state. */
uint32_t sv_rs_mapping_slots(uint32_t wanted);

/* Table entries are in the byte order of the side that reads them. */
void sv_rs_window_encode(const struct sv_rs_window *window, bool big_endian, uint8_t out[SV_RS_WINDOW_BYTES]);
struct sv_rs_window sv_rs_window_decode(const uint8_t bytes[SV_RS_WINDOW_BYTES], bool big_endian);
void sv_rs_mapping_encode(const struct sv_rs_mapping *mapping, bool big_endian, uint8_t out[SV_RS_MAPPING_BYTES]);
struct sv_rs_mapping sv_rs_mapping_decode(const uint8_t bytes[SV_RS_MAPPING_BYTES], bool big_endian);

/* An IP address as a GID (IPv4 is ::ffff:a.b.c.d) and a port in host order. */
struct sv_rs_address {
	uint8_t ip[16];
	uint16_t port;
	unsigned scope; /* of a link-local address; never on the wire */
};

bool sv_rs_address_is_ipv4(const struct sv_rs_address *address);
bool sv_rs_address_equal(const struct sv_rs_address *a, const struct sv_rs_address *b);

/* What begins a datagram that goes by UDP, introducing its sender's UD QP. */
struct sv_rs_intro {
	bool has_data; /* if not, it answers one that had */
	uint32_t qpn;
};

/* These four return the header's length, and the decoders 0 for a bad one. */
size_t sv_rs_intro_encode(const struct sv_rs_intro *intro, const struct sv_rs_address *source,
			  uint8_t out[SV_RS_INTRO_MAX_BYTES]);
size_t sv_rs_intro_decode(const uint8_t *bytes, size_t length, bool ipv4, struct sv_rs_intro *out);

/* What begins a datagram that goes between UD QPs. */
size_t sv_rs_source_encode(const struct sv_rs_address *source, uint8_t out[SV_RS_SOURCE_MAX_BYTES]);
size_t sv_rs_source_decode(const uint8_t *bytes, size_t length, struct sv_rs_address *out);
