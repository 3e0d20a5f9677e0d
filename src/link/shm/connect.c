/*
 * Making and ending links. The connecting process makes the rings and sends them with its greeting, so it can write at
 * once and never waits for a peer that is stopped. The socket then serves as the doorbell, and its hang-up as the news
 * of the peer's death.
 */
#include "link/shm/mapped.h"
#include "os/system.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* An answer has no rings, and the file of pages is optional. Those that are sent close up. */
enum {
	PUBLIC_FD,
	RINGS_FD,
	PAGES_FD,
	FDS
};

struct greeting {
	uint32_t version, slot;
};

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(FDS * sizeof(int))];
};

static struct sockaddr_un address_of(const struct sv_fabric *fabric, unsigned slot)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char name[16];

	snprintf(name, sizeof(name), "slot-%u", slot);
	sv_fabric_socket_path(fabric, name, address.sun_path, sizeof(address.sun_path));
	return address;
}

static int greet(struct sv_peer *peer, int rings_fd)
{
	struct greeting greeting = { SV_FABRIC_VERSION, peer->shm->fabric->slot };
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

static void attach(struct sv_peer *peer, unsigned slot, struct sv_pair *pair, unsigned my_side)
{
	peer->slot = (uint8_t)slot;
	peer->pair = pair;
	peer->mine = &pair->side[my_side];
	peer->theirs = &pair->side[peer->self ? my_side : !my_side];
	sv_peer_watch_ring(peer);
	if (!peer->shm->by_slot[slot])
		peer->shm->by_slot[slot] = peer;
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
	if (shm->by_slot[peer->slot] == peer)
		shm->by_slot[peer->slot] = NULL;
	LIST_REMOVE(peer, link);
}

static void destroy(struct sv_peer *peer)
{
	unlist(peer);
	sv_mapped_close(peer, false);
	if (!peer->self) {
		sv_poller_remove(peer->shm->poller, &peer->watch);
		close(peer->watch.fd);
		if (peer->public)
			munmap((void *)peer->public, sizeof(*peer->public));
	}
	if (peer->pair)
		munmap(peer->pair, sizeof(*peer->pair));
	free(peer);
}

static struct sv_peer *twin_of(const struct sv_peer *peer)
{
	struct sv_peer *other;

	LIST_FOREACH (other, &peer->shm->peers, link)
		if (other != peer && other->slot == peer->slot && other->pid == peer->pid)
			return other;
	return NULL;
}

static void hang_up(struct sv_peer *peer)
{
	struct sv_shm *shm = peer->shm;
	unsigned slot = peer->slot;
	struct sv_peer *twin = slot ? twin_of(peer) : NULL;

	if (slot)
		sv_peer_receive_rest(peer);
	if (twin) {
		sv_peer_receive_rest(twin);
		destroy(twin);
	}
	destroy(peer);
	if (slot)
		shm->user.died(slot);
}

/* An answer that cannot be sent is no failure: the peer may have died after writing frames, which are still good. */
static bool accept_greeting(struct sv_peer *peer, const struct greeting *greeting, const int fds[FDS])
{
	struct sv_shm *shm = peer->shm;
	struct sv_pair *pair;

	if (greeting->version != SV_FABRIC_VERSION || !greeting->slot || greeting->slot >= SV_SLOTS ||
	    greeting->slot == shm->fabric->slot || (peer->pair && greeting->slot != peer->slot))
		return false;
	peer->public = sv_shared_map(fds[PUBLIC_FD], sizeof(*peer->public), false);
	if (!peer->public)
		return false;
	sv_mapped_open(peer, fds[peer->pair ? RINGS_FD : PAGES_FD]);
	if (!peer->pair) {
		if (shm->count == SV_COUNT(shm->cursors) || !(pair = sv_shared_map(fds[RINGS_FD], sizeof(*pair), true)))
			return false;
		attach(peer, greeting->slot, pair, 1);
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
	char bells[256] = "";
	ssize_t length = peer->public ? recv(watch->fd, bells, sizeof(bells), MSG_DONTWAIT) : read_greeting(peer);

	if (!length || (length < 0 && errno != EAGAIN && errno != EINTR))
		hang_up(peer);
	else if (length > 0 && memchr(bells, SV_BELL_DROPPED, (size_t)length))
		peer->shm->user.dropped(peer->slot);
}

/* Takes over the socket, whatever the outcome. Returns NULL with errno set. */
static struct sv_peer *adopt(struct sv_shm *shm, int socket)
{
	struct sv_peer *peer = calloc(1, sizeof(*peer));
	struct ucred credentials = { 0 };
	socklen_t size = sizeof(credentials);
	int error = peer ? 0 : ENOMEM;

	if (!error && getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size))
		error = errno;
	if (!error && credentials.uid != shm->uid)
		error = EACCES;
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

static struct sv_peer *connect_to_self(struct sv_shm *shm)
{
	struct sv_pair *pair = mmap(NULL, sizeof(*pair), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct sv_peer *peer = pair == MAP_FAILED ? NULL : calloc(1, sizeof(*peer));

	if (!peer) {
		if (pair != MAP_FAILED)
			munmap(pair, sizeof(*pair));
		errno = ENOMEM;
		return NULL;
	}
	madvise(pair, sizeof(*pair), MADV_DONTFORK);
	*peer = (struct sv_peer){ .shm = shm, .self = true, .public = shm->public, .watch.fd = -1 };
	LIST_INSERT_HEAD(&shm->peers, peer, link);
	attach(peer, shm->fabric->slot, pair, 0);
	sv_direct_probe(peer);
	return peer;
}

static struct sv_peer *connect_to_other(struct sv_shm *shm, unsigned slot)
{
	struct sockaddr_un address = address_of(shm->fabric, slot);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;
	struct sv_peer *peer;
	struct sv_pair *pair;

	if (fd < 0)
		return NULL;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address))) {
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
		attach(peer, slot, pair, 0);
	}
	if (!error)
		return peer;
	destroy(peer);
	errno = error == EPIPE || error == ECONNRESET ? ESRCH : error;
	return NULL;
}

struct sv_peer *sv_shm_connect(struct sv_shm *shm, unsigned slot)
{
	struct sv_peer *peer;
	int cancel_state;

	if (!slot || !shm->fabric || shm->count == SV_COUNT(shm->cursors)) {
		errno = slot ? EAGAIN : ESRCH;
		return NULL;
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	peer = slot == shm->fabric->slot ? connect_to_self(shm) : connect_to_other(shm, slot);
	pthread_setcancelstate(cancel_state, NULL);
	return peer;
}

static void listener_ready(struct sv_watch *watch)
{
	struct sv_shm *shm = sv_container_of(watch, struct sv_shm, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0) {
		adopt(shm, fd);
	} else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
		sv_poller_remove(shm->poller, watch);
		shm->deaf = true;
	}
}

void sv_shm_listen_again(struct sv_shm *shm)
{
	shm->deaf = sv_poller_add(shm->poller, &shm->listener) != 0;
}

int sv_shm_open(struct sv_shm *shm)
{
	struct sockaddr_un address = address_of(shm->fabric, shm->fabric->slot);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;

	if (fd < 0)
		return errno;
	shm->uid = geteuid();
	shm->listener = (struct sv_watch){ fd, listener_ready };
	unlink(address.sun_path); /* the slot is ours, so the name can only be a dead process's */
	error = bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, 2 * SV_SLOTS)
			? errno
			: sv_poller_add(shm->poller, &shm->listener);
	if (error)
		close(fd);
	return error;
}

void sv_shm_close(struct sv_shm *shm)
{
	unlink(address_of(shm->fabric, shm->fabric->slot).sun_path);
	close(shm->listener.fd);
	for (struct sv_peer *peer = LIST_FIRST(&shm->peers), *next; peer; peer = next) {
		next = LIST_NEXT(peer, link);
		destroy(peer);
	}
	memset(shm, 0, sizeof(*shm));
}

void sv_shm_forget(struct sv_shm *shm)
{
	close(shm->listener.fd);
	for (struct sv_peer *peer = LIST_FIRST(&shm->peers), *next; peer; peer = next) {
		next = LIST_NEXT(peer, link);
		if (!peer->self)
			close(peer->watch.fd);
		sv_mapped_close(peer, true);
		free(peer);
	}
	memset(shm, 0, sizeof(*shm));
}
