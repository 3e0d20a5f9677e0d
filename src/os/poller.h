/* Descriptors that the progress thread watches. Each shard has a poller, whose handlers run under its lock. */
#pragma once

#include "base/compiler.h"

struct sv_watch {
	int fd;
	void (*ready)(struct sv_watch *watch); /* readable or hung up; it may remove and free any watch */
};

struct sv_poller {
	int fd; /* readable while any watch is */
};

/* These return 0 or an errno. */
int sv_poller_open(struct sv_poller *poller);
int sv_poller_add(struct sv_poller *poller, struct sv_watch *watch);
void sv_poller_remove(struct sv_poller *poller, struct sv_watch *watch);

/* Runs the handlers of the watches that are ready now. Returns whether there were any. */
bool sv_poller_dispatch(struct sv_poller *poller);
