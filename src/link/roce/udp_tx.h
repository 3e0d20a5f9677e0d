/* Sending: packets are encoded into one buffer, in runs that the kernel can segment, and leave together. */
#pragma once

#include "base/counters.h"
#include "packet/roce.h"

#define SV_UDP_SOURCES 16
#define SV_UDP_RUNS 64
#define SV_UDP_TX_BUFFER (96 << 10)

/* Packets for one process of one host, all of one size but that the last may be shorter. */
struct sv_udp_run {
	struct sv_path path;
	struct sv_udp_source *source;
	struct sv_counters *counters;
	uint32_t offset, size; /* in the buffer */
	uint16_t segment, count;
	uint8_t slot;
};

struct sv_udp_source {
	int fd;
	uint16_t port;  /* 0 until it is first needed */
	bool congested; /* its last send timed out, so the next does not wait */
};

/* The latest send that the kernel refused. */
struct sv_udp_failure {
	int error;
	uint32_t size;
	struct sv_path path;
};

/* It starts zeroed, but for `offload`. */
struct sv_udp_tx {
	bool offload; /* GSO may be used */
	bool lacks_sendmmsg;
	unsigned run_count;
	uint32_t used;
	struct sv_udp_failure failure;
	struct sv_udp_source sources[2][SV_UDP_SOURCES];
	struct sv_udp_run runs[SV_UDP_RUNS];
	_Alignas(SV_CACHE_LINE) uint8_t buffer[SV_UDP_TX_BUFFER];
};

/* Takes a packet of at most one MTU, which may wait for the next flush. Never SV_SEND_FULL. */
enum sv_sent sv_udp_send(struct sv_udp_tx *tx, const struct sv_pkt *pkt, const struct sv_path *path,
			 struct sv_counters *counters);

/* Waits briefly if the interface is behind. What still cannot go is lost, as on any wire, and counted. */
void sv_udp_flush(struct sv_udp_tx *tx);

/* Closes the sockets and forgets what was not flushed. */
void sv_udp_tx_close(struct sv_udp_tx *tx);
