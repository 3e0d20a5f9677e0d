/* Making the set of sockets and passing it on. Whoever binds the port first makes the descriptor server, so no lock is
 * needed. */
#include "link/roce/udp_port.h"

#include "link/roce/udp_socket.h"
#include "os/descriptor.h"
#include "os/fabric_dir.h"
#include "packet/roce.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BTH_SLOT_AT 5
#define XRCETH_SLOT_AT 13
#define PASSED (sizeof(struct sv_udp_set) / sizeof(int))

/* The message at the descriptor server: one byte, with the sockets and the descriptor server itself. */
struct handover {
	struct msghdr header;
	struct iovec data;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(PASSED * sizeof(int))];
};

static void prepare_handover(struct handover *message)
{
	*message = (struct handover){ .data = { &message->byte, 1 } };
	message->header = (struct msghdr){ .msg_iov = &message->data,
					   .msg_iovlen = 1,
					   .msg_control = message->control,
					   .msg_controllen = sizeof(message->control) };
}

static void close_all(const int *fds, size_t count)
{
	while (count--)
		close(fds[count]);
}

uint32_t sv_udp_network(void)
{
	return (uint32_t)sv_network_namespace();
}

struct file_name {
	char text[32];
};

/* The 1 is the version of the set's layout and steering. */
static struct file_name name_of(const char *suffix)
{
	struct file_name name;

	snprintf(name.text, sizeof(name.text), "roce.1.%u%s", sv_udp_network(), suffix);
	return name;
}

static int open_unix(void)
{
	return sv_socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
}

static int open_fd_server(struct sv_udp_port *port, int fabric_dir)
{
	int error;

	port->set.fd_server = open_unix();
	if (port->set.fd_server < 0)
		return errno;
	if (!sv_bind_at(port->set.fd_server, fabric_dir, name_of("").text) && !listen(port->set.fd_server, SV_SLOTS))
		return 0;
	error = errno;
	close(port->set.fd_server);
	return error;
}

/* sv_pkt_slot() and then sv_udp_socket_of(), on a UDP payload. A jump counts the instructions that it skips. */
static int steer(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SV_RECEIPT, 5, 0),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SV_XRC, 0, 4),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SV_XRC | SV_READ_RESPONSE_FIRST, 0, 1),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SV_XRC | SV_ATOMIC_ACK, 0, 2),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, XRCETH_SLOT_AT),
		BPF_STMT(BPF_JMP | BPF_JA, 1),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, BTH_SLOT_AT),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 3, 0),
		BPF_STMT(BPF_ALU | BPF_SUB, 1),
		BPF_STMT(BPF_ALU | BPF_MOD, SV_UDP_SOCKETS - 1),
		BPF_STMT(BPF_ALU | BPF_ADD, 1),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_fprog program = { .len = SV_COUNT(code), .filter = code };

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program)) ? errno : 0;
}

static int create(struct sv_udp_port *port, int fabric_dir, bool offload)
{
	int error;

	for (size_t i = 0; i < SV_UDP_SOCKETS; i++) {
		port->set.sockets[i] = sv_udp_open_receiver(i == 0, offload);
		if (port->set.sockets[i] < 0) {
			close_all(port->set.sockets, i);
			/* The first has the port, so a later one finds it in use only where it cannot be shared. */
			return i && port->set.sockets[i] == -EADDRINUSE ? EOPNOTSUPP : -port->set.sockets[i];
		}
	}
	/* Without it the kernel picks a socket for each source port, and whoever reads that one passes the packet on.
	 */
	port->steering_error = steer(port->set.sockets[0]);
	error = open_fd_server(port, fabric_dir);
	if (error)
		close_all(port->set.sockets, SV_UDP_SOCKETS);
	port->held = !error;
	return error;
}

static void cancel_fd_request(struct sv_udp_port *port)
{
	if (port->requested)
		close(port->fd_request);
	port->requested = false;
}

static int fd_request(struct sv_udp_port *port, int fabric_dir)
{
	port->fd_request = open_unix();
	if (port->fd_request < 0)
		return errno;
	port->requested = true;
	if (!sv_connect_at(port->fd_request, fabric_dir, name_of("").text))
		return EINPROGRESS;
	cancel_fd_request(port);
	return EADDRINUSE;
}

/* Keeps the descriptors if they are the whole set, and otherwise closes them. */
static bool adopt(struct sv_udp_port *port, int *fds, size_t count)
{
	bool whole = count == PASSED;

	for (size_t i = 0; i < count; i++)
		whole &= (fds[i] = sv_own_fd(fds[i])) >= 0;
	if (!whole) {
		close_all(fds, count);
		return false;
	}
	memcpy(&port->set, fds, sizeof(port->set));
	port->held = true;
	cancel_fd_request(port);
	return true;
}

/* ECONNRESET if whoever was to answer has gone. */
static int collect(struct sv_udp_port *port)
{
	struct handover message;
	struct cmsghdr *rights;
	int fds[PASSED];
	size_t count = 0;
	ssize_t got;

	prepare_handover(&message);
	got = recvmsg(port->fd_request, &message.header, MSG_CMSG_CLOEXEC);
	if (got < 0 && errno == EAGAIN)
		return EINPROGRESS;
	cancel_fd_request(port);
	if (got <= 0)
		return ECONNRESET;
	rights = CMSG_FIRSTHDR(&message.header);
	if (rights && rights->cmsg_type == SCM_RIGHTS) {
		count = sv_min((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), PASSED);
		memcpy(fds, CMSG_DATA(rights), count * sizeof(int));
	}
	return adopt(port, fds, count) ? 0 : EMFILE;
}

int sv_udp_port_join(struct sv_udp_port *port, int fabric_dir, bool offload)
{
	int error = port->requested ? collect(port) : ECONNRESET;

	if (error == ECONNRESET)
		error = create(port, fabric_dir, offload);
	return error == EADDRINUSE ? fd_request(port, fabric_dir) : error;
}

/* The file has a struct sv_udp_set for each slot. */
static int open_list(int fabric_dir)
{
	return sv_open_at(fabric_dir, name_of(".fds").text);
}

bool sv_udp_port_publish(const struct sv_udp_port *port, int fabric_dir, unsigned slot)
{
	int list = open_list(fabric_dir);
	ssize_t written;

	if (list < 0)
		return false;
	written = pwrite(list, &port->set, sizeof(port->set), (off_t)(slot * sizeof(port->set)));
	close(list);
	return written == sizeof(port->set);
}

bool sv_udp_port_borrow(struct sv_udp_port *port, int fabric_dir, unsigned slot, pid_t pid)
{
	int list = open_list(fabric_dir), member = (int)syscall(SYS_pidfd_open, pid, 0);
	int fds[PASSED];
	size_t count = 0;

	if (pread(list, fds, sizeof(fds), (off_t)(slot * sizeof(fds))) == sizeof(fds))
		while (count < PASSED && (fds[count] = (int)syscall(SYS_pidfd_getfd, member, fds[count], 0)) >= 0)
			count++;
	if (list >= 0)
		close(list);
	if (member >= 0)
		close(member);
	return adopt(port, fds, count);
}

bool sv_udp_port_serve(struct sv_udp_port *port)
{
	struct handover message;
	struct cmsghdr *rights = (struct cmsghdr *)message.control;
	int newcomer;

	prepare_handover(&message);
	rights->cmsg_len = CMSG_LEN(PASSED * sizeof(int));
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(rights), &port->set, sizeof(port->set));
	while ((newcomer = sv_accept(port->set.fd_server)) >= 0) {
		/* If too many descriptors are in flight this fails, and the newcomer asks again. */
		sendmsg(newcomer, &message.header, MSG_NOSIGNAL);
		close(newcomer);
	}
	return errno == EAGAIN;
}

void sv_udp_port_leave(struct sv_udp_port *port)
{
	cancel_fd_request(port);
	if (port->held) {
		close(port->set.fd_server);
		close_all(port->set.sockets, SV_UDP_SOCKETS);
	}
	port->held = false;
}
