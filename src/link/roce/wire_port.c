/*
 * This process's part in the shared port: joining, serving its descriptors, and reading the sockets that nobody owns.
 *
 * A process owns the socket that its slot steers to, and says so by holding that socket's name on the fabric. It also
 * watches the others. When one has a packet and no owner, as is always so for QP 1's, it reads it. When there is an
 * owner it looks away for a while, so that a neighbour's traffic does not keep waking it.
 */
#include "link/roce/wire_state.h"

#include "diag/log.h"
#include "os/system.h"

#include <poll.h>

/* From a socket that is another member's: wake-ups for its packets, against the delay in taking over if it dies. */
#define LOOK_AWAY (200 * SV_MS)
/* How long the port may be taken with nobody at the descriptor server, and how long whoever is there may take to
 * answer. */
#define STRANGER_PATIENCE SV_SEC
#define MEMBER_PATIENCE (10 * SV_SEC)
#define BORROW_AFTER (200 * SV_MS)
#define REQUEST_INTERVAL_MS 5

static uint64_t name_of(size_t socket)
{
	return sv_name(SV_NAME_WIRE, socket);
}

/* Held by each member whose descriptors can be borrowed. */
static uint64_t lenders_name(void)
{
	return sv_name(SV_NAME_WIRE, UINT64_C(1) << 32 | sv_udp_network());
}

static size_t own_socket(const struct sv_wire *wire)
{
	return sv_udp_socket_of(wire->user.node->fabric.slot);
}

static void look_away(struct sv_wire_spare *spare)
{
	if (spare->watched)
		sv_poller_remove(spare->wire->user.poller, &spare->watch);
	spare->watched = false;
}

static void look_later(struct sv_wire_spare *spare)
{
	struct sv_wire *wire = spare->wire;

	look_away(spare);
	if (!wire->look_again.armed)
		sv_timer_arm(sv_adapter_timers(&wire->user.node->adapter), &wire->look_again, sv_now() + LOOK_AWAY);
}

static void socket_ready(struct sv_watch *watch)
{
	struct sv_wire_spare *spare = sv_container_of(watch, struct sv_wire_spare, watch);
	struct sv_wire *wire = spare->wire;
	size_t socket = (size_t)(spare - wire->spares);

	if (socket && sv_name_holder(&wire->user.node->fabric, name_of(socket), 1))
		look_later(spare);
	else
		sv_wire_drain(wire, watch->fd);
}

static void fd_server_ready(struct sv_watch *watch)
{
	struct sv_wire *wire = sv_container_of(watch, struct sv_wire, fd_server.watch);

	if (!sv_udp_port_serve(&wire->port))
		look_later(&wire->fd_server);
}

static int watch(struct sv_wire *wire, struct sv_wire_spare *spare, int fd, void (*ready)(struct sv_watch *))
{
	int error;

	if (spare->watched)
		return 0;
	spare->wire = wire;
	spare->watch = (struct sv_watch){ fd, ready };
	error = sv_poller_add(wire->user.poller, &spare->watch);
	spare->watched = !error;
	return error;
}

static int look_at(struct sv_wire *wire, size_t socket)
{
	return socket == own_socket(wire)
		       ? 0
		       : watch(wire, &wire->spares[socket], wire->port.set.sockets[socket], socket_ready);
}

static int look_at_all(struct sv_wire *wire)
{
	int error = watch(wire, &wire->fd_server, wire->port.set.fd_server, fd_server_ready);

	for (size_t i = 0; i < SV_UDP_SOCKETS && !error; i++)
		error = look_at(wire, i);
	return error;
}

static void look_again(struct sv_timer *timer, sv_time now)
{
	struct sv_wire *wire = sv_container_of(timer, struct sv_wire, look_again);

	if (look_at_all(wire))
		sv_timer_arm(sv_adapter_timers(&wire->user.node->adapter), timer, now + LOOK_AWAY);
}

void sv_wire_peer_died(struct sv_wire *wire, unsigned slot)
{
	/* If this fails, the timer that was armed on looking away tries again. */
	look_at(wire, sv_udp_socket_of(slot));
}

static void borrow(struct sv_wire *wire)
{
	struct sv_udp_port *port = &wire->port;
	unsigned slot = sv_name_holder(&wire->user.node->fabric, lenders_name(), 1);
	struct sv_slot_set lenders;

	if (!slot || !sv_udp_port_borrow(port, wire->user.node->fabric.directory, slot,
					 sv_fabric_pid(&wire->user.node->fabric, slot)))
		return;
	/* If it left meanwhile, its descriptors may have been anything. */
	sv_name_holders(&wire->user.node->fabric, lenders_name(), &lenders);
	if (!sv_slot_set_has(&lenders, slot))
		sv_udp_port_leave(port);
}

static int wait_for_port(struct sv_wire *wire)
{
	struct sv_udp_port *port = &wire->port;
	sv_time start = sv_now(), member_seen = start;

	for (;;) {
		int error = sv_udp_port_join(port, wire->user.node->fabric.directory,
					     !wire->user.node->settings.no_offload);
		sv_time now = sv_now();

		if (error == EINPROGRESS)
			member_seen = now;
		else if (error != EADDRINUSE)
			return error;
		if (error == EINPROGRESS && now - start > BORROW_AFTER)
			borrow(wire);
		if (port->held)
			return 0;
		if (now - start > MEMBER_PATIENCE || now - member_seen > STRANGER_PATIENCE)
			return error;
		poll(&(struct pollfd){ port->fd_request, POLLIN, 0 }, port->requested, REQUEST_INTERVAL_MS);
	}
}

static sv_cold int refuse(int error)
{
	struct sv_why *why = sv_thread_why();

	if (error == EADDRINUSE) {
		sv_refuse(why, SV_SYSTEM,
			  "UDP port %d is in use by something outside this fabric: the kernel's rxe, another user, or "
			  "softverbs with another --fabric or --private. `ss -ulpn sport = :%d` shows which. Stop it "
			  "(for rxe: rmmod rdma_rxe), join its fabric, use another network namespace, or leave out "
			  "--roce",
			  SV_ROCE_PORT, SV_ROCE_PORT);
		return EADDRINUSE;
	}
	if (error == EOPNOTSUPP) {
		sv_refuse(why, SV_SYSTEM,
			  "--roce cannot work here: this system, such as gVisor, does not let a bound UDP socket share "
			  "its port as Linux does (SO_REUSEPORT)");
		return EOPNOTSUPP;
	}
	if (error == EINPROGRESS) {
		sv_refuse(why, SV_SYSTEM,
			  "the processes of this fabric that hold UDP port %d do not answer, so they cannot share it. "
			  "If they are stopped, continue or end one of them",
			  SV_ROCE_PORT);
		return ETIMEDOUT;
	}
	sv_refuse(why, SV_SYSTEM, "cannot open the %d sockets of UDP port %d: %s", SV_UDP_SOCKETS, SV_ROCE_PORT,
		  strerror(error));
	return error;
}

int sv_wire_port_obtain(struct sv_wire *wire)
{
	int error = wait_for_port(wire);

	if (!error && wire->port.steering_error)
		sv_log_explainf(SV_LOG_SETUP,
				"--roce: the kernel refuses SO_ATTACH_REUSEPORT_CBPF (%s), so processes pass each "
				"other's packets on, which is slower",
				strerror(wire->port.steering_error));
	return error ? refuse(error) : 0;
}

int sv_wire_port_join(struct sv_wire *wire)
{
	int error;

	wire->fd = wire->port.set.sockets[own_socket(wire)];
	wire->look_again.fire = look_again;
	error = look_at_all(wire);
	if (!error)
		error = sv_name_share(&wire->user.node->fabric, name_of(own_socket(wire)));
	if (error) {
		sv_wire_port_leave(wire);
		return refuse(error);
	}
	/* Only a courtesy: without it a newcomer must wait for an answer at the descriptor server. */
	if (sv_udp_port_publish(&wire->port, wire->user.node->fabric.directory, wire->user.node->fabric.slot))
		sv_name_share(&wire->user.node->fabric, lenders_name());
	return 0;
}

/* The sockets live on in other processes, so closing them would not take them out of the poller. */
void sv_wire_port_leave(struct sv_wire *wire)
{
	sv_name_release(&wire->user.node->fabric, name_of(own_socket(wire)));
	sv_name_release(&wire->user.node->fabric, lenders_name());
	sv_timer_cancel(sv_adapter_timers(&wire->user.node->adapter), &wire->look_again);
	look_away(&wire->fd_server);
	for (size_t i = 0; i < SV_UDP_SOCKETS; i++)
		look_away(&wire->spares[i]);
}
