/*
 * The sockets that packets leave by. Each flow keeps to one, so its source port is steady and ECMP can spread the
 * flows. No send waits: a socket that has much queued holds its flows back instead.
 */
#pragma once

#include "packet/pkt.h"

/* The program's descriptors, against how many flows have a source port of their own. */
#define SV_UDP_MOST_SOURCES 128

struct sv_udp_source {
	int fd;
	uint16_t port; /* 0 until it is first needed */
	uint32_t buffer;
	uint32_t queued; /* no less than the kernel has charged to the buffer */
	uint32_t last_queued;
	sv_time stuck_since;
};

/* It starts zeroed. */
struct sv_udp_sources {
	unsigned count; /* for each IP version */
	struct sv_udp_source all[2][SV_UDP_MOST_SOURCES];
};

/* Returns NULL with errno set. `opened` says that the socket is new. */
struct sv_udp_source *sv_udp_source_for(struct sv_udp_sources *sources, const struct sv_pkt *pkt,
					const struct sv_path *path, bool *opened);

static inline void sv_udp_source_charge(struct sv_udp_source *source, uint32_t bytes)
{
	/* The kernel rounds a datagram up to a power of two, and adds its own records. */
	source->queued = (uint32_t)sv_min((uint64_t)source->queued + 2 * (uint64_t)bytes + 1024, source->buffer);
}

/* UC and UD get less, so that a flood leaves room for the rest. */
static inline bool sv_udp_source_has_room(const struct sv_udp_source *source, bool reliable)
{
	return source->queued < source->buffer / (reliable ? 2 : 4);
}

enum sv_udp_room {
	SV_UDP_ROOM,
	SV_UDP_DRAINING,
	SV_UDP_STUCK, /* with packets that wait for the address of a host that is gone, which takes seconds */
};

/* Asks the kernel what is really queued. */
enum sv_udp_room sv_udp_source_measure(struct sv_udp_source *source, bool reliable);
/* Leaves the queued packets to the kernel. The next socket in this place asks for the same port. */
void sv_udp_source_close(struct sv_udp_source *source);
void sv_udp_sources_close(struct sv_udp_sources *sources);
