/* Words and numbers in slices of text. */
#include "diag/scan.h"

#include <string.h>

#define MILLION 1000000

struct sv_slice sv_slice_of(const char *text)
{
	return (struct sv_slice){ text, strlen(text) };
}

struct sv_shown sv_slice_show(struct sv_slice slice)
{
	struct sv_shown shown = { "" };

	for (size_t i = 0; i < sv_min(slice.size, sizeof(shown.text) - 1); i++)
		shown.text[i] = slice.at[i] >= ' ' && slice.at[i] <= '~' ? slice.at[i] : '?';
	return shown;
}

static void advance(struct sv_slice *slice, size_t count)
{
	slice->at += count;
	slice->size -= count;
}

static bool is_one_of(char c, const char *set)
{
	return c && strchr(set, c);
}

struct sv_slice sv_slice_trim(struct sv_slice slice)
{
	static const char blanks[] = " \t\r\n\v\f";
	static const char no_break_space[] = "\xc2\xa0"; /* comes with text copied from a web page */

	for (;;) {
		if (slice.size && is_one_of(slice.at[0], blanks))
			advance(&slice, 1);
		else if (slice.size && is_one_of(slice.at[slice.size - 1], blanks))
			slice.size--;
		else if (slice.size >= 2 && memcmp(slice.at + slice.size - 2, no_break_space, 2) == 0)
			slice.size -= 2;
		else if (!sv_slice_skip(&slice, no_break_space))
			return slice;
	}
}

bool sv_slice_cut(struct sv_slice *slice, const char *separators, struct sv_slice *head)
{
	size_t size = 0;
	bool found;

	while (size < slice->size && !is_one_of(slice->at[size], separators))
		size++;
	found = size < slice->size;
	*head = sv_slice_trim((struct sv_slice){ slice->at, size });
	advance(slice, size + found);
	*slice = sv_slice_trim(*slice);
	return found;
}

static int fold(char c)
{
	if (c == '-' || c == ' ')
		return '_';
	return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool sv_slice_skip(struct sv_slice *slice, const char *prefix)
{
	size_t size = strlen(prefix);

	if (size > slice->size)
		return false;
	for (size_t i = 0; i < size; i++)
		if (fold(slice->at[i]) != fold(prefix[i]))
			return false;
	advance(slice, size);
	return true;
}

bool sv_slice_is(struct sv_slice slice, const char *word)
{
	return sv_slice_skip(&slice, word) && slice.size == 0;
}

/* The value of the first character as a digit, or `base` if it is none. */
static unsigned peek_digit(struct sv_slice slice, unsigned base)
{
	int c = slice.size ? fold(slice.at[0]) : 0;

	if (c >= '0' && c <= '9')
		return (unsigned)(c - '0');
	return base == 16 && c >= 'a' && c <= 'f' ? (unsigned)(c - 'a' + 10) : base;
}

static bool take_digits(struct sv_slice *slice, unsigned base, uint64_t *value)
{
	*value = 0;
	if (peek_digit(*slice, base) == base)
		return false;
	for (unsigned digit; (digit = peek_digit(*slice, base)) < base; advance(slice, 1))
		if (__builtin_mul_overflow(*value, base, value) || __builtin_add_overflow(*value, digit, value))
			return false;
	return true;
}

bool sv_slice_take_number(struct sv_slice *slice, uint64_t *value)
{
	return take_digits(slice, sv_slice_skip(slice, "0x") ? 16 : 10, value);
}

bool sv_slice_take_millionths(struct sv_slice *slice, uint64_t *value)
{
	bool starts_with_point = slice->size && slice->at[0] == '.';
	uint64_t unit = MILLION;

	*value = 0;
	if (!starts_with_point && (!take_digits(slice, 10, value) || *value >= UINT64_MAX / MILLION))
		return false;
	*value *= MILLION;
	if (!sv_slice_skip(slice, "."))
		return true;
	for (unsigned digit; (digit = peek_digit(*slice, 10)) < 10; advance(slice, 1)) {
		unit /= 10;
		*value += digit * unit;
	}
	return unit < MILLION;
}
