/* The way from a front library to the system's, and from the front of librdmacm to that of libibverbs. */
#pragma once

#include "base/compiler.h"

#include <stdatomic.h>

/* The fronts need these names, and the launcher links them to the system's libraries. */
#define SV_SYSTEM_IBVERBS "libsoftverbs-system-ibverbs.so"
#define SV_SYSTEM_RDMACM "libsoftverbs-system-rdmacm.so"

/* The probe has made sure that the system's libraries are new enough to have every function that is asked for. */
SV_EXPORT void *sv_front_look_up(const char *library, const char *function, void *_Atomic *found);

#define SV_FUNCTION_OF(library, function)                                                                              \
	({                                                                                                             \
		static void *_Atomic found;                                                                            \
		(__typeof__(&(function)))sv_front_look_up(library, #function, &found);                                 \
	})
#define SV_REAL(function) SV_FUNCTION_OF(SV_SYSTEM_IBVERBS, function)

/* The frame of an rdma_cm call. The first returns 0, or the errno that the call must fail with. Both keep errno. */
SV_EXPORT int sv_front_cm_begin(const char *call);
SV_EXPORT void sv_front_cm_end(const char *call, int error, bool forwarded);
SV_EXPORT void sv_front_cm_event(const char *name, int status, const void *id);
