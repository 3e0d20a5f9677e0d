/* Keeps mlockall() from filling the library's shared records, which are large and nearly all holes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "shim/next.h"

DEFINE_NEXT(mlockall)

static bool is_sparse(const char *mapping)
{
	return strstr(mapping, " /memfd:softverbs-public") || strstr(mapping, "/members/counters");
}

/* A mapping that cannot be filled, such as a guard page, is passed over, as it is by the kernel. */
static void fill_the_others(FILE *maps, char **line, size_t *room)
{
	while (getline(line, room, maps) > 0) {
		char *dash;
		uintptr_t start = strtoull(*line, &dash, 16), end = strtoull(dash + 1, NULL, 16);

		if (!is_sparse(*line))
			mlock((void *)start, end - start);
	}
}

/* Our pages are locked as they are first touched, and all others at once. */
SV_EXPORT int mlockall(int flags)
{
	FILE *maps = (flags & (MCL_CURRENT | MCL_ONFAULT)) == MCL_CURRENT ? fopen("/proc/self/maps", "re") : NULL;
	bool done = false;
	char *line = NULL;
	size_t room = 0;

	while (maps && !done && getline(&line, &room, maps) > 0)
		done = is_sparse(line);
	done = done && !NEXT(mlockall)(MCL_CURRENT | MCL_ONFAULT) &&
	       (flags == MCL_CURRENT || !NEXT(mlockall)(flags & ~MCL_CURRENT));
	if (done) {
		rewind(maps);
		fill_the_others(maps, &line, &room);
	}
	free(line);
	if (maps)
		fclose(maps);
	return done ? 0 : NEXT(mlockall)(flags);
}
