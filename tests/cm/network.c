/* The simulated network of network.h. */
#include "cm/network.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define LATENCY (10 * SV_US)
#define FIRST_QP 0x100

_Noreturn void network_fail(const struct network *network, const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: with seed %" PRIu64 " this does not hold: %s\n", file, line, network->seed, condition);
	abort();
}

static struct node *node_of(struct sv_cm *cm)
{
	return sv_container_of(cm, struct node, cm);
}

static unsigned index_of(struct sv_cm *cm)
{
	return (unsigned)(node_of(cm) - node_of(cm)->network->nodes);
}

static struct sv_cm_peer peer_for(const struct network *network, unsigned node)
{
	return (struct sv_cm_peer){ .path.dgid = { [15] = (uint8_t)node },
				    .slot = network->lossless ? (uint8_t)(node + 1) : 0,
				    .lossless = network->lossless };
}

static bool happens(struct network *network, unsigned per_cent)
{
	return sv_random_below(&network->random, 100) < per_cent;
}

void network_inject(struct network *network, unsigned from, unsigned to, const struct sv_mad *mad)
{
	sv_time delay = LATENCY + (network->jitter ? sv_random_next(&network->random) % network->jitter : 0);

	if (network->flight_count < MAX_IN_FLIGHT && !network->nodes[to].dead)
		network->flights[network->flight_count++] = (struct flight){ from, to, network->now + delay, *mad };
}

static void send_mad(struct sv_cm *cm, const struct sv_cm_peer *peer, const uint8_t bytes[SV_MAD_BYTES])
{
	struct network *network = node_of(cm)->network;
	struct sv_mad mad;

	network_check(network, sv_mad_decode(bytes, SV_MAD_BYTES, &mad));
	network->sent[mad.kind]++;
	if (network->drop[mad.kind]) {
		network->drop[mad.kind]--;
		return;
	}
	if (happens(network, network->loss))
		return;
	do
		network_inject(network, index_of(cm), peer->path.dgid[15], &mad);
	while (happens(network, network->repeats));
}

static struct end *new_end(struct network *network, unsigned node, const struct sv_mad *request)
{
	if (network->end_count == MAX_ENDS)
		return NULL;

	struct end *end = &network->ends[network->end_count++];

	*end = (struct end){ .node = node,
			     .is_sidr = request->kind == SV_MAD_SIDR_REQ,
			     .origin = request->private_data[0] % MAX_ENDS,
			     .last = *request };
	return end;
}

static int admit(struct sv_cm_conn *conn, const struct sv_mad *request)
{
	if (request->service_id != SERVICE)
		return SV_REJECT_INVALID_SERVICE_ID;

	struct end *end = new_end(node_of(conn->cm)->network, index_of(conn->cm), request);

	if (!end)
		return SV_CM_IGNORE;
	end->passive = true;
	end->conn = conn;
	conn->owner = end;
	return 0;
}

static void report(struct sv_cm_conn *conn, enum sv_cm_news news, const struct sv_mad *mad)
{
	const struct network *network = node_of(conn->cm)->network;
	struct end *end = conn->owner;
	const unsigned *heard = end->heard;
	bool failed = heard[SV_CM_NEWS_REJECTED] || heard[SV_CM_NEWS_UNREACHABLE] || heard[SV_CM_NEWS_SIDR_REPLY];

	network_check(network, end->conn == conn && !heard[news] && !failed);
	network_check(network, !!heard[SV_CM_NEWS_DISCONNECTED] == (news == SV_CM_NEWS_TIMEWAIT_EXIT));
	network_check(network, news != (end->passive ? SV_CM_NEWS_REPLY : SV_CM_NEWS_ESTABLISHED));
	if (end->is_sidr)
		network_check(network,
			      !end->passive && (news == SV_CM_NEWS_SIDR_REPLY || news == SV_CM_NEWS_UNREACHABLE));
	if (news == SV_CM_NEWS_DISCONNECTED)
		network_check(network, end->passive || heard[SV_CM_NEWS_REPLY]);
	if (news == SV_CM_NEWS_REJECTED || news == SV_CM_NEWS_UNREACHABLE)
		network_check(network, !heard[SV_CM_NEWS_ESTABLISHED]);
	if (news == SV_CM_NEWS_REJECTED || news == SV_CM_NEWS_REPLY || news == SV_CM_NEWS_SIDR_REPLY)
		network_check(network, mad);
	end->heard[news]++;
	if (mad)
		end->last = *mad;
}

void network_open(struct network *network, bool lossless, uint64_t seed)
{
	static const struct sv_cm_ops ops = { .send = send_mad, .admit = admit, .report = report };

	memset(network, 0, sizeof(*network));
	network->lossless = lossless;
	network->seed = network->random.state = seed;
	for (unsigned i = 0; i < NODES; i++) {
		sv_cm_init(&network->nodes[i].cm, &ops, (uint8_t)(i + 1), 0x1000 + i, sv_random_next(&network->random));
		network->nodes[i].network = network;
	}
}

static void deliver(struct network *network, unsigned index)
{
	struct flight flight = network->flights[index];
	struct sv_cm_peer from = peer_for(network, flight.from);

	network->flight_count--;
	memmove(&network->flights[index], &network->flights[index + 1],
		(network->flight_count - index) * sizeof(flight));
	if (!network->nodes[flight.to].dead)
		sv_cm_input(&network->nodes[flight.to].cm, &from, &flight.mad, network->now);
}

/* Does the earliest thing that is due by `limit`, if there is one. */
static bool step(struct network *network, sv_time limit)
{
	sv_time when = limit + 1;
	struct node *timed = NULL;
	unsigned first = MAX_IN_FLIGHT;

	for (unsigned i = 0; i < network->flight_count; i++) {
		if (network->flights[i].due < when && !network->nodes[network->flights[i].to].stopped) {
			when = network->flights[i].due;
			first = i;
		}
	}
	for (struct node *node = network->nodes; node < network->nodes + NODES; node++) {
		if (!node->stopped && sv_timers_next(&node->cm.timers) < when) {
			when = sv_timers_next(&node->cm.timers);
			timed = node;
		}
	}
	if (when > limit)
		return false;
	network->now = sv_max(network->now, when);
	if (timed)
		sv_cm_tick(&timed->cm, network->now);
	else
		deliver(network, first);
	return true;
}

void network_run(struct network *network, sv_time duration)
{
	sv_time limit = network->now + duration;

	while (step(network, limit))
		;
	network->now = limit;
}

/* Death is reported only after all that the process sent has been delivered. */
void network_kill(struct network *network, unsigned node)
{
	network->nodes[node].dead = true;
	sv_cm_clear(&network->nodes[node].cm);
	for (struct end *end = network->ends; end < network->ends + network->end_count; end++) {
		if (end->node == node)
			end->conn = NULL;
	}
	for (unsigned i = 0; network->lossless && i < network->flight_count;) {
		if (network->flights[i].from == node)
			deliver(network, i);
		else
			i++;
	}
	for (unsigned i = 0; network->lossless && i < NODES; i++)
		sv_cm_peer_died(&network->nodes[i].cm, node + 1, network->now);
}

void network_close(struct network *network)
{
	network->loss = network->repeats = 0;
	memset(network->drop, 0, sizeof(network->drop));
	for (unsigned i = 0; i < NODES; i++)
		network->nodes[i].stopped = false;
	/* A request that is still on its way makes a new end. */
	for (int round = 0; round < 2; round++) {
		for (unsigned i = 0; i < network->end_count; i++)
			network_release(network, &network->ends[i]);
		network_run(network, 200 * SV_SEC);
	}
	network_check(network, !network->flight_count);
	for (const struct node *node = network->nodes; node < network->nodes + NODES; node++) {
		network_check(network, !node->cm.by_id && !node->cm.by_request && !node->cm.by_qp);
		network_check(network, sv_timers_next(&node->cm.timers) == SV_NEVER);
	}
}

struct end *network_request(struct network *network, unsigned from, unsigned to, struct sv_mad request)
{
	struct sv_cm_peer peer = peer_for(network, to);

	if (network->nodes[from].dead || (network->lossless && network->nodes[to].dead))
		return NULL;
	request.private_data[0] = (uint8_t)network->end_count;

	struct end *end = new_end(network, from, &request);

	if (end)
		end->conn = sv_cm_connect(&network->nodes[from].cm, &peer, &request, end, network->now);
	return end;
}

struct end *network_connect(struct network *network, unsigned from, unsigned to)
{
	return network_request(
		network, from, to,
		(struct sv_mad){ .kind = SV_MAD_REQ, .service_id = SERVICE, .qp_num = FIRST_QP + network->end_count });
}

bool network_accept(struct network *network, struct end *end)
{
	struct sv_mad reply = { .kind = end->is_sidr ? SV_MAD_SIDR_REP : SV_MAD_REP,
				.qp_num = FIRST_QP + (uint32_t)(end - network->ends) };

	return sv_cm_accept(end->conn, &reply, network->now);
}

void network_release(struct network *network, struct end *end)
{
	struct sv_cm_conn *conn = end->conn;

	end->conn = NULL;
	if (conn)
		sv_cm_release(conn, network->now);
}

void network_oblige(struct network *network, struct end *end)
{
	if (end->conn && !network_accept(network, end))
		sv_cm_confirm(end->conn, network->now);
}

void network_act(struct network *network, struct end *end, unsigned choice)
{
	if (!end->conn)
		return;
	switch (choice % 12) {
	case 0:
		sv_cm_reject(end->conn, SV_REJECT_CONSUMER, "no", 2, network->now);
		break;
	case 1:
		sv_cm_notify(end->conn, network->now);
		break;
	case 2:
	case 3:
		sv_cm_disconnect(end->conn, network->now);
		break;
	case 4:
		network_release(network, end);
		break;
	default:
		network_oblige(network, end);
	}
}
