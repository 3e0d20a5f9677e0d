/* Ethernet's CRC-32. */
#pragma once

#include "base/compiler.h"

/* Continues `crc`, which is 0 for the empty message. */
uint32_t sv_crc32(uint32_t crc, const uint8_t *bytes, size_t size);
