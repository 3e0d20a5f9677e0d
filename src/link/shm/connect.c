/*
 * Making and ending links. The connecting process makes the rings and sends them with its greeting, so it can write at
 * once and never waits for a peer that is stopped. The socket then serves as the doorbell, and its hang-up as the news
 * of the peer's death.
 */
#include "link/shm/held.h"
#include "link/shm/mapped.h"
#include "os/descriptor.h"
#include "os/system.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* An answer has no rings, and the file of pages is optional. Those that are sent close up. */
enum {
	PUBLIC_FD,
	RINGS_FD,
	PAGES_FD,
	FDS
};

struct greeting {
	uint32_t version, endpoint;
};

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(FDS * sizeof(int))];
};

struct socket_name {
	char text[24];
};

static struct socket_name name_of(unsigned endpoint)
{
	struct socket_name name;

	snprintf(name.text, sizeof(name.text), SV_SHARD_SOCKET, sv_endpoint_slot(endpoint), endpoint % SV_SHARDS);
	return name;
}

/* The name of a shard that has lent its QP numbers is a symbolic link to its borrower's. */
static unsigned borrower_of(const struct sv_fabric *fabric, unsigned endpoint)
{
	char name[24];
	ssize_t length = readlinkat(fabric->directory, name_of(endpoint).text, name, sizeof(name));
	unsigned shard = length > 0 ? (unsigned)(name[length - 1] - '0') : SV_SHARDS;

	return sv_endpoint(sv_endpoint_slot(endpoint), (unsigned)sv_min(shard, endpoint % SV_SHARDS));
}

static unsigned own_endpoint(const struct sv_shm *shm)
{
	return sv_endpoint(shm->fabric->slot, shm->shard);
}

static void learn_public(struct sv_peer *peer, const struct sv_public *public, unsigned endpoint)
{
	peer->public = public;
	peer->sleep = &public->shards[endpoint % SV_SHARDS].sleep;
}

static int greet(struct sv_peer *peer, int rings_fd)
{
	struct greeting greeting = { SV_FABRIC_VERSION, own_endpoint(peer->shm) };
	int fds[FDS] = { [PUBLIC_FD] = peer->shm->public_fd, [RINGS_FD] = rings_fd };
	unsigned pages_at = rings_fd < 0 ? RINGS_FD : PAGES_FD;
	size_t fd_bytes = (pages_at + (peer->shm->pages_fd >= 0)) * sizeof(int);
	struct iovec data = { &greeting, sizeof(greeting) };
	union control control = { .room = { 0 } };
	struct msghdr message = {
		.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_SPACE(fd_bytes)
	};

	fds[pages_at] = peer->shm->pages_fd;
	control.header.cmsg_len = CMSG_LEN(fd_bytes);
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), fds, fd_bytes);
	return sendmsg(peer->watch.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

static void attach(struct sv_peer *peer, unsigned endpoint, struct sv_pair *pair, unsigned my_side)
{
	peer->endpoint = (uint16_t)endpoint;
	peer->slot = (uint8_t)sv_endpoint_slot(endpoint);
	peer->pair = pair;
	peer->mine = &pair->side[my_side];
	peer->theirs = &pair->side[peer->local == peer ? my_side : !my_side];
	sv_peer_watch_ring(peer);
	struct sv_peer **last = &peer->shm->by_endpoint[endpoint];

	while (*last)
		last = &(*last)->twin;
	*last = peer;
}

static void unlist(struct sv_peer *peer)
{
	struct sv_shm *shm = peer->shm;
	struct sv_peer **link;

	for (link = &shm->touched; peer->touched && *link != peer;)
		link = &(*link)->next_touched;
	if (peer->touched)
		*link = peer->next_touched;
	for (link = &shm->owing; peer->owing && *link != peer;)
		link = &(*link)->next_owing;
	if (peer->owing)
		*link = peer->next_owing;
	if (peer->cursor) {
		*peer->cursor = shm->cursors[--shm->count];
		peer->cursor->peer->cursor = peer->cursor;
	}
	for (link = &shm->by_endpoint[peer->endpoint]; *link && *link != peer;)
		link = &(*link)->twin;
	if (*link)
		*link = peer->twin;
	sv_peer_release_held(peer, false);
	LIST_REMOVE(peer, link);
}

static void destroy(struct sv_peer *peer)
{
	unlist(peer);
	sv_mapped_close(peer, false);
	if (!peer->local) {
		sv_poller_remove(peer->shm->poller, &peer->watch);
		close(peer->watch.fd);
		if (peer->public)
			munmap((void *)peer->public, sizeof(*peer->public));
	}
	if (peer->local && peer->local != peer) {
		unlist(peer->local);
		free(peer->local);
	}
	if (peer->pair)
		munmap(peer->pair, sizeof(*peer->pair));
	free(peer);
}

static bool is_same_process(const struct sv_peer *peer, unsigned slot, pid_t pid)
{
	return peer->slot == slot && peer->pid == pid;
}

/* There may be a link to each of its shards, and two if both connected at once. All end together. */
static void hang_up(struct sv_peer *gone)
{
	struct sv_shm *shm = gone->shm;
	unsigned slot = gone->slot;
	pid_t pid = gone->pid;
	struct sv_peer *peer, *next;

	if (!slot) {
		destroy(gone);
		return;
	}
	LIST_FOREACH (peer, &shm->peers, link) {
		if (is_same_process(peer, slot, pid)) {
			sv_peer_drain(peer);
			sv_peer_release_held(peer, true);
		}
	}
	shm->user.ending(shm, slot);
	for (peer = LIST_FIRST(&shm->peers); peer; peer = next) {
		next = LIST_NEXT(peer, link);
		if (is_same_process(peer, slot, pid))
			destroy(peer);
	}
	memset(&shm->borrowers[sv_endpoint(slot, 0)], 0, SV_SHARDS);
	shm->user.died(shm, slot);
}

/* An answer that cannot be sent is no failure: the peer may have died after writing frames, which are still good. */
static bool accept_greeting(struct sv_peer *peer, const struct greeting *greeting, const int fds[FDS])
{
	struct sv_shm *shm = peer->shm;
	unsigned slot = sv_endpoint_slot(greeting->endpoint);
	const struct sv_public *public;
	struct sv_pair *pair;

	if (greeting->version != SV_FABRIC_VERSION || !slot || slot >= SV_SLOTS || slot == shm->fabric->slot ||
	    (peer->pair && greeting->endpoint != peer->endpoint) ||
	    !(public = sv_shared_map(fds[PUBLIC_FD], sizeof(*public), false)))
		return false;
	learn_public(peer, public, greeting->endpoint);
	sv_mapped_open(peer, fds[peer->pair ? RINGS_FD : PAGES_FD]);
	if (!peer->pair) {
		if (shm->count == SV_COUNT(shm->cursors) || !(pair = sv_shared_map(fds[RINGS_FD], sizeof(*pair), true)))
			return false;
		attach(peer, greeting->endpoint, pair, 1);
		greet(peer, -1);
	}
	sv_direct_probe(peer);
	return true;
}

/* Returns what recv() would. */
static ssize_t read_greeting(struct sv_peer *peer)
{
	struct greeting greeting;
	struct iovec data = { &greeting, sizeof(greeting) };
	union control control;
	struct msghdr message = {
		.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)
	};
	ssize_t length = recvmsg(peer->watch.fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	const struct cmsghdr *header = length > 0 ? CMSG_FIRSTHDR(&message) : NULL;
	int fds[FDS] = { -1, -1, -1 };

	if (header && header->cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(header), sv_min(header->cmsg_len - CMSG_LEN(0), sizeof(fds)));
	if (length > 0 && (length != sizeof(greeting) || !accept_greeting(peer, &greeting, fds)))
		length = 0;
	for (unsigned i = 0; i < FDS; i++)
		if (fds[i] >= 0)
			close(fds[i]);
	return length;
}

static void socket_ready(struct sv_watch *watch)
{
	struct sv_peer *peer = sv_container_of(watch, struct sv_peer, watch);
	char bells[256];
	ssize_t length = peer->public ? recv(watch->fd, bells, sizeof(bells), MSG_DONTWAIT) : read_greeting(peer);

	if (!length || (length < 0 && errno != EAGAIN && errno != EINTR))
		hang_up(peer);
}

/*
 * Takes over the socket, whatever the outcome. Returns NULL with errno set. Whoever could reach the socket is a member,
 * whichever user it has since become.
 */
static struct sv_peer *adopt(struct sv_shm *shm, int socket)
{
	struct sv_peer *peer = calloc(1, sizeof(*peer));
	struct ucred credentials = { 0 };
	socklen_t size = sizeof(credentials);
	int error = peer ? 0 : ENOMEM;

	if (!error && getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size))
		error = errno;
	if (!error) {
		*peer = (struct sv_peer){ .shm = shm, .pid = credentials.pid, .watch = { socket, socket_ready } };
		error = sv_poller_add(shm->poller, &peer->watch);
	}
	if (error) {
		close(socket);
		free(peer);
		errno = error;
		return NULL;
	}
	LIST_INSERT_HEAD(&shm->peers, peer, link);
	return peer;
}

static void attach_local(struct sv_peer *peer, struct sv_shm *shm, struct sv_peer *other, unsigned endpoint,
			 struct sv_pair *pair, unsigned side)
{
	*peer = (struct sv_peer){ .shm = shm, .local = other, .pid = getpid(), .watch.fd = -1 };
	learn_public(peer, shm->public, endpoint);
	LIST_INSERT_HEAD(&shm->peers, peer, link);
	attach(peer, endpoint, pair, side);
	sv_direct_probe(peer);
}

int sv_shm_connect_shards(struct sv_shm *a, struct sv_shm *b)
{
	struct sv_pair *pair = mmap(NULL, sizeof(*pair), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct sv_peer *in_a = pair == MAP_FAILED ? NULL : malloc(sizeof(*in_a));
	struct sv_peer *in_b = !in_a || a == b ? in_a : malloc(sizeof(*in_b));

	if (!in_b) {
		if (pair != MAP_FAILED)
			munmap(pair, sizeof(*pair));
		free(in_a);
		return ENOMEM;
	}
	madvise(pair, sizeof(*pair), MADV_DONTFORK);
	attach_local(in_a, a, in_b, own_endpoint(b), pair, 0);
	if (a != b)
		attach_local(in_b, b, in_a, own_endpoint(a), pair, 1);
	return 0;
}

static struct sv_peer *connect_to_other(struct sv_shm *shm, unsigned endpoint)
{
	int fd = sv_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), error;
	struct sv_peer *peer;
	struct sv_pair *pair;

	if (fd < 0)
		return NULL;
	if (sv_connect_at(fd, shm->fabric->directory, name_of(endpoint).text)) {
		error = errno == ENOENT || errno == ECONNREFUSED ? ESRCH : errno;
		close(fd);
		errno = error;
		return NULL;
	}
	peer = adopt(shm, fd);
	if (!peer)
		return NULL;
	pair = sv_shared_create("softverbs-rings", sizeof(*pair), false, &fd);
	error = pair ? greet(peer, fd) : errno;
	if (pair) {
		close(fd);
		attach(peer, endpoint, pair, 0);
	}
	if (!error)
		return peer;
	destroy(peer);
	errno = error == EPIPE || error == ECONNRESET ? ESRCH : error;
	return NULL;
}

static struct sv_peer *connect_to(struct sv_shm *shm, unsigned endpoint)
{
	unsigned slot = sv_endpoint_slot(endpoint);
	struct sv_peer *peer;
	int cancel_state;

	if (!slot || !shm->fabric || shm->count == SV_COUNT(shm->cursors)) {
		errno = slot ? EAGAIN : ESRCH;
		return NULL;
	}
	if (slot == shm->fabric->slot) {
		/* The links to the other shards that are open were made with them. */
		errno = endpoint == own_endpoint(shm) ? sv_shm_connect_shards(shm, shm) : ESRCH;
		return shm->by_endpoint[endpoint];
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	peer = connect_to_other(shm, endpoint);
	pthread_setcancelstate(cancel_state, NULL);
	return peer;
}

struct sv_peer *sv_shm_connect(struct sv_shm *shm, unsigned endpoint)
{
	struct sv_peer *peer = sv_shm_find(shm, endpoint);
	unsigned borrower;

	if (peer)
		return peer;
	borrower = shm->fabric ? borrower_of(shm->fabric, endpoint) : endpoint;
	peer = shm->by_endpoint[borrower] ? shm->by_endpoint[borrower] : connect_to(shm, borrower);
	if (peer)
		shm->borrowers[endpoint] = (uint8_t)(endpoint - borrower);
	return peer;
}

int sv_shm_borrow(struct sv_shm *shm, unsigned shard)
{
	if (shm->borrowed >> shard & 1)
		return 0;
	if (symlinkat(name_of(own_endpoint(shm)).text, shm->fabric->directory,
		      name_of(sv_endpoint(shm->fabric->slot, shard)).text))
		return errno;
	shm->borrowed |= (uint8_t)(1U << shard);
	return 0;
}

static void unlink_names(const struct sv_shm *shm, unsigned shards)
{
	for (unsigned shard = 0; shard < SV_SHARDS; shard++)
		if (shards >> shard & 1)
			unlinkat(shm->fabric->directory, name_of(sv_endpoint(shm->fabric->slot, shard)).text, 0);
}

static void listener_ready(struct sv_watch *watch)
{
	struct sv_shm *shm = sv_container_of(watch, struct sv_shm, listener);
	int fd = sv_accept(watch->fd);

	if (fd >= 0) {
		adopt(shm, fd);
	} else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
		sv_poller_remove(shm->poller, watch);
		shm->deaf_since = sv_now();
	}
}

void sv_shm_listen_again(struct sv_shm *shm)
{
	shm->deaf_since = sv_poller_add(shm->poller, &shm->listener) ? sv_now() : 0;
}

int sv_shm_open(struct sv_shm *shm)
{
	int fd = sv_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), error;

	if (fd < 0)
		return errno;
	shm->listener = (struct sv_watch){ fd, listener_ready };
	/* The first shard opens first. The slot is ours, so its names can only be a dead process's. */
	unlink_names(shm, shm->shard ? 1U << shm->shard : UINT8_MAX);
	error = sv_bind_at(fd, shm->fabric->directory, name_of(own_endpoint(shm)).text) || listen(fd, 2 * SV_ENDPOINTS)
			? errno
			: sv_poller_add(shm->poller, &shm->listener);
	if (error)
		close(fd);
	return error;
}

void sv_shm_close(struct sv_shm *shm)
{
	unlink_names(shm, 1U << shm->shard | shm->borrowed);
	close(shm->listener.fd);
	for (struct sv_peer *peer = LIST_FIRST(&shm->peers), *next; peer; peer = next) {
		next = LIST_NEXT(peer, link);
		destroy(peer);
	}
	memset(shm, 0, offsetof(struct sv_shm, cursors));
}

void sv_shm_forget(struct sv_shm *shm)
{
	close(shm->listener.fd);
	for (struct sv_peer *peer = LIST_FIRST(&shm->peers), *next; peer; peer = next) {
		next = LIST_NEXT(peer, link);
		if (!peer->local)
			close(peer->watch.fd);
		sv_peer_release_held(peer, false);
		sv_mapped_close(peer, true);
		free(peer);
	}
	memset(shm, 0, offsetof(struct sv_shm, cursors));
}
