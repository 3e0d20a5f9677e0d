/* What a fuzz target defines, and a reader that turns its input into numbers. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert(), this stays in a build with NDEBUG. */
#define fuzz_check(holds) ((holds) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #holds))

static inline _Noreturn void fuzz_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
	abort();
}

struct fuzz_input {
	const uint8_t *data;
	size_t size;
};

/* The next `bytes` bytes, at most 8, as a big-endian number. Past its end the input reads as zeros. */
static inline uint64_t fuzz_take(struct fuzz_input *input, unsigned bytes)
{
	uint64_t value = 0;

	while (bytes--) {
		value <<= 8;
		if (input->size) {
			value |= *input->data++;
			input->size--;
		}
	}
	return value;
}
