/* The invariant CRC that ends a RoCEv2 packet. `packet` is the UDP payload, and `size` counts the ICRC. */
#pragma once

#include "packet/envelope.h"

#define SV_BTH_SIZE 12
#define SV_ICRC_SIZE 4

/* Remembers arithmetic that depends only on a packet's size. It starts zeroed. */
struct sv_icrc_memo {
	struct {
		uint32_t size, factor;
	} entry[16];
};

/* Fills in the packet's last four bytes. */
void sv_icrc_seal(const struct sv_envelope *envelope, uint8_t *packet, size_t size);

/*
 * The ICRC covers the IPv4 identification, which a UDP socket does not reveal. So `envelope->id` is a guess, and a
 * right one saves time; if another value explains the ICRC, the packet passes and the guess is corrected.
 * `size` is at least SV_BTH_SIZE + SV_ICRC_SIZE.
 */
bool sv_icrc_check(struct sv_envelope *envelope, const uint8_t *packet, size_t size, struct sv_icrc_memo *memo);
