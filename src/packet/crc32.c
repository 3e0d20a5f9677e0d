/*
 * libdeflate computes the CRC. The CRC is the wire's largest cost, though, and Debian 12's libdeflate multiplies only
 * 128 bits at a time. So where the processor can do 256 or 512, a long message is first folded into a short one with
 * the same remainder.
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

#define WIDEST __attribute__((target("avx512f,vpclmulqdq")))
#define WIDEST_VECTOR sizeof(__m512i)
#define WIDEST_BY_ALL_LANES _mm512_broadcast_i32x4(_mm_set_epi64x(0xe95c1271, 0xce3371cb))
#define WIDEST_BY_ONE_VECTOR _mm512_broadcast_i32x4(_mm_set_epi64x(0x1d9513d7, 0x8f352d95))

static WIDEST __m512i fold_widest(__m512i earlier, __m512i distance, __m512i later)
{
	return later ^ _mm512_clmulepi64_epi128(earlier, distance, 0x00) ^
	       _mm512_clmulepi64_epi128(earlier, distance, 0x11);
}

static WIDEST uint32_t crc32_widest(uint32_t crc, const uint8_t *bytes, size_t size)
{
	const size_t step = WIDEST_VECTOR;
	const uint8_t *end = bytes + size;
	__m512i a = _mm512_loadu_si512(bytes) ^ _mm512_maskz_set1_epi32(1, (int)~crc),
		b = _mm512_loadu_si512(bytes + step);
	__m512i c = _mm512_loadu_si512(bytes + 2 * step), d = _mm512_loadu_si512(bytes + 3 * step);
	uint8_t rest[2 * WIDEST_VECTOR];

	for (bytes += LANES * step; (size_t)(end - bytes) >= LANES * step; bytes += LANES * step) {
		a = fold_widest(a, WIDEST_BY_ALL_LANES, _mm512_loadu_si512(bytes));
		b = fold_widest(b, WIDEST_BY_ALL_LANES, _mm512_loadu_si512(bytes + step));
		c = fold_widest(c, WIDEST_BY_ALL_LANES, _mm512_loadu_si512(bytes + 2 * step));
		d = fold_widest(d, WIDEST_BY_ALL_LANES, _mm512_loadu_si512(bytes + 3 * step));
	}
	a = fold_widest(fold_widest(a, WIDEST_BY_ONE_VECTOR, b), WIDEST_BY_ONE_VECTOR, c);
	a = fold_widest(a, WIDEST_BY_ONE_VECTOR, d);
	for (; (size_t)(end - bytes) >= step; bytes += step)
		a = fold_widest(a, WIDEST_BY_ONE_VECTOR, _mm512_loadu_si512(bytes));
	memcpy(rest, &a, step);
	memcpy(rest + step, bytes, (size_t)(end - bytes));
	return libdeflate_crc32(UINT32_MAX, rest, step + (size_t)(end - bytes));
}

#endif

uint32_t sv_crc32(uint32_t crc, const uint8_t *bytes, size_t size)
{
#ifdef __x86_64__
	if (size >= 4 * LANES * WIDEST_VECTOR && __builtin_cpu_supports("avx512f") &&
	    __builtin_cpu_supports("vpclmulqdq"))
		return crc32_widest(crc, bytes, size);
	if (size >= 4 * LANES * VECTOR && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq"))
		return crc32_wide(crc, bytes, size);
#endif
	return libdeflate_crc32(crc, bytes, size);
}
