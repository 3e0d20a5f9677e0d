/* The way from any verbs structure to our own. */
#pragma once

#include "device/events.h"
#include "diag/subject.h"

/* The common part of an object. Contexts and channels have one for its `tombstone` alone. */
struct sv_object *sv_subject_object(struct sv_subject subject);
/* The index of its device, or -1. */
int sv_subject_device(struct sv_subject subject);
