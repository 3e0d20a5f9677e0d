/* Profiles: files of `key = value` lines that give the device another adapter's limits and refusals. */
#pragma once

#include "core/limits.h"

#include <stdio.h>

/*
 * Overlays `limits` with a shipped profile or a file. A figure above the device's own limit gives that limit. On
 * failure `limits` is unchanged, and `error` names the file and the line.
 */
bool sv_profile_load(const char *name_or_file, struct sv_limits *limits, char *error, size_t size);

/* The same for a file's contents. The error begins with "line N: ". */
bool sv_profile_parse(const char *text, size_t length, struct sv_limits *limits, char *error, size_t size);

/* Writes the lines that make `limits` of the device's own. A value that no profile may have becomes a comment. */
void sv_profile_write(FILE *out, const struct sv_limits *limits);
