#include "peer.h"

#include "check.h"
#include "host.h"

#include <sys/socket.h>
#include <sys/wait.h>

static _Thread_local enum role own_role = A;
static _Thread_local int line = -1;

void become(enum role role, int sock)
{
	own_role = role;
	line = sock;
}

bool am(enum role role)
{
	return role == own_role;
}

void tell(int sock, const void *bytes, size_t length)
{
	if (send(sock, bytes, length, MSG_NOSIGNAL) != (ssize_t)length)
		FAIL("the peer is gone");
}

void hear(int sock, void *bytes, size_t length)
{
	if (recv(sock, bytes, length, MSG_WAITALL) != (ssize_t)length)
		FAIL("the peer is gone");
}

void meet_over(int sock)
{
	char token = 0;

	tell(sock, &token, 1);
	hear(sock, &token, 1);
}

void meet(void)
{
	meet_over(line);
}

bool on(enum role role)
{
	meet();
	return am(role);
}

void share(enum role from, void *bytes, size_t length)
{
	if (am(from))
		tell(line, bytes, length);
	else
		hear(line, bytes, length);
}

void swap(void *bytes, size_t length)
{
	tell(line, bytes, length);
	hear(line, bytes, length);
}

pid_t fork_peer(int *sock)
{
	int ends[2];
	pid_t pid;

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid = fork();
	CHECK(pid >= 0);
	if (!pid) {
		die_with_parent();
		alarm(CASE_SECONDS);
	}
	*sock = ends[!pid];
	close(ends[!!pid]);
	return pid;
}

void reap(pid_t pid)
{
	int status = 0;

	EQ(waitpid(pid, &status, 0), pid);
	if (status)
		FAIL("the peer ended with wait status %#x", status);
}
