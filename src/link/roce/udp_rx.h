/* Receiving: datagrams, which the kernel may have merged, become checked and decoded packets. */
#pragma once

#include "base/counters.h"
#include "os/netif.h"
#include "packet/roce.h"

/* Memory, against system calls for a burst. */
#define SV_UDP_RX_BUFFERS 8

struct sv_udp_arrival {
	struct iovec data;
	union sv_sockaddr from;
	_Alignas(struct cmsghdr) char control[256];
};

/* It starts zeroed, and then takes sv_udp_rx_init(). */
struct sv_udp_rx {
	/* The packet and its path last until this returns. */
	void (*deliver)(struct sv_udp_rx *rx, struct sv_pkt *pkt);
	struct sv_counters *counters;
	bool lacks_recvmmsg;
	bool backlog; /* the last call found small datagrams, so more may wait */
	struct sv_icrc_memo memo;
	struct mmsghdr messages[SV_UDP_RX_BUFFERS];
	struct sv_udp_arrival arrivals[SV_UDP_RX_BUFFERS];
	_Alignas(SV_CACHE_LINE) uint8_t buffers[SV_UDP_RX_BUFFERS][UINT16_MAX + 1];
};

void sv_udp_rx_init(struct sv_udp_rx *rx, void (*deliver)(struct sv_udp_rx *rx, struct sv_pkt *pkt),
		    struct sv_counters *counters);

/* Reads the socket once, without blocking. Returns the number of packets, counting those that it dropped. */
unsigned sv_udp_receive(struct sv_udp_rx *rx, int fd);
