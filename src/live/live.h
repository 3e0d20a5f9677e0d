/*
 * Faults that are set while the program runs, by `softverbs fault` or through softverbs.h. A process that was started
 * without any runs its ordinary paths, so the first such fault moves it onto those that can be disturbed.
 *
 * All of this is for a control call. An int is 0 or an errno, with the facts in sv_thread_why().
 */
#pragma once

#include "inject/inject.h"

struct sv_live {
	struct sv_inject *inject;
	bool used; /* the faults are no longer just those of the settings */
	/* Puts the checked post and poll routines into the objects that exist. NULL while there are none. */
	void (*check_verbs)(void);
};

/* Adds to the faults. Their counts and times start now. */
int sv_live_add(struct sv_live *live, const char *specs);
void sv_live_clear(struct sv_live *live);

/* Carries out what `softverbs fault` has asked of this member. It leaves the shards' locks meanwhile. */
void sv_live_take_requests(struct sv_live *live);
