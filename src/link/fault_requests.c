/* Posts and takes the requests of `softverbs fault`. One that is refused stays, for its asker to find. */
#include "link/fault_requests.h"

#include "os/descriptor.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

struct name {
	char text[24];
};

static struct name name_of(unsigned slot, uint16_t number)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "fault-%u.%u", slot, number);
	return name;
}

/* Only askers take the lock, so one that is stopped holds up no member. */
int sv_fault_request_post(struct sv_fabric *fabric, unsigned slot, const char *text, uint16_t *number)
{
	int lock = sv_open_at(fabric->directory, "fault.lock"), error = 0;

	if (lock < 0)
		return errno;
	TEMP_FAILURE_RETRY(flock(lock, LOCK_EX));
	*number = (uint16_t)(atomic_load(&fabric->page->faults_asked[slot]) + 1);
	unlinkat(fabric->directory, name_of(slot, *number).text, 0);
	if (symlinkat(text, fabric->directory, name_of(slot, *number).text) == 0)
		atomic_store(&fabric->page->faults_asked[slot], *number);
	else
		error = errno;
	close(lock);
	return error;
}

/* A connection to its first shard wakes the thread, and is dropped when it says nothing. */
bool sv_fault_request_ring(const struct sv_fabric *fabric, unsigned slot)
{
	int fd = sv_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
	struct name name;

	if (fd < 0)
		return false;
	snprintf(name.text, sizeof(name.text), SV_SHARD_SOCKET, slot, 0U);

	bool listens = sv_connect_at(fd, fabric->directory, name.text) == 0 || errno == EAGAIN;

	close(fd);
	return listens;
}

bool sv_fault_request_is_taken(const struct sv_fabric *fabric, unsigned slot, uint16_t number)
{
	return (int16_t)(atomic_load(&fabric->page->faults_taken[slot]) - number) >= 0;
}

bool sv_fault_request_was_refused(const struct sv_fabric *fabric, unsigned slot, uint16_t number)
{
	return unlinkat(fabric->directory, name_of(slot, number).text, 0) == 0;
}

static uint16_t oldest(const struct sv_fabric *fabric)
{
	return (uint16_t)(atomic_load(&fabric->page->faults_taken[fabric->slot]) + 1);
}

void sv_fault_request_read(const struct sv_fabric *fabric, char text[SV_FAULT_REQUEST_SIZE])
{
	ssize_t length = readlinkat(fabric->directory, name_of(fabric->slot, oldest(fabric)).text, text,
				    SV_FAULT_REQUEST_SIZE - 1);

	text[length > 0 ? length : 0] = '\0';
}

void sv_fault_request_finish(struct sv_fabric *fabric, bool accepted)
{
	uint16_t number = oldest(fabric);

	if (accepted)
		unlinkat(fabric->directory, name_of(fabric->slot, number).text, 0);
	atomic_store(&fabric->page->faults_taken[fabric->slot], number);
}
