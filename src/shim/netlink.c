/*
 * Stands in for the kernel's end of NETLINK_RDMA, which the `rdma` tool asks. The program gets a netlink socket of the
 * kind that is meant for user space, so that binding, polling and receiving need no wrapper. What it sends to the
 * kernel is answered from here, through that same socket.
 */
#undef _FORTIFY_SOURCE

#include <errno.h>
#include <sys/socket.h>

#include "shim/next.h"
#include "shim/nldev.h"

DEFINE_NEXT(socket)
DEFINE_NEXT(send)
DEFINE_NEXT(sendto)
DEFINE_NEXT(sendmsg)

/* Descriptors that we made, though they may have been closed since. Any other send costs this one look. */
static atomic_bool made[1024];

SV_EXPORT int socket(int domain, int type, int protocol)
{
	bool rdma = domain == AF_NETLINK && protocol == NETLINK_RDMA;
	int fd = NEXT(socket)(domain, type, rdma ? NETLINK_USERSOCK : protocol);

	if ((size_t)fd < SV_COUNT(made))
		atomic_store_explicit(&made[fd], rdma, memory_order_relaxed);
	return fd;
}

static bool option_is(int fd, int option, int wanted)
{
	socklen_t size = sizeof(int);
	int value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 && value == wanted;
}

static bool is_ours(int fd)
{
	if ((size_t)fd >= SV_COUNT(made) || !atomic_load_explicit(&made[fd], memory_order_relaxed))
		return false;
	bool ours = option_is(fd, SO_DOMAIN, AF_NETLINK) && option_is(fd, SO_PROTOCOL, NETLINK_USERSOCK);

	atomic_store_explicit(&made[fd], ours, memory_order_relaxed);
	return ours;
}

/* Binds the socket first, if the program has not. */
static bool find_own_address(int fd, struct sockaddr_nl *own)
{
	socklen_t size = sizeof(*own);

	*own = (struct sockaddr_nl){ 0 };
	if (getsockname(fd, (struct sockaddr *)own, &size) != 0)
		return false;
	if (!own->nl_pid && (bind(fd, (struct sockaddr *)own, size) || getsockname(fd, (struct sockaddr *)own, &size)))
		return false;
	own->nl_groups = 0;
	return true;
}

static ssize_t answer(int fd, const void *bytes, size_t length)
{
	struct sv_nldev_reply reply;
	struct sockaddr_nl own;
	ssize_t left = (ssize_t)length;

	if (!find_own_address(fd, &own))
		return -1;
	for (const struct nlmsghdr *request = bytes; NLMSG_OK(request, left); request = NLMSG_NEXT(request, left)) {
		sv_nldev_answer(request, own.nl_pid, &reply);
		if (NEXT(sendto)(fd, reply.bytes, reply.length, MSG_DONTWAIT, (struct sockaddr *)&own, sizeof(own)) < 0)
			return -1;
	}
	return (ssize_t)length;
}

SV_EXPORT ssize_t send(int fd, const void *bytes, size_t length, int flags)
{
	return is_ours(fd) ? answer(fd, bytes, length) : NEXT(send)(fd, bytes, length, flags);
}

SV_EXPORT ssize_t sendto(int fd, const void *bytes, size_t length, int flags, __CONST_SOCKADDR_ARG to, socklen_t size)
{
	return is_ours(fd) ? answer(fd, bytes, length) : NEXT(sendto)(fd, bytes, length, flags, to, size);
}

SV_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (is_ours(fd) && message->msg_iovlen == 1)
		return answer(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);
	return NEXT(sendmsg)(fd, message, flags);
}
