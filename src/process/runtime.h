/*
 * The one state of a process, and its one lock. Unless a function says otherwise, its caller holds the lock.
 *
 * The runtime starts when the first context opens and stops when the last one closes. A forked child starts it again,
 * as a new member of the fabric, at its first sv_enter().
 */
#pragma once

#include "base/settings.h"
#include "core/adapter.h"
#include "diag/fault_spec.h"
#include "link/fabric.h"
#include "link/public.h"
#include "link/shm/shm.h"
#include "os/lock.h"
#include "os/poller.h"
#include "os/why.h"
#include "packet/pkt.h"

/* What the progress thread is doing. See datapath/progress.c. */
enum sv_thread_state {
	SV_THREAD_RUNNING,
	SV_THREAD_STANDING_BACK,
	SV_THREAD_ASLEEP
};

struct sv_progress {
	uint8_t state;
	uint32_t waiters; /* threads of the program that spin for an event */
	int32_t effort_run,
		effort_left;        /* of the program's polling, from `effort_since` to the next look at the clock */
	uint32_t streak, yield_at;  /* polls in a row that found nothing */
	_Atomic uint32_t misses;    /* polls that found the lock taken */
	_Atomic sv_time polling_at; /* when the program was last seen to poll briskly, or 0 */
	sv_time effort_since;
	sv_time lone_yield_ns;   /* a yield that takes longer has let another task run */
	sv_time wake_at;         /* of the thread, if it is asleep */
	sv_time one_sided_until; /* the wire brings requests that the program will not poll for */
	uint8_t trusted_arms;
	bool one_sided, started;
	_Atomic bool arrived; /* the thread has reached its own code */
	unsigned leaving;     /* threads that were told to end, and are not yet joined */
	pthread_t thread;
	struct sv_watch alarm;
};

struct sv_runtime {
	struct sv_lock lock;
	bool running;                     /* a member of the fabric */
	bool tapped;                      /* packets pass through inject/tap.h */
	bool wired;                       /* the UDP link is open */
	bool traffic_seen;                /* or nobody asked to be told */
	bool active;                      /* peers can reach it */
	_Atomic(const void *) reply_line; /* see sv_fastpath_expect_reply() */
	struct sv_progress progress;
	struct sv_shm shm;
	struct sv_adapter adapter; /* its `timers` serve the whole runtime, and its `why` every failure */
	struct sv_fabric fabric;
	struct sv_public *public;
	int public_fd;
	struct sv_poller poller;
	struct sv_settings settings;
	struct sv_faults faults;
	LIST_HEAD(, sv_open_context) contexts;
	unsigned users; /* open contexts, and whatever else called sv_runtime_hold() */
	int cancel_state;
	struct sv_device devices[SV_MAX_DEVICES]; /* the first settings.devices of them */
};

extern struct sv_runtime sv_rt __attribute__((visibility("hidden")));

/*
 * Takes the lock for a control call, with thread cancellation held off. It may be nested, so code under it may call the
 * exported verbs. sv_leave() sends what is queued, wakes the progress thread if a timer needs it, and keeps errno.
 */
void sv_enter(void);
void sv_leave(void);

/* Reads the settings and names the devices, unless it is running. These three return an errno, with the facts in
 * sv_thread_why(). */
int sv_runtime_configure(void);
/* Counts a user, and joins the fabric if this process has not. */
int sv_runtime_hold(void);
/* Starts the progress thread, listens for peers and, under --roce, opens the UDP port. Needed before any traffic. */
int sv_runtime_activate(void);
/* Without the lock, since the last release waits for the thread to end. */
void sv_runtime_release(void);

/* For a destructor: takes the plain lock, unless this thread holds it or another will not let go. */
bool sv_runtime_lock_at_exit(void);

/* Creates a file in the launcher's directory for this command, if there is one: "traffic" or "strict". */
sv_cold void sv_runtime_mark(const char *name);

static inline void sv_runtime_note_traffic(void)
{
	if (sv_unlikely(!sv_rt.traffic_seen)) {
		sv_rt.traffic_seen = true;
		sv_runtime_mark("traffic");
	}
}
