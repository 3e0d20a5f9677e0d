/*
 * Two sides running one function. Code outside any `if` runs on both at once; turns are written in order:
 *
 *	if (on(B))
 *		post_recv(...);
 *	if (on(A))
 *		post(...);
 *
 * The side whose turn it is not sleeps in a system call, as an application that is busy elsewhere does.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum role {
	A,
	B,
};

/* Makes the calling thread one side of the pair that `sock` joins. */
void become(enum role role, int sock);

/* Whether the caller is that side. Outside a pair it is A. */
bool am(enum role role);

/* Returns once both sides have called it. */
void meet(void);

/* meet(), then am(). Both sides must call it, so it cannot be used inside a turn. */
bool on(enum role role);

/* Copies one side's bytes over the other's. Both sides call it. */
void share(enum role from, void *bytes, size_t length);
#define SHARE(from, variable) share(from, &(variable), sizeof(variable))

/* Gives each side the other's bytes. Both sides call it. */
void swap(void *bytes, size_t length);

/* Forks a process that dies with its parent, and sets `sock` in both to their line. Returns 0 in the child. */
pid_t fork_peer(int *sock);
void tell(int sock, const void *bytes, size_t length);
void hear(int sock, void *bytes, size_t length);
void meet_over(int sock);

/* Waits for a child, which must exit with 0. */
void reap(pid_t pid);
