/* The ICRC: Ethernet's CRC-32 over a packet whose changeable fields read as ones. */
#include "packet/icrc.h"

#include "packet/crc32.h"
#include "packet/wire_order.h"

#define ABSENT_LRH 8  /* InfiniBand's local header counts as that many bytes of ones */
#define BTH_FECN_AT 4 /* the byte with the congestion bits */
#define IPV4_ID_AT 4

/* Polynomials over GF(2), modulo that of CRC-32. Bit 31 is the constant term. */
#define POLYNOMIAL 0xedb88320U
#define ONE 0x80000000U
#define X_INVERSE (POLYNOMIAL << 1 | 1)

static uint32_t compute(const struct sv_envelope *envelope, const uint8_t *packet, size_t size)
{
	uint8_t masked[ABSENT_LRH + SV_ENVELOPE_MAX + SV_BTH_SIZE];
	uint8_t *bth = masked + ABSENT_LRH + sv_envelope_write_masked(envelope, size, masked + ABSENT_LRH);

	memset(masked, 0xff, ABSENT_LRH);
	memcpy(bth, packet, SV_BTH_SIZE);
	bth[BTH_FECN_AT] = 0xff;
	return sv_crc32(sv_crc32(0, masked, (size_t)(bth - masked) + SV_BTH_SIZE), packet + SV_BTH_SIZE,
			size - SV_BTH_SIZE - SV_ICRC_SIZE);
}

void sv_icrc_seal(const struct sv_envelope *envelope, uint8_t *packet, size_t size)
{
	uint32_t icrc = htole32(compute(envelope, packet, size));

	memcpy(packet + size - SV_ICRC_SIZE, &icrc, SV_ICRC_SIZE);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
	}
	return product;
}

/* x to the power of minus the number of bits between the start of the identification and the ICRC. */
static uint32_t unwinding_factor(size_t size, struct sv_icrc_memo *memo)
{
	size_t i = (size / 4 + size / 256) % SV_COUNT(memo->entry);

	if (memo->entry[i].size != size) {
		size_t bits = 8 * (SV_IPV4_HEADER - IPV4_ID_AT + SV_UDP_HEADER + size - SV_ICRC_SIZE);
		uint32_t factor = ONE;

		for (uint32_t power = X_INVERSE; bits; bits >>= 1, power = multiply(power, power))
			if (bits & 1)
				factor = multiply(factor, power);
		memo->entry[i].size = (uint32_t)size;
		memo->entry[i].factor = factor;
	}
	return memo->entry[i].factor;
}

/*
 * A CRC is linear, so the difference between two ICRCs, divided by a power of x, is the difference between the
 * four bytes at the identification, if nothing else differs. Damage elsewhere shows in the two that follow it.
 */
bool sv_icrc_check(struct sv_envelope *envelope, const uint8_t *packet, size_t size, struct sv_icrc_memo *memo)
{
	uint32_t difference;

	memcpy(&difference, packet + size - SV_ICRC_SIZE, SV_ICRC_SIZE);
	difference = le32toh(difference) ^ compute(envelope, packet, size);
	if (sv_likely(!difference))
		return true;
	if (!sv_path_is_ipv4(envelope->path))
		return false;
	difference = multiply(difference, unwinding_factor(size, memo));
	if (difference >> 16)
		return false;
	envelope->id ^= __builtin_bswap16((uint16_t)difference);
	return true;
}
