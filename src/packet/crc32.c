/*
 * libdeflate computes the CRC. The CRC is the wire's largest cost, though, and Debian 12's libdeflate multiplies only
 * 128 bits at a time. So where the processor can do 256, a long message is first folded into a short one with the same
 * remainder.
 */
#include "packet/crc32.h"

#include <libdeflate.h>
#include <string.h>

#ifdef __x86_64__

#include <immintrin.h>

#define WIDE __attribute__((target("avx2,vpclmulqdq")))
#define VECTOR sizeof(__m256i)
#define LANES 4

/* To move 128 bits on by D bits, multiply their halves by x^(D + 31) and x^(D - 33), modulo the polynomial. */
#define ON_BY_ALL_LANES _mm256_setr_epi64x(0x33fff533, 0x910eeec1, 0x33fff533, 0x910eeec1)
#define ON_BY_ONE_VECTOR _mm256_setr_epi64x(0xf1da05aa, 0x81256527, 0xf1da05aa, 0x81256527)

static WIDE __m256i load(const uint8_t *bytes)
{
	return _mm256_loadu_si256((const void *)bytes);
}

static WIDE __m256i fold(__m256i earlier, __m256i distance, __m256i later)
{
	return later ^ _mm256_clmulepi64_epi128(earlier, distance, 0x00) ^
	       _mm256_clmulepi64_epi128(earlier, distance, 0x11);
}

static WIDE uint32_t crc32_wide(uint32_t crc, const uint8_t *bytes, size_t size)
{
	const uint8_t *end = bytes + size;
	__m256i a = load(bytes) ^ _mm256_setr_epi64x(~crc, 0, 0, 0), b = load(bytes + VECTOR);
	__m256i c = load(bytes + 2 * VECTOR), d = load(bytes + 3 * VECTOR);
	uint8_t rest[2 * VECTOR];

	for (bytes += LANES * VECTOR; (size_t)(end - bytes) >= LANES * VECTOR; bytes += LANES * VECTOR) {
		a = fold(a, ON_BY_ALL_LANES, load(bytes));
		b = fold(b, ON_BY_ALL_LANES, load(bytes + VECTOR));
		c = fold(c, ON_BY_ALL_LANES, load(bytes + 2 * VECTOR));
		d = fold(d, ON_BY_ALL_LANES, load(bytes + 3 * VECTOR));
	}
	a = fold(fold(fold(a, ON_BY_ONE_VECTOR, b), ON_BY_ONE_VECTOR, c), ON_BY_ONE_VECTOR, d);
	for (; (size_t)(end - bytes) >= VECTOR; bytes += VECTOR)
		a = fold(a, ON_BY_ONE_VECTOR, load(bytes));
	memcpy(rest, &a, VECTOR);
	memcpy(rest + VECTOR, bytes, (size_t)(end - bytes));
	/* All ones undoes libdeflate's own inversion, since `crc` is in the data by now. */
	return libdeflate_crc32(UINT32_MAX, rest, VECTOR + (size_t)(end - bytes));
}

#endif

uint32_t sv_crc32(uint32_t crc, const uint8_t *bytes, size_t size)
{
#ifdef __x86_64__
	if (size >= 4 * LANES * VECTOR && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq"))
		return crc32_wide(crc, bytes, size);
#endif
	return libdeflate_crc32(crc, bytes, size);
}
