/* Buffers whose contents show what was written, and what was not. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	GUARD = 0xEE, /* fills memory that nothing may write; no pattern holds it */
};

void fill(uint8_t *bytes, size_t length, unsigned seed);
bool filled(const uint8_t *bytes, size_t length, unsigned seed);
bool untouched(const uint8_t *bytes, size_t length);

/* Fresh private pages, full of GUARD. */
uint8_t *guarded_pages(size_t length);

/* A regular file that is already unlinked. */
int scratch_file(void);
