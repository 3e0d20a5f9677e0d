/* The table from descriptors to rsockets, and the life of a socket from creation to close. */
#include "rsocket/socket.h"

#include "rsocket/service.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct {
	pthread_mutex_t lock;
	struct sv_rs_socket **sockets;
	size_t size;
} table = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A forked child cannot use its parent's connections, and must not end them. */
static void forget_sockets(void)
{
	pthread_mutex_init(&table.lock, NULL);
	table.sockets = NULL;
	table.size = 0;
	sv_rs_service_forget();
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_sockets);
}

void *sv_rs_socket_new(size_t size, const struct sv_rs_kind_ops *ops, int family, int type)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct sv_rs_socket *socket = calloc(1, size);

	if (!socket)
		return NULL;
	pthread_once(&once, watch_forks);
	socket->ops = ops;
	pthread_mutex_init(&socket->lock, NULL);
	pthread_cond_init(&socket->unused, NULL);
	socket->fd = -1;
	socket->family = family;
	socket->type = type;
	socket->local = sv_rs_address_any(family);
	socket->options = sv_rs_defaults()->options;
	return socket;
}

void sv_rs_socket_free(struct sv_rs_socket *socket)
{
	if (socket->fd >= 0)
		close(socket->fd);
	pthread_cond_destroy(&socket->unused);
	pthread_mutex_destroy(&socket->lock);
	free(socket);
}

static bool make_room(size_t fd)
{
	if (fd < table.size)
		return true;
	size_t size = 2 * (fd + 1);
	struct sv_rs_socket **sockets = reallocarray(table.sockets, size, sizeof(struct sv_rs_socket *));

	if (!sockets)
		return false;
	for (size_t i = table.size; i < size; i++)
		sockets[i] = NULL;
	table.sockets = sockets;
	table.size = size;
	return true;
}

int sv_rs_publish(struct sv_rs_socket *socket)
{
	if (socket->fd < 0)
		socket->fd = eventfd(0, EFD_CLOEXEC);
	int fd = socket->fd;
	int result = fd < 0 ? -errno : sv_rs_service_get();

	if (result != 0)
		return result;
	pthread_mutex_lock(&table.lock);
	bool fits = make_room((size_t)fd);

	if (fits)
		table.sockets[fd] = socket;
	pthread_mutex_unlock(&table.lock);
	if (!fits)
		sv_rs_service_put();
	return fits ? fd : -ENOMEM;
}

static struct sv_rs_socket *look_up(int fd, bool remove)
{
	pthread_mutex_lock(&table.lock);
	struct sv_rs_socket *socket = fd >= 0 && (size_t)fd < table.size ? table.sockets[fd] : NULL;

	if (socket) {
		atomic_fetch_add_explicit(&socket->users, 1, memory_order_relaxed);
		if (remove)
			table.sockets[fd] = NULL;
	}
	pthread_mutex_unlock(&table.lock);
	if (socket)
		pthread_mutex_lock(&socket->lock);
	return socket;
}

struct sv_rs_socket *sv_rs_hold(int fd)
{
	struct sv_rs_socket *socket = look_up(fd, false);

	if (socket && socket->closed) {
		sv_rs_release(socket);
		return NULL;
	}
	return socket;
}

void sv_rs_release(struct sv_rs_socket *socket)
{
	atomic_fetch_sub_explicit(&socket->users, 1, memory_order_relaxed);
	if (socket->closed)
		pthread_cond_signal(&socket->unused);
	pthread_mutex_unlock(&socket->lock);
}

/* Takes the socket locked, with the caller counted as `own_uses` of its users. */
static void retire(struct sv_rs_socket *socket, unsigned own_uses)
{
	socket->closed = true;
	sv_rs_wake(socket);
	while (atomic_load_explicit(&socket->users, memory_order_relaxed) > own_uses)
		pthread_cond_wait(&socket->unused, &socket->lock);
	pthread_mutex_unlock(&socket->lock);
	socket->ops->destroy(socket);
}

int sv_rs_close(int fd)
{
	struct sv_rs_socket *socket = look_up(fd, true);

	if (!socket)
		return -EBADF;
	socket->closing = true;
	if (socket->ops->linger)
		socket->ops->linger(socket);
	retire(socket, 1);
	sv_rs_service_put();
	return 0;
}

void sv_rs_discard(struct sv_rs_socket *socket)
{
	pthread_mutex_lock(&socket->lock);
	retire(socket, 0);
}

int sv_rs_take_error(struct sv_rs_socket *socket, int otherwise)
{
	int error = socket->error;

	socket->error = 0;
	return error ? -error : otherwise;
}

struct sv_rs_socket *sv_rs_enter(int fd)
{
	sv_rs_call_begin();
	struct sv_rs_socket *socket = sv_rs_hold(fd);

	if (!socket)
		sv_rs_call_end(-EBADF);
	else if (socket->type != SOCK_STREAM && socket->type != SOCK_DGRAM)
		sv_rs_leave(socket, -ENOTSOCK);
	else
		return socket;
	return NULL;
}

ssize_t sv_rs_leave(struct sv_rs_socket *socket, ssize_t result)
{
	sv_rs_release(socket);
	return sv_rs_call_end(result);
}
