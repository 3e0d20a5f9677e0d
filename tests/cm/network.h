/*
 * A few CMs joined by a simulated network, in virtual time. Every report is checked against the order of news that a
 * program relies on, and a breach aborts. The unit tests, the seeded runs and the fuzzer all drive this.
 */
#pragma once

#include "cm/cm.h"

enum {
	NODES = 3,
	MAX_ENDS = 64,
	MAX_IN_FLIGHT = 256,
	NEWS_KINDS = SV_CM_NEWS_TIMEWAIT_EXIT + 1
};

/* Nobody listens on any other service. */
#define SERVICE 0x01060001

/* One side of a connection, as its user sees it. */
struct end {
	struct sv_cm_conn *conn; /* NULL once released */
	unsigned node;
	bool is_sidr, passive;
	unsigned origin; /* the index of the active end */
	unsigned heard[NEWS_KINDS];
	struct sv_mad last; /* the request, or the message behind the latest news that had one */
};

struct flight {
	unsigned from, to;
	sv_time due;
	struct sv_mad mad;
};

struct network {
	struct node {
		struct sv_cm cm;
		struct network *network;
		bool dead, stopped;
	} nodes[NODES];
	bool lossless;          /* the nodes are processes on one fabric, and not hosts */
	unsigned loss, repeats; /* per cent */
	sv_time jitter;
	struct sv_random random;
	uint64_t seed;
	sv_time now;
	struct flight flights[MAX_IN_FLIGHT];
	unsigned flight_count;
	unsigned drop[SV_MAD_SIDR_REP + 1]; /* how many more of each kind to lose */
	unsigned sent[SV_MAD_SIDR_REP + 1];
	struct end ends[MAX_ENDS];
	unsigned end_count;
};

#define network_check(network, holds) ((holds) ? (void)0 : network_fail(network, __FILE__, __LINE__, #holds))
_Noreturn void network_fail(const struct network *network, const char *file, int line, const char *condition);

void network_open(struct network *network, bool lossless, uint64_t seed);
/* Releases every end, lets the CMs finish, and checks that they then hold nothing. */
void network_close(struct network *network);

/* Delivers messages and fires timers, in order, for this long. */
void network_run(struct network *network, sv_time duration);
void network_inject(struct network *network, unsigned from, unsigned to, const struct sv_mad *mad);
void network_kill(struct network *network, unsigned node);

/* NULL if there is no room for another end. */
struct end *network_request(struct network *network, unsigned from, unsigned to, struct sv_mad request);
/* A REQ for SERVICE, from a QP that no other end has. */
struct end *network_connect(struct network *network, unsigned from, unsigned to);
bool network_accept(struct network *network, struct end *end);
void network_release(struct network *network, struct end *end);

/* One of the things that a user can do, whether or not the state allows it. */
void network_act(struct network *network, struct end *end, unsigned choice);
/* What a willing user would do next: accept a request, or confirm a reply. */
void network_oblige(struct network *network, struct end *end);
