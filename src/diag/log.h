/* Where explanations and traces go. Every function here is thread- and fork-safe and keeps errno. */
#pragma once

#include "base/compiler.h"

struct sv_settings;

/* Rate limits are kept by kind. Kinds below these are the values of enum sv_reason. */
enum sv_log_kind {
	SV_LOG_STRICT = 208, /* plus an enum sv_finding */
	SV_LOG_HANG = 240,   /* the end of those */
	SV_LOG_FAULT = 252,
	SV_LOG_SETUP = 253,
	SV_LOG_CM = 254,
	SV_LOG_KINDS = 256,
};

/* When a message may be written. */
enum sv_log_moment {
	SV_LOG_NOW,
	SV_LOG_IF_READY, /* now if that cannot wait for a reader, and otherwise later */
	SV_LOG_LATER,
};

/*
 * `moment` is asked for each message, and `blocked` is told of one that found its reader behind. Those that are put off
 * are written, in order, by sv_log_flush(); or by sv_log_retry(), which never waits and says whether any is left.
 */
void sv_log_defer_by(enum sv_log_moment (*moment)(void), void (*blocked)(void));
void sv_log_flush(void);
bool sv_log_retry(void);

/* Takes `quiet`, `log` and `trace` from the settings. Until then, explanations go to stderr. */
void sv_log_open(const struct sv_settings *settings);

/* Prints `text`, of one or more lines, with one write, unless its kind has been frequent or the run is quiet. */
void sv_log_explain(unsigned kind, const char *text);
void sv_log_explainf(unsigned kind, const char *fmt, ...) sv_printf(2, 3);

/* The same for what the user asked to be told, which --quiet does not hide. */
void sv_log_report(unsigned kind, const char *text);

/* For a text that is costly to make: false, and counted as a repeat, if its kind would not be shown now. */
bool sv_log_admits(unsigned kind);

/* One line with a timestamp, under --trace only. */
void sv_log_trace(const char *fmt, ...) sv_printf(1, 2);
bool sv_log_tracing(void);
