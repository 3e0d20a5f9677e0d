/* Big-endian fields at any alignment. Each accessor also moves its cursor past the field. */
#pragma once

#include "base/compiler.h"

#include <endian.h>
#include <string.h>

static inline void sv_put_bytes(uint8_t **at, const void *bytes, size_t size)
{
	memcpy(*at, bytes, size);
	*at += size;
}

static inline void sv_put16(uint8_t **at, uint16_t value)
{
	sv_put_bytes(at, &(uint16_t){ htobe16(value) }, sizeof(value));
}

static inline void sv_put32(uint8_t **at, uint32_t value)
{
	sv_put_bytes(at, &(uint32_t){ htobe32(value) }, sizeof(value));
}

static inline void sv_put64(uint8_t **at, uint64_t value)
{
	sv_put_bytes(at, &(uint64_t){ htobe64(value) }, sizeof(value));
}

static inline void sv_take_bytes(const uint8_t **at, void *bytes, size_t size)
{
	memcpy(bytes, *at, size);
	*at += size;
}

static inline uint32_t sv_take32(const uint8_t **at)
{
	uint32_t value;

	sv_take_bytes(at, &value, sizeof(value));
	return be32toh(value);
}

static inline uint64_t sv_take64(const uint8_t **at)
{
	uint64_t value;

	sv_take_bytes(at, &value, sizeof(value));
	return be64toh(value);
}
