/* Moves a running process onto the paths that --fault would have chosen at its start. For a control call. */
#pragma once

#include "inject/inject.h"

void sv_paths_share_one_lock(struct sv_datapath *datapath);

/* Puts the tap in place, and takes the QPs that are connected off the fast path and off direct copies. */
void sv_paths_send_as_packets(struct sv_inject *inject);
