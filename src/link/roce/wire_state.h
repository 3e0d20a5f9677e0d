/* What the files behind link/roce/wire.h share. */
#pragma once

#include "link/roce/pacer.h"
#include "link/roce/udp_acks.h"
#include "link/roce/udp_port.h"
#include "link/roce/udp_rx.h"
#include "link/roce/wire.h"

/* A descriptor that every member watches: the descriptor server, or a socket that this process's slot does not steer
 * to. */
struct sv_wire_spare {
	struct sv_watch watch;
	struct sv_wire *wire;
	bool watched;
};

struct sv_wire {
	struct sv_wire_user user;
	int fd;        /* our own socket of the set */
	unsigned sent; /* packets, since the last sv_wire_receive() began */
	struct sv_udp_acks acks;
	struct sv_udp_port port;
	struct sv_wire_spare fd_server;
	struct sv_wire_spare spares[SV_UDP_SOCKETS];
	struct sv_timer look_again;
	LIST_HEAD(, sv_wire_group) groups;
	struct sv_pacer pacer;
	sv_time cnp_sent_at[64]; /* by the number of the QP that is told */
	struct sv_udp_tx tx;
	struct sv_udp_rx rx;
};

/* For the progress thread: reads a socket a few times, or until it is empty. */
void sv_wire_drain(struct sv_wire *wire, int fd);

/* wire_port.c. The first two return an errno, with the facts in sv_thread_why(). */
int sv_wire_port_obtain(struct sv_wire *wire);
int sv_wire_port_join(struct sv_wire *wire);
void sv_wire_port_leave(struct sv_wire *wire);

/* wire_groups.c. A forked child must not touch the poller, which it shares with its parent. */
void sv_wire_groups_close(struct sv_wire *wire, bool forked);
