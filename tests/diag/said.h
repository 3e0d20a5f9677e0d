/* Checking what softverbs printed, on top of the API tests' harness. */
#pragma once

#include "api/harness/harness.h"

#include <inttypes.h>

/* Waits until a line that begins "softverbs: " holds this text. */
void said_at(struct place at, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define SAID(...) said_at(AT, __VA_ARGS__)

unsigned times_said(const char *text);
#define SILENT() EQ(times_said(""), 0)

/* For a BARE_TEST: sets SOFTVERBS_NAME and opens the device. */
void open_with(const char *name, const char *value);

/* For a BARE_TEST: runs the body as a pair, in which only side A has SOFTVERBS_NAME set. */
void pair_with(const char *name, const char *value, void (*body)(void));

/* Gives up after a few short tries. */
extern const struct tuning hasty;
