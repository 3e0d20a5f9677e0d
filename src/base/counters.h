/* What a process counts for each device. It is the only writer; anyone may read. */
#pragma once

#include "base/compiler.h"

#include <stdatomic.h>

/* X(identifier, name, meaning). Only append: the order is the layout of the fabric's counters file. */
#define SV_COUNTERS(X)                                                                                                 \
	X(TX_PACKETS, "tx_packets", "Packets sent; a direct copy counts as one")                                       \
	X(TX_BYTES, "tx_bytes", "Payload bytes sent")                                                                  \
	X(RX_PACKETS, "rx_packets", "Packets received")                                                                \
	X(RX_BYTES, "rx_bytes", "Payload bytes received")                                                              \
	X(DIRECT_COPIES, "direct_copies", "Transfers copied straight between two processes")                           \
	X(DIRECT_BYTES, "direct_bytes", "Bytes of those transfers")                                                    \
	X(RNR_SENT, "rnr_naks_sent", "Requests refused for want of a receive")                                         \
	X(RNR_RECEIVED, "rnr_naks_received", "Requests that a peer refused for want of a receive")                     \
	X(RETRIES, "retries", "Times that a QP went back and sent again")                                              \
	X(ERRORS, "errors", "Failed requests, flushes aside")                                                          \
	X(DUPLICATES, "duplicate_requests", "Requests that arrived more than once")                                    \
	X(OUT_OF_SEQUENCE, "out_of_sequence", "Requests that arrived ahead of their turn")                             \
	X(DROP_NO_QP, "drop_no_qp", "Packets for a QP that is absent, of another type or not ready")                   \
	X(DROP_WRONG_PEER, "drop_wrong_peer", "Packets for a connected QP from anyone but its peer")                   \
	X(DROP_QKEY, "drop_qkey", "Datagrams with the wrong Q_Key")                                                    \
	X(DROP_NO_BUFFER, "drop_no_buffer", "Unreliable messages that found no receive")                               \
	X(DROP_INVALID, "drop_invalid", "Unreliable messages refused for their length, key or order")                  \
	X(DROP_NO_ROUTE, "drop_no_route", "Packets sent to an address or process that cannot be reached")              \
	X(DROP_MALFORMED, "drop_malformed", "Packets that could not be decoded")                                       \
	X(DROP_ICRC, "drop_icrc", "Packets with a wrong ICRC")                                                         \
	X(DROP_INJECTED, "drop_injected", "Packets dropped by --fault")                                                \
	X(WIRE_TX_PACKETS, "wire_tx_packets", "Packets sent over UDP")                                                 \
	X(WIRE_TX_BYTES, "wire_tx_bytes", "Bytes sent over UDP")                                                       \
	X(WIRE_RX_PACKETS, "wire_rx_packets", "Packets received over UDP")                                             \
	X(WIRE_RX_BYTES, "wire_rx_bytes", "Bytes received over UDP")                                                   \
	X(WIRE_FORWARDED, "wire_forwarded", "UDP packets passed on to the process that they were for")                 \
	X(DROP_OPCODE, "drop_opcode", "UDP packets with an unknown opcode")                                            \
	X(DROP_PKEY, "drop_pkey", "UDP packets of another partition")                                                  \
	X(DROP_ADDRESS, "drop_address", "UDP packets for an address that is not in the GID table")                     \
	X(DROP_TOO_BIG, "drop_too_big", "Packets larger than the route's MTU")                                         \
	X(DROP_NOT_SENT, "drop_not_sent", "Packets that a full interface or a firewall did not let out")               \
	X(MAPPED, "mapped", "Direct transfers and atomics that were done wholly on a peer's mapped pages")             \
	X(CNP_SENT, "cnps_sent", "Congestion notices sent for packets that a router marked")                           \
	X(CNP_RECEIVED, "cnps_received", "Congestion notices received")                                                \
	X(TAG_MATCHES, "tag_matches", "Messages that the device matched to a tagged receive")                          \
	X(TAG_UNEXPECTED, "tag_unexpected", "Tagged messages that matched no receive, and were left to software")

enum sv_counter {
#define SV_COUNTER_NAME(identifier, name, meaning) SV_COUNT_##identifier,
	SV_COUNTERS(SV_COUNTER_NAME)
#undef SV_COUNTER_NAME
	SV_COUNTERS_USED
};

#define SV_COUNTERS_ROOM 64

struct sv_counters {
	_Atomic uint64_t value[SV_COUNTERS_ROOM];
};

static inline uint64_t sv_counter_read(const struct sv_counters *counters, enum sv_counter which)
{
	return atomic_load_explicit(&counters->value[which], memory_order_relaxed);
}

static inline void sv_count(struct sv_counters *counters, enum sv_counter which, uint64_t n)
{
#if defined(__x86_64__)
	/* One instruction, where the compiler makes three of an atomic load and store. */
	__asm__("addq %1, %0" : "+m"(*(uint64_t *)&counters->value[which]) : "er"(n) : "cc");
#else
	atomic_store_explicit(&counters->value[which], sv_counter_read(counters, which) + n, memory_order_relaxed);
#endif
}
