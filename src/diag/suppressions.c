/* Reads suppressions, and matches findings against them. */
#include "diag/suppressions.h"

#include "base/random.h"
#include "diag/text_file.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	MOST_PATTERNS = 4,
	PATTERN_SIZE = 200,
	REMEMBERED = 256, /* verdicts, since naming a frame reads the program's file */
	ANY_FINDING = SV_FINDINGS,
};

static const char known[] = {
#include "known.supp.inc"
};

static const char *const names[] = {
#define NAME(identifier, name) name,
	SV_FINDING_NAMES(NAME)
#undef NAME
		"*"
};

struct pattern {
	bool object; /* or else a function */
	char glob[PATTERN_SIZE];
};

struct suppression {
	struct suppression *next;
	unsigned finding, count;
	struct pattern patterns[MOST_PATTERNS];
};

static struct suppression *suppressions;
/* The hash of a finding and its frames, with the verdict in the lowest bit. */
static _Atomic uint64_t verdicts[REMEMBERED];

/* Returns NULL, or what is wrong with `word`. */
static const char *read_words(struct sv_slice line, struct suppression *made, struct sv_slice *word)
{
	sv_slice_cut(&line, " \t", word);
	while (made->finding <= ANY_FINDING && !sv_slice_is(*word, names[made->finding]))
		made->finding++;
	if (made->finding > ANY_FINDING)
		return "is no finding's name; each finding prints its own line";
	while (line.size) {
		struct pattern *pattern = &made->patterns[made->count];

		sv_slice_cut(&line, " \t", word);
		if (made->count++ == MOST_PATTERNS)
			return "is one pattern more than the 4 that a line may have";

		struct sv_slice glob = *word;

		pattern->object = sv_slice_skip(&glob, "obj:");
		if ((!pattern->object && !sv_slice_skip(&glob, "fun:")) || !glob.size || glob.size >= PATTERN_SIZE)
			return "is neither fun:FUNCTION nor obj:LIBRARY";
		memcpy(pattern->glob, glob.at, glob.size);
	}
	return NULL;
}

static bool parse(const char *file, struct sv_slice rest, char *error, size_t size)
{
	for (unsigned number = 1; rest.size; number++) {
		struct sv_slice whole = sv_text_take_line(&rest), line, word;

		sv_slice_cut(&whole, "#", &line);
		if (!line.size)
			continue;

		struct suppression found = { .next = suppressions };
		const char *wrong = read_words(line, &found, &word);
		struct suppression *made = wrong ? NULL : malloc(sizeof(*made));

		if (!made) {
			snprintf(error, size, "%s: line %u: '%s' %s", file, number, sv_slice_show(word).text,
				 wrong ? wrong : "does not fit in memory");
			errno = wrong ? EINVAL : ENOMEM;
			return false;
		}
		*made = found;
		suppressions = made;
	}
	return true;
}

static bool load(struct sv_slice name, char *error, size_t size)
{
	char path[PATH_MAX], *buffer;
	struct sv_slice text;

	snprintf(path, sizeof(path), "%.*s", (int)name.size, name.at);
	if (strcmp(path, SV_KNOWN_SUPPRESSIONS) == 0)
		return parse(path, (struct sv_slice){ known, sizeof(known) }, error, size);

	int err = sv_text_file_read(path, &buffer, &text);
	bool good = !err && parse(path, text, error, size);

	if (err)
		snprintf(error, size, "cannot read the suppressions in %s: %s", path, strerror(err));
	free(buffer);
	if (err)
		errno = err;
	return good;
}

bool sv_suppressions_load(const char *files, char *error, size_t size)
{
	struct sv_slice rest = sv_slice_of(files ? files : ""), name;

	for (struct suppression *next; suppressions; suppressions = next) {
		next = suppressions->next;
		free(suppressions);
	}
	for (size_t i = 0; i < REMEMBERED; i++)
		atomic_store_explicit(&verdicts[i], 0, memory_order_relaxed);
	while (rest.size) {
		sv_slice_cut(&rest, ",", &name);
		if (!load(name, error, size))
			return false;
	}
	return true;
}

static const char *file_name(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static bool has_frame(const struct pattern *pattern, const struct sv_backtrace *trace)
{
	for (int i = sv_backtrace_first(trace); i < trace->count; i++) {
		struct sv_frame frame = sv_frame_describe(trace->frames[i], !pattern->object);
		const char *name = !pattern->object             ? frame.function
				   : strchr(pattern->glob, '/') ? frame.object
								: file_name(frame.object);

		if (fnmatch(pattern->glob, name, 0) == 0)
			return true;
	}
	return false;
}

static bool matches(const struct suppression *suppression, const struct sv_backtrace *const *traces, size_t count)
{
	for (unsigned i = 0; i < suppression->count; i++) {
		size_t trace = 0;

		while (trace < count && !has_frame(&suppression->patterns[i], traces[trace]))
			trace++;
		if (trace == count)
			return false;
	}
	return true;
}

bool sv_is_suppressed(enum sv_finding finding, const struct sv_backtrace *const *traces, size_t count)
{
	uint64_t hash = sv_mix(finding + 1);
	bool suppressed = false;

	for (size_t trace = 0; trace < count; trace++)
		for (int i = 0; i < traces[trace]->count; i++)
			hash = sv_mix(hash ^ (uintptr_t)traces[trace]->frames[i]);

	_Atomic uint64_t *cell = &verdicts[(hash >> 1) % REMEMBERED];
	uint64_t verdict = atomic_load_explicit(cell, memory_order_relaxed);

	if (verdict >> 1 == hash >> 1)
		return verdict & 1;
	for (const struct suppression *each = suppressions; each && !suppressed; each = each->next)
		suppressed = (each->finding == finding || each->finding == ANY_FINDING) && matches(each, traces, count);
	atomic_store_explicit(cell, (hash & ~UINT64_C(1)) | suppressed, memory_order_relaxed);
	return suppressed;
}

bool sv_is_suppressed_at(enum sv_finding finding, void *caller)
{
	/* A backtrace begins in this library. */
	const struct sv_backtrace trace = { .count = 2, .frames = { verdicts, caller } }, *traces[] = { &trace };

	return sv_is_suppressed(finding, traces, 1);
}

void sv_suppression_append(enum sv_finding finding, const struct sv_backtrace *trace, char *text, size_t size)
{
	int first = trace ? sv_backtrace_first(trace) : 0;
	size_t used = strlen(text);
	char pattern[PATTERN_SIZE] = "";

	if (trace && first < trace->count) {
		struct sv_frame frame = sv_frame_describe(trace->frames[first], true);

		/* The headers' inline verbs, and librdmacm, stand in every caller's backtrace. */
		while (first + 1 < trace->count &&
		       (strncmp(frame.function, "ibv_", 4) == 0 || strncmp(frame.function, "rdma_", 5) == 0))
			frame = sv_frame_describe(trace->frames[++first], true);
		if (frame.function[0])
			snprintf(pattern, sizeof(pattern), " fun:%s", frame.function);
		else if (frame.object[0])
			snprintf(pattern, sizeof(pattern), " obj:%s", file_name(frame.object));
	}
	/* These would end the pattern, or mean something else in it. */
	for (char *c = pattern + (pattern[0] != 0); (c = strpbrk(c, " \t#[\\")); c++)
		*c = '?';
	snprintf(text + used, size - used, "\nto suppress it: %s%s", names[finding], pattern);
}
