/* Sending: packets are encoded into one buffer, in runs that the kernel can segment, and leave together. */
#pragma once

#include "base/counters.h"
#include "link/roce/udp_sources.h"
#include "packet/roce.h"

/* What is gathered for one system call: fewer calls, against memory and the first packet's wait. */
#define SV_UDP_RUNS 64
#define SV_UDP_TX_BUFFER (96 << 10)

/* Packets of one source port for one process of one host, all of one size but that the last may be shorter. */
struct sv_udp_run {
	struct sv_path path;
	struct sv_udp_source *source;
	struct sv_counters *counters;
	uint32_t offset, size; /* in the buffer */
	uint16_t segment, count;
	uint8_t slot;
	bool ecn; /* routers may mark them instead of dropping them */
};

/* The latest send that the kernel refused. */
struct sv_udp_failure {
	int error;
	uint32_t size;
	struct sv_path path;
};

/* It starts zeroed, but for its first two fields. */
struct sv_udp_tx {
	bool offload;       /* GSO may be used */
	bool own_interface; /* a packet leaves by its address's interface, whatever the routes prefer */
	bool lacks_sendmmsg;
	unsigned run_count;
	uint32_t used;
	struct sv_udp_failure failure;
	struct sv_udp_sources sources;
	struct sv_udp_run runs[SV_UDP_RUNS];
	_Alignas(SV_CACHE_LINE) uint8_t buffer[SV_UDP_TX_BUFFER];
};

/* Takes a packet of at most one MTU, which may wait for the next flush. Only data can get SV_SEND_FULL. */
enum sv_sent sv_udp_send(struct sv_udp_tx *tx, const struct sv_pkt *pkt, const struct sv_path *path,
			 struct sv_counters *counters);

/* What cannot go is lost, as on any wire, and counted. */
void sv_udp_flush(struct sv_udp_tx *tx);

/* Closes the sockets and forgets what was not flushed. */
void sv_udp_tx_close(struct sv_udp_tx *tx);
