/* The exported socket calls: each checks its arguments, finds the socket and hands over to its kind. */
#include "rsocket/datagram.h"
#include "rsocket/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <rdma/rsocket.h>
#include <stdarg.h>

static int open_socket(int domain, int type, int protocol)
{
	int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
	bool is_stream = kind == SOCK_STREAM;

	if ((domain != AF_INET && domain != AF_INET6) || (!is_stream && kind != SOCK_DGRAM) ||
	    (protocol != 0 && protocol != (is_stream ? IPPROTO_TCP : IPPROTO_UDP)))
		return -EOPNOTSUPP;
	struct sv_rs_socket *socket = is_stream ? (void *)sv_rs_stream_new(domain) : (void *)sv_rs_datagram_new(domain);

	if (!socket)
		return -errno;
	socket->status_flags = type & SOCK_NONBLOCK ? O_NONBLOCK : 0;
	socket->fd_flags = type & SOCK_CLOEXEC ? FD_CLOEXEC : 0;
	int fd = sv_rs_publish(socket);

	if (fd < 0)
		sv_rs_discard(socket);
	return fd;
}

SV_EXPORT int rsocket(int domain, int type, int protocol)
{
	sv_rs_call_begin();
	return (int)sv_rs_call_end(open_socket(domain, type, protocol));
}

SV_EXPORT int rclose(int socket)
{
	sv_rs_call_begin();
	return (int)sv_rs_call_end(sv_rs_close(socket));
}

static int read_address(const struct sv_rs_socket *socket, const struct sockaddr *addr, socklen_t length,
			struct sv_rs_address *out)
{
	int result = sv_rs_address_read(addr, length, out);

	return result == 0 && socket->family == AF_INET && addr->sa_family != AF_INET ? -EAFNOSUPPORT : result;
}

SV_EXPORT int rbind(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	struct sv_rs_socket *held = sv_rs_enter(socket);
	struct sv_rs_address address;

	if (!held)
		return -1;
	int result = read_address(held, addr, addrlen, &address);

	return (int)sv_rs_leave(held, result != 0 ? result : held->ops->bind(held, &address));
}

SV_EXPORT int rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	struct sv_rs_socket *held = sv_rs_enter(socket);
	struct sv_rs_address address;

	if (!held)
		return -1;
	if (addr && addrlen >= sizeof(addr->sa_family) && addr->sa_family == AF_UNSPEC)
		return (int)sv_rs_leave(held, held->ops->connect(held, NULL));
	int result = read_address(held, addr, addrlen, &address);

	return (int)sv_rs_leave(held, result != 0 ? result : held->ops->connect(held, &address));
}

SV_EXPORT int rlisten(int socket, int backlog)
{
	struct sv_rs_stream *stream = sv_rs_stream_enter(socket);

	return stream ? (int)sv_rs_leave(&stream->socket, sv_rs_listen(stream, backlog)) : -1;
}

SV_EXPORT int raccept(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	struct sv_rs_stream *listener = sv_rs_stream_enter(socket);
	struct sv_rs_address peer;

	if (!listener)
		return -1;
	int fd = sv_rs_accept(listener, &peer);

	if (fd >= 0)
		sv_rs_address_report(&peer, listener->socket.family, addr, addrlen);
	return (int)sv_rs_leave(&listener->socket, fd);
}

SV_EXPORT int rshutdown(int socket, int how)
{
	struct sv_rs_socket *held = sv_rs_enter(socket);

	if (!held)
		return -1;
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return (int)sv_rs_leave(held, -EINVAL);
	int result = held->ops->shutdown(held, how != SHUT_WR, how != SHUT_RD);

	sv_rs_wake(held);
	return (int)sv_rs_leave(held, result);
}

static int get_name(int fd, bool of_peer, struct sockaddr *addr, socklen_t *length)
{
	struct sv_rs_socket *socket = sv_rs_enter(fd);

	if (!socket)
		return -1;
	if (!length || (!addr && *length))
		return (int)sv_rs_leave(socket, -EFAULT);
	if (of_peer && !socket->has_peer)
		return (int)sv_rs_leave(socket, -ENOTCONN);
	/* librspreload asks for the length alone, to learn the family. */
	sv_rs_address_report(of_peer ? &socket->peer : &socket->local, socket->family,
			     addr ? addr : &(struct sockaddr){ 0 }, length);
	return (int)sv_rs_leave(socket, 0);
}

SV_EXPORT int rgetsockname(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	return get_name(socket, false, addr, addrlen);
}

SV_EXPORT int rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	return get_name(socket, true, addr, addrlen);
}

SV_EXPORT int rfcntl(int socket, int cmd, ...)
{
	struct sv_rs_socket *held = sv_rs_enter(socket);
	int result = 0;
	va_list arguments;

	if (!held)
		return -1;
	va_start(arguments, cmd);
	if (cmd == F_GETFL)
		result = held->status_flags;
	else if (cmd == F_SETFL)
		held->status_flags = va_arg(arguments, int) & INT_MAX;
	else if (cmd == F_GETFD)
		result = held->fd_flags;
	else if (cmd == F_SETFD)
		held->fd_flags = va_arg(arguments, int) & FD_CLOEXEC;
	else
		result = -EOPNOTSUPP;
	va_end(arguments);
	return (int)sv_rs_leave(held, result);
}

static int open_cursor(const struct msghdr *msg, int flags, struct sv_rs_cursor *out)
{
	if (flags & MSG_OOB)
		return -EOPNOTSUPP;
	if (msg->msg_iovlen > IOV_MAX)
		return -EINVAL;
	*out = (struct sv_rs_cursor){ .iov = msg->msg_iov };
	for (size_t i = 0; i < msg->msg_iovlen; i++) {
		if (msg->msg_iov[i].iov_len > SSIZE_MAX - out->left)
			return -EINVAL;
		if (!msg->msg_iov[i].iov_base && msg->msg_iov[i].iov_len > 0)
			return -EFAULT;
		out->left += msg->msg_iov[i].iov_len;
	}
	return 0;
}

static ssize_t send_message(int fd, const struct msghdr *msg, int flags)
{
	struct sv_rs_socket *socket = sv_rs_enter(fd);
	bool addressed = msg->msg_name && msg->msg_namelen > 0;
	struct sv_rs_cursor data;
	struct sv_rs_address to;

	if (!socket)
		return -1;
	ssize_t result = msg->msg_control && msg->msg_controllen > 0 ? -EOPNOTSUPP : open_cursor(msg, flags, &data);

	if (result == 0 && addressed)
		result = read_address(socket, msg->msg_name, msg->msg_namelen, &to);
	if (result == 0)
		result = socket->ops->send(socket, &data, flags, addressed ? &to : NULL);
	return sv_rs_leave(socket, result);
}

static ssize_t receive_message(int fd, struct msghdr *msg, int flags)
{
	struct sv_rs_socket *socket = sv_rs_enter(fd);
	struct sv_rs_cursor data;

	if (!socket)
		return -1;
	struct sv_rs_address from = socket->peer;
	ssize_t result = open_cursor(msg, flags, &data);

	if (result == 0)
		result = socket->ops->receive(socket, &data, &flags, &from);
	if (result >= 0) {
		sv_rs_address_report(&from, socket->family, msg->msg_name, &msg->msg_namelen);
		msg->msg_controllen = 0;
		msg->msg_flags = flags & MSG_TRUNC;
	}
	return sv_rs_leave(socket, result);
}

static struct msghdr message_of(const struct iovec *iov, int count)
{
	return (struct msghdr){ .msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)count };
}

SV_EXPORT ssize_t rsendmsg(int socket, const struct msghdr *msg, int flags)
{
	return send_message(socket, msg, flags);
}

SV_EXPORT ssize_t rsendto(int socket, const void *buf, size_t len, int flags, const struct sockaddr *dest_addr,
			  socklen_t addrlen)
{
	struct iovec iov = { (void *)buf, len };
	struct msghdr msg = message_of(&iov, 1);

	msg.msg_name = (void *)dest_addr;
	msg.msg_namelen = addrlen;
	return send_message(socket, &msg, flags);
}

SV_EXPORT ssize_t rsend(int socket, const void *buf, size_t len, int flags)
{
	return rsendto(socket, buf, len, flags, NULL, 0);
}

SV_EXPORT ssize_t rwrite(int socket, const void *buf, size_t count)
{
	return rsend(socket, buf, count, 0);
}

SV_EXPORT ssize_t rwritev(int socket, const struct iovec *iov, int iovcnt)
{
	struct msghdr msg = message_of(iov, iovcnt);

	return send_message(socket, &msg, 0);
}

SV_EXPORT ssize_t rrecvmsg(int socket, struct msghdr *msg, int flags)
{
	return receive_message(socket, msg, flags);
}

SV_EXPORT ssize_t rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr, socklen_t *addrlen)
{
	struct iovec iov = { buf, len };
	struct msghdr msg = message_of(&iov, 1);

	if (src_addr && addrlen) {
		msg.msg_name = src_addr;
		msg.msg_namelen = *addrlen;
	}
	ssize_t result = receive_message(socket, &msg, flags);

	if (src_addr && addrlen)
		*addrlen = msg.msg_namelen;
	return result;
}

SV_EXPORT ssize_t rrecv(int socket, void *buf, size_t len, int flags)
{
	return rrecvfrom(socket, buf, len, flags, NULL, NULL);
}

SV_EXPORT ssize_t rread(int socket, void *buf, size_t count)
{
	return rrecv(socket, buf, count, 0);
}

SV_EXPORT ssize_t rreadv(int socket, const struct iovec *iov, int iovcnt)
{
	struct msghdr msg = message_of(iov, iovcnt);

	return receive_message(socket, &msg, 0);
}
