/* Finding the definition that a wrapper stands before. */
#pragma once

#include <dlfcn.h>
#include <stdatomic.h>

#include "base/compiler.h"

struct sv_next {
	void *_Atomic function; /* NULL if this C library has none */
	atomic_bool known;
};

static inline void *sv_find_next(struct sv_next *next, const char *name)
{
	if (!atomic_load_explicit(&next->known, memory_order_acquire)) {
		void *function = dlsym(RTLD_NEXT, name);

		if (!function)
			dlerror(); /* or the program would find our failure there */
		atomic_store_explicit(&next->function, function, memory_order_relaxed);
		/* Pairs with the acquire above. */
		atomic_store_explicit(&next->known, true, memory_order_release);
	}
	return atomic_load_explicit(&next->function, memory_order_relaxed);
}

/*
 * Lets a file use NEXT(name). The search is made at load, since dlsym is not safe in a signal handler or after vfork,
 * and clears dlerror. Only an earlier constructor's call comes before that.
 */
#define DEFINE_NEXT(name)                                                                                              \
	static struct sv_next next_##name;                                                                             \
	__attribute__((constructor)) static void find_##name(void)                                                     \
	{                                                                                                              \
		sv_find_next(&next_##name, #name);                                                                     \
	}

#define NEXT(name) ((__typeof__(&(name)))sv_find_next(&next_##name, #name))
