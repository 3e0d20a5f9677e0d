/* Reading the words and numbers that people type, for the fault and profile parsers. Independent of the locale. */
#pragma once

#include "base/compiler.h"

/* A piece of a text, which need not end in NUL. */
struct sv_slice {
	const char *at;
	size_t size;
};

struct sv_shown {
	char text[84];
};

/* For messages: the start of the slice, with '?' for each byte that is not printable ASCII. */
struct sv_shown sv_slice_show(struct sv_slice slice);

struct sv_slice sv_slice_of(const char *text);
struct sv_slice sv_slice_trim(struct sv_slice slice);

/* Moves what precedes the first of `separators` into `head`, and leaves what follows it. Both are trimmed. */
bool sv_slice_cut(struct sv_slice *slice, const char *separators, struct sv_slice *head);

/* Comparisons ignore letter case, and take '-', ' ' and '_' as the same. */
bool sv_slice_is(struct sv_slice slice, const char *word);
bool sv_slice_skip(struct sv_slice *slice, const char *prefix);

/* Takes a decimal or 0x number from the front. False if there is none, or if it exceeds 64 bits. */
bool sv_slice_take_number(struct sv_slice *slice, uint64_t *value);

/* Takes a decimal such as 2 or 0.25 from the front, in millionths. */
bool sv_slice_take_millionths(struct sv_slice *slice, uint64_t *value);
