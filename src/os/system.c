/* The system calls behind os/system.h. */
#include "os/system.h"

#include "base/random.h"
#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static uint64_t read_clock(clockid_t clock)
{
	struct timespec t;

	clock_gettime(clock, &t);
	return (uint64_t)t.tv_sec * SV_SEC + (uint64_t)t.tv_nsec;
}

sv_time sv_now(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

uint64_t sv_wall_clock_ns(void)
{
	return read_clock(CLOCK_REALTIME);
}

void sv_yield(void)
{
	sched_yield();
}

sv_time sv_system_call_ns(void)
{
	sv_time least = SV_NEVER;

	for (unsigned i = 0; i < 8; i++) {
		sv_time start = sv_now();

		syscall(SYS_getppid);
		least = sv_min(least, sv_now() - start);
	}
	return least;
}

void sv_nap(sv_time duration)
{
	struct timespec t = { (time_t)(duration / SV_SEC), (long)(duration % SV_SEC) };

	syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &t, NULL);
}

uint64_t sv_secret(void)
{
	uint64_t secret = 0;

	if (syscall(SYS_getrandom, &secret, sizeof(secret), 0) == sizeof(secret))
		return secret;
	return sv_mix(sv_mix(getauxval(AT_RANDOM) ^ sv_now()) ^ (uint64_t)getpid());
}

void sv_eventfd_post(int fd)
{
	uint64_t one = 1;

	syscall(SYS_write, fd, &one, sizeof(one));
}

uint64_t sv_eventfd_take(int fd)
{
	uint64_t count = 0;
	struct iovec to = { &count, sizeof(count) };
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	struct timespec at_once = { 0, 0 };

	if (syscall(SYS_preadv2, fd, &to, 1, -1L, -1L, RWF_NOWAIT) >= 0 || errno == EAGAIN)
		return count;
	/* Kernels before 5.8 lack RWF_NOWAIT on an eventfd. */
	if (syscall(SYS_ppoll, &readable, 1, &at_once, NULL, 0) > 0)
		syscall(SYS_read, fd, &count, sizeof(count));
	return count;
}

void sv_close(int fd)
{
	syscall(SYS_close, fd);
}

void sv_send_byte(int socket, char byte)
{
	syscall(SYS_sendto, socket, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

/* Under mlockall(MCL_FUTURE) a new mapping is filled and locked, holes and all, but one that grows stays as it was. */
static void *map(int fd, size_t size, bool writable)
{
	void *first = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0), *mapping;

	if (first == MAP_FAILED)
		return NULL;
	syscall(SYS_munlock, first, 1);
	mapping = mprotect(first, 1, writable ? PROT_READ | PROT_WRITE : PROT_READ)
			  ? MAP_FAILED
			  : mremap(first, 1, size, MREMAP_MAYMOVE);
	if (mapping == MAP_FAILED) {
		munmap(first, 1);
		return NULL;
	}
	madvise(mapping, size, MADV_DONTFORK);
	madvise(mapping, size, MADV_DONTDUMP); /* a core dump would fill every hole */
	return mapping;
}

/* Growing a file past RLIMIT_FSIZE, even one in memory, would kill the process with SIGXFSZ. */
static bool may_grow_to(uint64_t size)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur)
		return true;
	errno = EFBIG;
	return false;
}

void *sv_shared_create(const char *name, size_t size, bool read_only, int *fd)
{
	void *mapping;
	int error;

	*fd = may_grow_to(size) ? sv_own_fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)) : -1;
	if (*fd < 0)
		return NULL;
	if (!ftruncate(*fd, (off_t)size) && !fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) &&
	    (mapping = map(*fd, size, true))) {
		if (read_only)
			fcntl(*fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE); /* absent before Linux 5.1 */
		return mapping;
	}
	error = errno;
	sv_close(*fd);
	*fd = -1;
	errno = error;
	return NULL;
}

void *sv_shared_map(int fd, size_t size, bool writable)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) || (size_t)status.st_size != size) {
		errno = EPROTO;
		return NULL;
	}
	return map(fd, size, writable);
}

void sv_shared_replace(void *mapping, size_t size)
{
	(void)!mmap(mapping, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1,
		    0);
}

void *sv_file_map(int directory, const char *name, size_t size, int *fd)
{
	void *mapping;
	int error;

	*fd = sv_open_at(directory, name);
	if (*fd < 0)
		return NULL;
	if (may_grow_to(size) && !ftruncate(*fd, (off_t)size) && (mapping = map(*fd, size, true)))
		return mapping;
	error = errno;
	sv_close(*fd);
	*fd = -1;
	errno = error;
	return NULL;
}

void *sv_file_remap(int fd, size_t size)
{
	return map(fd, size, true);
}

int sv_file_reserve(int fd, size_t offset, size_t length)
{
	while (syscall(SYS_fallocate, fd, 0, (off_t)offset, (off_t)length))
		if (errno != EINTR)
			return errno == EOPNOTSUPP ? 0 : errno;
	return 0;
}
