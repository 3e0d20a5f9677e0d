/* The progress thread, which serves every group of shards that the program is not polling. */
#pragma once

#include "datapath/datapath.h"

/* In a control call. Starting returns 0 or an errno. Stopping leaves every lock while it waits for the thread to end.
 */
int sv_thread_start(struct sv_datapath *datapath);
void sv_thread_stop(struct sv_datapath *datapath);

/* The links' `wake`. */
void sv_thread_ring(struct sv_shm *shm);

/*
 * Has the thread call `ticker` about once a millisecond, with no lock held, and again at once while it returns true.
 * NULL ends that, though a call may still be under way. In a control call.
 */
void sv_progress_set_ticker(struct sv_datapath *datapath, bool (*ticker)(void));

/* Ends its rest, so that it plans afresh. It needs no lock. */
void sv_thread_alarm(struct sv_datapath *datapath);
