/* What libsoftverbs-strict.so, which wraps the allocator and the mapping calls, tells the checker of --strict. */
#pragma once

#include "base/compiler.h"

enum sv_release {
	SV_RELEASE_FREED, /* it keeps its pages, and is good again once it is allocated again */
	SV_RELEASE_UNMAPPED,
	SV_RELEASE_REPLACED,
	SV_RELEASE_PURGED,
};

/* Any thread may call these at any time, also from inside the allocator. They keep errno. */
struct sv_memory_observer {
	/* Taken before a release, since another thread may have mapped and registered the address again after it. */
	uint64_t (*moment)(void);
	/* `call` is static. Returns whether any of the memory is registered. */
	bool (*released)(uint64_t moment, enum sv_release how, const char *call, uintptr_t address, size_t length);
	void (*allocated)(uintptr_t address, size_t length);
};

SV_EXPORT void sv_memory_observe(const struct sv_memory_observer *observer);
/* A flag of the calling thread, for the observer. It is reached without allocating, unlike one in a loaded library. */
SV_EXPORT volatile bool *sv_memory_thread_flag(void);
