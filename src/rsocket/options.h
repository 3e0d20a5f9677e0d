/* The options of an rsocket, as the application last set them. */
#pragma once

#include "base/compiler.h"

#include <sys/socket.h>

struct sv_rs_options {
	int send_bytes;
	int receive_bytes;
	int send_depth;
	int receive_depth;
	int inline_bytes;
	int mapping_slots;
	int reuse_address;
	int ipv6_only; /* -1 leaves it to the system */
	int tos;
	int keepalive;
	int keepalive_idle_s;
	/* These are remembered, and have nothing to act on. */
	int keepalive_count;
	int keepalive_interval_s;
	int no_delay;
	int oob_inline;

	struct linger linger;
	struct timeval send_timeout;
	struct timeval receive_timeout;
};

struct sv_rs_defaults {
	struct sv_rs_options options;
	int spin_us; /* how long a call polls before it sleeps */
};

/* The built-in values, or those of the files in /etc/rdma/rsocket. */
const struct sv_rs_defaults *sv_rs_defaults(void);
