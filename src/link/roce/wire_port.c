/*
 * This process's part in the shared port: joining, serving its descriptors, and reading the sockets that nobody owns.
 *
 * A process owns the socket that its slot steers to, and says so by holding that socket's name on the fabric. It also
 * watches the others. When one has a packet and no owner, as is always so for QP 1's, it reads it. When there is an
 * owner it looks away for a while, so that a neighbour's traffic does not keep waking it.
 */
#include "link/roce/wire_state.h"

#include "os/system.h"

#include <poll.h>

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

static size_t own_socket(void)
{
	return sv_udp_socket_of(sv_rt.fabric.slot);
}

static void look_away(struct sv_wire_spare *spare)
{
	if (spare->watched)
		sv_poller_remove(&sv_rt.poller, &spare->watch);
	spare->watched = false;
}

static void look_later(struct sv_wire_spare *spare)
{
	look_away(spare);
	if (!sv_wire->look_again.armed)
		sv_timer_arm(&sv_rt.adapter.timers, &sv_wire->look_again, sv_now() + LOOK_AWAY);
}

static void socket_ready(struct sv_watch *watch)
{
	struct sv_wire_spare *spare = sv_container_of(watch, struct sv_wire_spare, watch);
	size_t socket = (size_t)(spare - sv_wire->spares);

	if (socket && sv_name_holder(&sv_rt.fabric, name_of(socket), 1))
		look_later(spare);
	else
		sv_wire_drain(watch->fd);
}

static void fd_server_ready(struct sv_watch *watch sv_unused)
{
	if (!sv_udp_port_serve(&sv_wire->port))
		look_later(&sv_wire->fd_server);
}

static int watch(struct sv_wire_spare *spare, int fd, void (*ready)(struct sv_watch *))
{
	int error;

	if (spare->watched)
		return 0;
	spare->watch = (struct sv_watch){ fd, ready };
	error = sv_poller_add(&sv_rt.poller, &spare->watch);
	spare->watched = !error;
	return error;
}

static int look_at(size_t socket)
{
	return socket == own_socket()
		       ? 0
		       : watch(&sv_wire->spares[socket], sv_wire->port.set.sockets[socket], socket_ready);
}

static int look_at_all(void)
{
	int error = watch(&sv_wire->fd_server, sv_wire->port.set.fd_server, fd_server_ready);

	for (size_t i = 0; i < SV_UDP_SOCKETS && !error; i++)
		error = look_at(i);
	return error;
}

static void look_again(struct sv_timer *timer, sv_time now)
{
	if (look_at_all())
		sv_timer_arm(&sv_rt.adapter.timers, timer, now + LOOK_AWAY);
}

void sv_wire_peer_died(unsigned slot)
{
	/* If this fails, the timer that was armed on looking away tries again. */
	if (sv_wire)
		look_at(sv_udp_socket_of(slot));
}

static void borrow(struct sv_udp_port *port)
{
	unsigned slot = sv_name_holder(&sv_rt.fabric, lenders_name(), 1);
	struct sv_slot_set lenders;

	if (!slot || !sv_udp_port_borrow(port, sv_rt.fabric.directory, slot, sv_fabric_pid(&sv_rt.fabric, slot)))
		return;
	/* If it left meanwhile, its descriptors may have been anything. */
	sv_name_holders(&sv_rt.fabric, lenders_name(), &lenders);
	if (!sv_slot_set_has(&lenders, slot))
		sv_udp_port_leave(port);
}

static int wait_for_port(struct sv_udp_port *port)
{
	sv_time start = sv_now(), member_seen = start;

	for (;;) {
		int error = sv_udp_port_join(port, sv_rt.fabric.directory, !sv_rt.settings.no_offload);
		sv_time now = sv_now();

		if (error == EINPROGRESS)
			member_seen = now;
		else if (error != EADDRINUSE)
			return error;
		if (error == EINPROGRESS && now - start > BORROW_AFTER)
			borrow(port);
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
			  "(for "
			  "rxe: rmmod rdma_rxe), join its fabric, use another network namespace, or leave out --roce",
			  SV_ROCE_PORT, SV_ROCE_PORT);
		return EADDRINUSE;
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

int sv_wire_port_join(void)
{
	int error = wait_for_port(&sv_wire->port);

	if (error)
		return refuse(error);
	sv_wire->fd = sv_wire->port.set.sockets[own_socket()];
	sv_wire->look_again.fire = look_again;
	error = look_at_all();
	if (!error)
		error = sv_name_share(&sv_rt.fabric, name_of(own_socket()));
	if (error) {
		sv_wire_port_leave();
		return refuse(error);
	}
	/* Only a courtesy: without it a newcomer must wait for an answer at the descriptor server. */
	if (sv_udp_port_publish(&sv_wire->port, sv_rt.fabric.directory, sv_rt.fabric.slot))
		sv_name_share(&sv_rt.fabric, lenders_name());
	return 0;
}

/* The sockets live on in other processes, so closing them would not take them out of the poller. */
void sv_wire_port_leave(void)
{
	sv_name_release(&sv_rt.fabric, name_of(own_socket()));
	sv_name_release(&sv_rt.fabric, lenders_name());
	sv_timer_cancel(&sv_rt.adapter.timers, &sv_wire->look_again);
	look_away(&sv_wire->fd_server);
	for (size_t i = 0; i < SV_UDP_SOCKETS; i++)
		look_away(&sv_wire->spares[i]);
}
