/*
 * The one state of a process. Only this folder and verbs/ name it; each subsystem is given its own part.
 *
 * The process joins the fabric when the first context opens, and leaves it when the last one closes. A forked child
 * joins again, as a new member, at its first control call.
 */
#pragma once

#include "cma/cma.h"
#include "datapath/locks.h"
#include "inject/inject.h"
#include "live/live.h"
#include "mcast/groups.h"
#include "raw/raw.h"

struct sv_runtime {
	struct sv_node node;
	struct sv_datapath datapath;
	struct sv_mcast mcast;
	struct sv_raw raw;
	struct sv_cma cma;
	struct sv_inject inject;
	struct sv_live live;
	struct sv_pages *pages; /* under --map-memory */
	unsigned users;         /* open contexts, and whatever else called sv_runtime_hold() */
};

extern struct sv_runtime sv_rt __attribute__((visibility("hidden")));
extern const struct sv_adapter_ops sv_adapter_ops;

/* sv_enter() and sv_leave() for the process's data path. The rest is called between them, unless it says otherwise. */
void sv_runtime_enter(void);
void sv_runtime_leave(void);

/* Reads the settings and names the devices, unless it has joined. These three return an errno, with the facts in
 * sv_thread_why(). */
int sv_runtime_configure(void);
/* Counts a user, and joins the fabric if this process has not. */
int sv_runtime_hold(void);
/* Joins if need be, and then does sv_datapath_activate(). */
int sv_runtime_activate(void);
/* Not in a control call, since the last release waits for the thread to end. */
void sv_runtime_release(void);
