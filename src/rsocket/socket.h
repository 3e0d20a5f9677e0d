/*
 * What every kind of rsocket has: a descriptor, one lock, and a way to wait.
 * Inside this folder a failure is a negative errno. A listener's lock comes before those of its connections.
 */
#pragma once

#include "rsocket/address.h"
#include "rsocket/cursor.h"
#include "rsocket/options.h"

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/queue.h>

struct sv_rs_socket;

/* All but `destroy` are called with the lock held. A kind leaves out those that mean nothing to it. */
struct sv_rs_kind_ops {
	int (*bind)(struct sv_rs_socket *socket, const struct sv_rs_address *address);
	/* A NULL address dissolves the association. */
	int (*connect)(struct sv_rs_socket *socket, const struct sv_rs_address *address);
	int (*shutdown)(struct sv_rs_socket *socket, bool reading, bool writing);
	ssize_t (*send)(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int flags,
			const struct sv_rs_address *to);
	/* Sets MSG_TRUNC in `flags` if bytes were dropped, and clears it if not. */
	ssize_t (*receive)(struct sv_rs_socket *socket, struct sv_rs_cursor *data, int *flags,
			   struct sv_rs_address *from);
	/* Takes in completions, and returns the poll events that then hold. */
	int (*poll)(struct sv_rs_socket *socket);
	/* Makes the next completion wake the waiters. */
	void (*arm)(struct sv_rs_socket *socket);
	/* `level` and `name` say which of `options` changed. */
	int (*apply_option)(struct sv_rs_socket *socket, int level, int name);
	/* These two run on the service thread. The event has been acknowledged already. */
	void (*on_cm_event)(struct sv_rs_socket *socket, const struct rdma_cm_event *event);
	void (*on_readable)(struct sv_rs_socket *socket);
	/* Sees what was sent on its way, before the socket goes. */
	void (*linger)(struct sv_rs_socket *socket);
	/* Frees a closed socket. No lock may be held, since this waits for the service thread. */
	void (*destroy)(struct sv_rs_socket *socket);
};

/* A sleeping thread: on `semaphore`, or if that is NULL in a poll of `eventfd`. */
struct sv_rs_waiter {
	LIST_ENTRY(sv_rs_waiter) link;
	sem_t *semaphore;
	int eventfd;
};

struct sv_rs_socket {
	const struct sv_rs_kind_ops *ops;
	pthread_mutex_t lock;
	pthread_cond_t unused;
	atomic_uint users; /* calls in progress */
	bool closing;      /* it has left the table */
	bool closed;       /* and takes no more calls or events */
	LIST_HEAD(, sv_rs_waiter) waiters;

	int fd;
	int family;
	int type;
	int status_flags; /* of F_SETFL */
	int fd_flags;     /* of F_SETFD */
	int error;        /* not yet reported */
	bool has_queues;  /* so their sizes are settled */
	bool has_peer;
	bool read_shut;
	bool write_shut;
	struct sv_rs_address local;
	struct sv_rs_address peer;
	struct sv_rs_options options;
};

/* Allocates `size` zeroed bytes that begin with a socket. */
void *sv_rs_socket_new(size_t size, const struct sv_rs_kind_ops *ops, int family, int type);
void sv_rs_socket_free(struct sv_rs_socket *socket);

/*
 * Makes the socket known by its `fd`, and returns that. One without is given a descriptor that serves only as its
 * name. Until it is closed, it keeps the service running.
 */
int sv_rs_publish(struct sv_rs_socket *socket);

/* Returns the socket locked and safe from rclose(), or NULL. */
struct sv_rs_socket *sv_rs_hold(int fd);
void sv_rs_release(struct sv_rs_socket *socket);

/* Takes the socket out of the table, ends the calls that use it and destroys it. Returns 0 or -EBADF. */
int sv_rs_close(int fd);

/* For a socket that was never published. */
void sv_rs_discard(struct sv_rs_socket *socket);

void sv_rs_wake(struct sv_rs_socket *socket);

/*
 * Waits, letting go of the lock meanwhile, until `done` is true; that function takes in completions itself.
 * Fails with -EAGAIN at `deadline` (0 never waits), -EINTR or -EBADF.
 */
int sv_rs_wait(struct sv_rs_socket *socket, bool (*done)(struct sv_rs_socket *), sv_time deadline);

sv_time sv_rs_after(const struct timeval *wait);

/* The deadline of a call that starts now with these MSG_ flags, under SO_SNDTIMEO or SO_RCVTIMEO. */
sv_time sv_rs_deadline(const struct sv_rs_socket *socket, int flags, const struct timeval *timeout);

/* Returns the error not yet reported, negated, or else `otherwise`. */
int sv_rs_take_error(struct sv_rs_socket *socket, int otherwise);

/* These bracket an exported call, whose thread can be cancelled only while it sleeps. */
void sv_rs_call_begin(void);
/* Turns a negative errno into -1 and errno. */
ssize_t sv_rs_call_end(ssize_t result);
/* Brackets a sleep, during which the thread may be cancelled if the application allowed that. */
void sv_rs_allow_cancel(bool allow);

/* Begins a call and holds the socket. On NULL the call has ended with errno set. */
struct sv_rs_socket *sv_rs_enter(int fd);
ssize_t sv_rs_leave(struct sv_rs_socket *socket, ssize_t result);
