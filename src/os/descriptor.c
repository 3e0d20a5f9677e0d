/* The system calls behind os/descriptor.h. */
#include "os/descriptor.h"

#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define HELPER_STACK_BYTES (64 << 10)

int sv_own_fd(int fd)
{
	int moved, error;

	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	moved = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	error = errno == EINVAL ? EMFILE : errno;
	sv_close(fd);
	errno = error;
	return moved;
}

int sv_socket(int family, int type, int protocol)
{
	return sv_own_fd((int)syscall(SYS_socket, family, type | SOCK_CLOEXEC, protocol));
}

int sv_accept(int listener)
{
	return sv_own_fd((int)syscall(SYS_accept4, listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

int sv_open_at(int directory, const char *name)
{
	const int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
	int fd = (int)syscall(SYS_openat, directory, name, flags | O_CREAT | O_EXCL, 0666);

	if (fd >= 0)
		fchmod(fd, 0666); /* whatever the umask */
	else if (errno == EEXIST)
		fd = (int)syscall(SYS_openat, directory, name, flags);
	return sv_own_fd(fd);
}

struct socket_call {
	long number; /* SYS_bind or SYS_connect */
	int socket, directory;
	struct sockaddr_un address;
	int error;
};

static int make_call(struct socket_call *call)
{
	return (int)syscall(call->number, call->socket, &call->address, sizeof(call->address));
}

static __attribute__((no_sanitize("address", "thread"))) int call_from_inside(void *argument)
{
	struct socket_call *call = argument;

	syscall(SYS_umask, 0);
	if (syscall(SYS_fchdir, call->directory) ||
	    syscall(call->number, call->socket, &call->address, sizeof(call->address)))
		call->error = errno;
	return 0;
}

/*
 * There is no bindat(), so without /proc the call is made by a thread that has a working directory of its own. The
 * caller is suspended for that thread's short life, which lets the two share their thread-local storage.
 */
static int call_in_a_thread(struct socket_call *call)
{
	const int flags = CLONE_VM | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_VFORK;
	char *stack = mmap(NULL, HELPER_STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t all = UINT64_MAX, before;

	if (stack == MAP_FAILED)
		return -1;
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
	if (clone(call_from_inside, stack + HELPER_STACK_BYTES, flags, call) < 0)
		call->error = errno;
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(before));
	munmap(stack, HELPER_STACK_BYTES);
	errno = call->error;
	return call->error ? -1 : 0;
}

/* By way of a descriptor, since another member could put a link under the name. */
void sv_open_to_all(int directory, const char *name, unsigned mode)
{
	int fd = (int)syscall(SYS_openat, directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;
	char path[48];

	if (fd < 0)
		return;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	if (!fstat(fd, &status) && (S_ISSOCK(status.st_mode) || S_ISDIR(status.st_mode)) && chmod(path, mode) &&
	    errno == ENOENT)
		fchmodat(fd, ".", mode, 0); /* without /proc, for a directory */
	sv_close(fd);
}

static int call_at(long number, int socket, int directory, const char *name)
{
	struct socket_call call = { number, socket, directory, { .sun_family = AF_UNIX }, 0 };
	char *path = call.address.sun_path;
	size_t room = sizeof(call.address.sun_path);
	size_t used = (size_t)snprintf(path, room, "/proc/thread-self/fd/%d/", directory);

	if (syscall(SYS_faccessat, AT_FDCWD, path, F_OK) && errno == ENOENT) {
		snprintf(path, room, "%s", name);
		return call_in_a_thread(&call);
	}
	snprintf(path + used, room - used, "%s", name);
	if (make_call(&call))
		return -1;
	if (number == SYS_bind)
		sv_open_to_all(directory, name, 0777);
	return 0;
}

int sv_bind_at(int socket, int directory, const char *name)
{
	unlinkat(directory, name, 0);
	return call_at(SYS_bind, socket, directory, name);
}

int sv_connect_at(int socket, int directory, const char *name)
{
	return call_at(SYS_connect, socket, directory, name);
}
