/* The reports of --strict. */
#pragma once

#include "diag/backtrace.h"

/* X(identifier, its name in a file of suppressions) */
#define SV_FINDING_NAMES(X)                                                                                            \
	X(FINDING_SEND_CHANGED, "send-changed")                                                                        \
	X(FINDING_RECEIVE_CHANGED, "receive-changed")                                                                  \
	X(FINDING_UNMAPPED, "unmapped")                                                                                \
	X(FINDING_DEREGISTERED, "deregistered")                                                                        \
	X(FINDING_DESTROYED, "destroyed")                                                                              \
	X(FINDING_INHERITED, "inherited")                                                                              \
	X(FINDING_BATCH, "batch")                                                                                      \
	X(FINDING_READER, "reader")                                                                                    \
	X(FINDING_STALE_REGION, "stale-region")                                                                        \
	X(FINDING_FENCE, "missing-fence")                                                                              \
	X(FINDING_LOCKLESS_CQ, "lockless-cq")                                                                          \
	X(FINDING_LOST_SENDS, "lost-sends")                                                                            \
	X(WARNING_SMALL_CQ, "small-cq")                                                                                \
	X(WARNING_EMPTY_REGION, "empty-region")                                                                        \
	X(WARNING_WIDE_VALUE, "wide-value")                                                                            \
	X(WARNING_LEFT_OVER, "left-over")                                                                              \
	X(WARNING_POSTED_TWICE, "posted-twice")                                                                        \
	X(WARNING_READ_SOURCE, "read-source")                                                                          \
	X(WARNING_MEMLOCK, "memlock")                                                                                  \
	X(REFUSAL_QUEUE_FULL, "queue-full")                                                                            \
	X(STALL_STRANDED, "stranded")

enum sv_finding {
#define SV_FINDING_IDENTIFIER(identifier, name) SV_##identifier,
	SV_FINDING_NAMES(SV_FINDING_IDENTIFIER)
#undef SV_FINDING_IDENTIFIER
	SV_FINDINGS,
	/* These are legal, and often meant, so they do not fail the run. */
	SV_FIRST_WARNING = SV_WARNING_SMALL_CQ,
};

/* An earlier call that a report also shows. */
struct sv_earlier_call {
	const char *title;
	const struct sv_backtrace *trace;
};

/* `fail_run` is called for each finding that is not a warning. */
void sv_findings_open(void (*fail_run)(void));

/* Reports with a backtrace of the call in progress, if `call` names it, and of at most two earlier ones. */
sv_cold sv_printf(5, 6) void sv_finding_report_all(enum sv_finding finding, const char *call,
						   const struct sv_earlier_call *earlier, size_t count,
						   const char *format, ...);
/* The same with one earlier call, or NULL. */
sv_cold sv_printf(4, 5) void sv_finding_report(enum sv_finding finding, const char *call,
					       const struct sv_earlier_call *earlier, const char *format, ...);
