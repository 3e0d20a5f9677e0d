/* What the device computes from a frame: its checksums (RFC 1071), and the Toeplitz hash of receive-side scaling. */
#pragma once

#include "flow/headers.h"

#define SV_RSS_KEY_BYTES 40
#define SV_RSS_FIELDS                                                                                                  \
	(IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6 |                   \
	 IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP | IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP)

/* Writes the checksums of the IPv4, TCP and UDP headers that the frame has. */
void sv_checksums_fill(uint8_t *frame, const struct sv_headers *headers);
/* What IBV_WC_IP_CSUM_OK says: it is TCP or UDP over IPv4, and both checksums are right. */
bool sv_checksums_are_ok(const uint8_t *frame, const struct sv_headers *headers);

/* Hashes those of `fields`, a mask of enum ibv_rx_hash_fields, that the frame has. */
uint32_t sv_rss_hash(const uint8_t secret[SV_RSS_KEY_BYTES], uint64_t fields, const struct sv_flow_key *key);
