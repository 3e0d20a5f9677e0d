/* The files of --suppress. A line names a finding, and functions or libraries that must be in its backtraces. */
#pragma once

#include "diag/findings.h"

/* The name of the list that is built in. */
#define SV_KNOWN_SUPPRESSIONS "known"

/*
 * Reads the files, which are joined by commas, in place of those read before; NULL for none. Not while findings are
 * reported. On failure `error` names the file and the line, and errno is set.
 */
bool sv_suppressions_load(const char *files, char *error, size_t size);

bool sv_is_suppressed(enum sv_finding finding, const struct sv_backtrace *const *traces, size_t count);

/* The same where only the caller of a verb is known. */
bool sv_is_suppressed_at(enum sv_finding finding, void *caller);

/* Appends the line that would suppress it to the string in `text`. `trace` may be NULL. */
void sv_suppression_append(enum sv_finding finding, const struct sv_backtrace *trace, char *text, size_t size);
