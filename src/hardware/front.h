/*
 * The front: under --hardware this library is libibverbs.so.1, and the system's own stands behind it. It defines only
 * the verbs that it watches. Each is passed on unchanged, and gives the program the system's result and errno.
 */
#pragma once

#include "base/settings.h"
#include "diag/trace.h"
#include "hardware/system.h"
#include "os/why.h"

struct sv_front {
	struct sv_settings settings;
	bool tracks_requests;      /* for explanations or --strict */
	bool watches_data_path;    /* otherwise the provider's own posting and polling stay in place */
	atomic_bool traffic_known; /* or not asked about */
	uint32_t epoch;            /* grows in a forked child */
};

extern struct sv_front sv_front;

/* One call by the program. */
struct sv_front_call {
	const char *verb;
	bool watched; /* false for a call that the system's library, or the front, makes in the course of another */
	bool forwarded;
	bool expected; /* its refusal needs no explanation */
	int error;     /* 0, an errno, or -1 if the system gave none */
	int result;    /* as the system returned it */
	int errno_after;
};

/* Unless `error` is then set, by --fault or --strict, the caller forwards the call. */
struct sv_front_call sv_front_begin(const char *verb, struct sv_subject subject);
#define SV_BEGIN(verb, object) sv_front_begin(verb, SV_SUBJECT(object))
#define SV_NO_OBJECT ((struct ibv_device **)NULL)

void sv_front_took_result(struct sv_front_call *call, int result);
void *sv_front_took_object(struct sv_front_call *call, void *object);
#define SV_FORWARD(call, expression) ((call)->error ? (void)0 : sv_front_took_result(call, (errno = 0, expression)))
#define SV_FORWARD_MAKER(call, expression) ((call)->error ? NULL : sv_front_took_object(call, (errno = 0, expression)))

static inline bool sv_front_succeeded(const struct sv_front_call *call)
{
	return call->watched && !call->error;
}

/* Whether to look for the reason of a refusal now, and leave it in sv_thread_why(). */
bool sv_front_wants_reason(const struct sv_front_call *call);

/* These explain, trace and set errno. They differ in how the verb reports a failure. */
int sv_front_end(struct sv_front_call *call);
int sv_front_end_minus_one(struct sv_front_call *call);
void *sv_front_end_made(struct sv_front_call *call, struct sv_subject made);

/* The whole of a verb that makes nothing and has no rule. */
#define SV_PASS(end, verb, object, expression)                                                                         \
	({                                                                                                             \
		struct sv_front_call passed = SV_BEGIN(verb, object);                                                  \
		SV_FORWARD(&passed, expression);                                                                       \
		end(&passed);                                                                                          \
	})

/* Between these, the thread's verbs go to the system unwatched. Pass on what the first returns. */
bool sv_front_step_in(void);
void sv_front_step_out(bool was_inside);

/* The frame of a post or poll, which is not traced. Returns 0, or the errno of --fault or --strict. */
int sv_front_admit(const char *verb, struct sv_subject subject);

/* Reports a refusal with the reason in sv_thread_why(), or says that none is known. `queue` may be NULL. */
sv_cold void sv_front_explain(const char *queue, const char *verb, int error);

sv_cold void sv_front_mark_traffic(void);

static inline void sv_front_saw_traffic(void)
{
	if (sv_unlikely(!atomic_load_explicit(&sv_front.traffic_known, memory_order_relaxed)))
		sv_front_mark_traffic();
}
