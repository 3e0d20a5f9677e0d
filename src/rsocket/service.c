/* The service thread: it turns CM events, completion events and readable descriptors into calls on sockets. */
#include "rsocket/service.h"

#include "os/descriptor.h"
#include "os/program.h"
#include "os/system.h"
#include "rsocket/queues.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum source {
	STOP,
	CM_CHANNEL,
	COMPLETION_CHANNEL,
	SOCKET
};

enum {
	EVENT_BATCH = 16
};

struct service {
	pthread_t thread;
	_Atomic bool stopping;
	int epoll;
	int stop;
	struct rdma_event_channel *cm_channel;
	struct ibv_context **devices;
	int device_count;
	struct ibv_comp_channel **channels; /* one for each device */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned uses;
static struct service service;

static void turn_away(struct rdma_cm_event *event)
{
	struct rdma_cm_id *id = event->id;
	bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;

	rdma_ack_cm_event(event);
	if (is_request) {
		rdma_reject(id, NULL, 0);
		rdma_destroy_id(id);
	}
}

/*
 * An event not yet acknowledged keeps its id, and so its socket, from being destroyed. The lock of an open socket does
 * the same, so the handler can have a copy, and is free to destroy the id.
 */
static void deliver_cm_event(struct rdma_cm_event *event)
{
	bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
	struct sv_rs_socket *socket = is_request ? event->listen_id->context : event->id->context;
	struct rdma_cm_event copy = *event;
	uint8_t private_data[UINT8_MAX];

	pthread_mutex_lock(&socket->lock);
	if (socket->closed || !socket->ops->on_cm_event) {
		pthread_mutex_unlock(&socket->lock);
		turn_away(event);
		return;
	}
	if (copy.param.conn.private_data)
		memcpy(private_data, copy.param.conn.private_data, copy.param.conn.private_data_len);
	else
		copy.param.conn.private_data_len = 0;
	copy.param.conn.private_data = private_data;
	rdma_ack_cm_event(event);
	socket->ops->on_cm_event(socket, &copy);
	sv_rs_wake(socket);
	pthread_mutex_unlock(&socket->lock);
}

static void serve_completions(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(channel, &cq, &context) != 0)
		return;
	struct sv_rs_queues *queues = context;
	struct sv_rs_socket *socket = queues->socket;

	pthread_mutex_lock(&socket->lock);
	queues->armed = false;
	sv_rs_wake(socket);
	pthread_mutex_unlock(&socket->lock);
	ibv_ack_cq_events(cq, 1);
}

/* The descriptor may belong to another socket by now, which then finds nothing to read. */
static void serve_socket(int fd)
{
	struct sv_rs_socket *socket = sv_rs_hold(fd);

	if (!socket)
		return;
	if (socket->ops->on_readable)
		socket->ops->on_readable(socket);
	sv_rs_wake(socket);
	sv_rs_release(socket);
}

static void *serve(sv_unused void *argument)
{
	struct epoll_event events[EVENT_BATCH];
	struct rdma_cm_event *cm_event;

	sv_program_adopt_thread();
	while (!sv_program_has_ended()) {
		sv_time patience = sv_program_patience();
		int count = epoll_wait(service.epoll, events, EVENT_BATCH,
				       patience == SV_NEVER ? -1 : (int)(patience / SV_MS));

		if (count < 0 && errno != EINTR)
			return NULL;
		for (int i = 0; i < count; i++) {
			int number = (int)(uint32_t)events[i].data.u64;

			switch ((enum source)(events[i].data.u64 >> 32)) {
			case STOP:
				sv_eventfd_take(service.stop);
				if (service.stopping)
					return NULL;
				break;
			case CM_CHANNEL:
				if (rdma_get_cm_event(service.cm_channel, &cm_event) == 0)
					deliver_cm_event(cm_event);
				break;
			case COMPLETION_CHANNEL:
				serve_completions(service.channels[number]);
				break;
			case SOCKET:
				serve_socket(number);
				break;
			}
		}
	}
	return NULL;
}

static int watch(int fd, enum source source, int number)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u64 = (uint64_t)source << 32 | (uint32_t)number };

	if (fcntl(fd, F_SETFL, O_NONBLOCK) != 0 || epoll_ctl(service.epoll, EPOLL_CTL_ADD, fd, &event) != 0)
		return -errno;
	return 0;
}

static int open_completion_channels(void)
{
	service.devices = rdma_get_devices(&service.device_count);
	if (!service.devices)
		return -errno;
	if (service.device_count == 0)
		return -ENODEV;
	service.channels = calloc((size_t)service.device_count, sizeof(struct ibv_comp_channel *));
	if (!service.channels)
		return -ENOMEM;
	int result = 0;

	for (int i = 0; i < service.device_count && result == 0; i++) {
		service.channels[i] = ibv_create_comp_channel(service.devices[i]);
		result = service.channels[i] ? watch(service.channels[i]->fd, COMPLETION_CHANNEL, i) : -errno;
	}
	return result;
}

static int open_channels(void)
{
	service.epoll = sv_own_fd(epoll_create1(EPOLL_CLOEXEC));
	if (service.epoll < 0)
		return -errno;
	service.stop = sv_own_fd(eventfd(0, EFD_CLOEXEC));
	if (service.stop < 0)
		return -errno;
	service.cm_channel = rdma_create_event_channel();
	if (!service.cm_channel)
		return -errno;
	sv_program_watch(service.stop);
	int result = watch(service.stop, STOP, 0);

	if (result == 0)
		result = watch(service.cm_channel->fd, CM_CHANNEL, 0);
	return result == 0 ? open_completion_channels() : result;
}

static void close_descriptors(void)
{
	sv_program_watch(-1);
	if (service.stop >= 0)
		close(service.stop);
	if (service.epoll >= 0)
		close(service.epoll);
}

static void close_channels(void)
{
	for (int i = 0; service.channels && i < service.device_count && service.channels[i]; i++)
		ibv_destroy_comp_channel(service.channels[i]);
	free(service.channels);
	if (service.devices)
		rdma_free_devices(service.devices);
	if (service.cm_channel)
		rdma_destroy_event_channel(service.cm_channel);
	close_descriptors();
}

/* The application's signals are not for this thread, but its own faults are. */
static int start_thread(void)
{
	sigset_t blocked;
	sigset_t before;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	int error = pthread_create(&service.thread, NULL, serve, NULL);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -error;
}

static int start(void)
{
	service = (struct service){ .epoll = -1, .stop = -1 };
	int result = open_channels();

	if (result == 0)
		result = start_thread();
	if (result != 0)
		close_channels();
	return result;
}

int sv_rs_service_get(void)
{
	pthread_mutex_lock(&lock);
	int result = uses == 0 ? start() : 0;

	if (result == 0)
		uses++;
	pthread_mutex_unlock(&lock);
	return result;
}

void sv_rs_service_put(void)
{
	pthread_mutex_lock(&lock);
	if (--uses == 0) {
		service.stopping = true;
		eventfd_write(service.stop, 1);
		pthread_join(service.thread, NULL);
		close_channels();
	}
	pthread_mutex_unlock(&lock);
}

void sv_rs_service_forget(void)
{
	pthread_mutex_init(&lock, NULL);
	if (uses > 0)
		close_descriptors();
	uses = 0;
}

int sv_rs_service_create_id(struct sv_rs_socket *socket, enum rdma_port_space space, struct rdma_cm_id **out)
{
	return rdma_create_id(service.cm_channel, out, socket, space) == 0 ? 0 : -errno;
}

struct ibv_comp_channel *sv_rs_service_channel(struct ibv_context *device)
{
	for (int i = 0; i < service.device_count; i++) {
		if (service.devices[i] == device)
			return service.channels[i];
	}
	return NULL;
}

int sv_rs_service_watch(const struct sv_rs_socket *socket, int fd)
{
	return watch(fd, SOCKET, socket->fd);
}

void sv_rs_service_unwatch(int fd)
{
	epoll_ctl(service.epoll, EPOLL_CTL_DEL, fd, NULL);
}
