/* What the shim tells libibverbs about Yama. os/ptracer.h has the rest. */
#pragma once

#include "base/compiler.h"

/* This process has called prctl(PR_SET_PTRACER), and its choice is to stand. The kernel has no way to ask. */
SV_EXPORT void sv_ptracer_note_choice(void);
