/*
 * Port 4791, shared by the processes of a fabric with no daemon.
 *
 * It is a fixed set of sockets, among which the kernel steers by the slot in the destination QP's number. Every member
 * holds them all, because closing one would renumber the rest and cost a healthy process its traffic. Every member also
 * holds the descriptor server: a listening socket in the fabric's directory, where any of them hands the set to a
 * newcomer.
 */
#pragma once

#include "link/fabric.h"
#include "packet/pkt.h"

#include <sys/types.h>

struct sv_udp_set {
	int sockets[SV_UDP_SOCKETS];
	int fd_server;
};

struct sv_udp_port {
	struct sv_udp_set set;
	int fd_request;     /* our connection to the descriptor server, while we wait for the set */
	int steering_error; /* of the process that made the set */
	bool held;          /* `set` is open */
	bool requested;     /* `fd_request` is open */
};

/* Names the caller's network namespace. A fabric may span several, and each has a port of its own. */
uint32_t sv_udp_network(void);

/*
 * Takes one step towards holding the port, which starts zeroed, and never blocks. Returns 0 once it is held;
 * EINPROGRESS to be called again when `fd_request` is readable; EADDRINUSE if the holder does not answer at this
 * fabric's descriptor server, which is also so for a moment while a member starts or ends; EOPNOTSUPP if the system
 * cannot share a port as Linux does; or another errno.
 */
int sv_udp_port_join(struct sv_udp_port *port, int fabric_dir, bool offload);

/* Notes which descriptors this member has the set under, for sv_udp_port_borrow(). Returns whether it could. */
bool sv_udp_port_publish(const struct sv_udp_port *port, int fabric_dir, unsigned slot);

/* Copies the set out of a member that cannot answer, such as one stopped in a debugger. It takes ptrace's permission.
 */
bool sv_udp_port_borrow(struct sv_udp_port *port, int fabric_dir, unsigned slot, pid_t pid);

/* Hands the set to those who wait. Call it when `fd_server` is readable. False if we lack a descriptor to do so. */
bool sv_udp_port_serve(struct sv_udp_port *port);

void sv_udp_port_leave(struct sv_udp_port *port);
