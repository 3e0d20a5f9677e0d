/* An unordered array: a process holds a lock for each port, group and XRC object, not for each QP. */
#include "link/own_locks.h"

#include <errno.h>
#include <stdlib.h>

/* The count, if there is none. */
static size_t search(const struct sv_own_locks *locks, uint64_t first, uint64_t count)
{
	size_t i = 0;

	while (i < locks->count && locks->bytes[i] - first >= count)
		i++;
	return i;
}

static bool make_room(struct sv_own_locks *locks)
{
	if (locks->count < locks->room)
		return true;
	size_t room = 2 * locks->room + 16;
	uint64_t *bytes = reallocarray(locks->bytes, room, sizeof(*bytes));

	if (bytes) {
		locks->bytes = bytes;
		locks->room = room;
	}
	return bytes;
}

int sv_own_locks_add(struct sv_own_locks *locks, uint64_t byte)
{
	int error = 0;

	pthread_mutex_lock(&locks->mutex);
	if (!make_room(locks))
		error = ENOMEM;
	else if (search(locks, byte, 1) == locks->count)
		locks->bytes[locks->count++] = byte;
	pthread_mutex_unlock(&locks->mutex);
	return error;
}

void sv_own_locks_remove(struct sv_own_locks *locks, uint64_t byte)
{
	pthread_mutex_lock(&locks->mutex);
	size_t i = search(locks, byte, 1);

	if (i < locks->count)
		locks->bytes[i] = locks->bytes[--locks->count];
	pthread_mutex_unlock(&locks->mutex);
}

bool sv_own_locks_find(struct sv_own_locks *locks, uint64_t first, uint64_t count, uint64_t *byte)
{
	pthread_mutex_lock(&locks->mutex);
	size_t i = search(locks, first, count);
	bool found = i < locks->count;

	if (found)
		*byte = locks->bytes[i];
	pthread_mutex_unlock(&locks->mutex);
	return found;
}

void sv_own_locks_clear(struct sv_own_locks *locks)
{
	free(locks->bytes);
	*locks = (struct sv_own_locks){ .needed = locks->needed, .mutex = PTHREAD_MUTEX_INITIALIZER };
}
