/* Reads its input first as a MAD, and then as a script of calls, forged messages and waits for a network of CMs. */
#include "cm/network.h"
#include "fuzz.h"
#include "packet/mad_ip.h"

#define MAX_STEPS 200

static struct network net;

/* Reserved bits are lost in the first pass, and nothing in the second. */
static void round_trip(const uint8_t *data, size_t size)
{
	uint8_t first[SV_MAD_BYTES], second[SV_MAD_BYTES];
	struct sv_mad_ip ip;
	struct sv_mad mad;

	if (!sv_mad_decode(data, size, &mad))
		return;
	if (sv_mad_is_request(&mad) && sv_mad_ip_get(&mad, &ip))
		sv_mad_ip_put(&ip, &mad);
	sv_mad_encode(&mad, first);
	fuzz_check(sv_mad_decode(first, sizeof(first), &mad));
	sv_mad_encode(&mad, second);
	fuzz_check(!memcmp(first, second, sizeof(first)));
	network_inject(&net, 0, 1, &mad);
}

static struct end *take_end(struct fuzz_input *input)
{
	return &net.ends[fuzz_take(input, 1) % sv_max(net.end_count, 1)];
}

/* The IDs and QP numbers are mostly those of a real connection, since random ones would reach none. */
static void forge(struct fuzz_input *input)
{
	const struct end *end = take_end(input);
	unsigned spoil = (unsigned)fuzz_take(input, 1);
	struct sv_mad mad = { .kind = SV_MAD_REQ + fuzz_take(input, 1) % 9, .service_id = SERVICE + (spoil & 1) };
	unsigned from = (unsigned)fuzz_take(input, 1) % NODES;

	mad.guid = net.nodes[from].cm.guid;
	mad.subject = (uint8_t)fuzz_take(input, 1) % 4;
	mad.reason = (uint16_t)fuzz_take(input, 1);
	mad.service_timeout = mad.local_response_timeout = (uint8_t)fuzz_take(input, 1) % 32;
	mad.max_retries = (uint8_t)fuzz_take(input, 1) % 16;
	if (end->conn) {
		mad.local_id = spoil & 2 ? spoil : end->conn->remote_id;
		mad.remote_id = spoil & 4 ? 0 : end->conn->local_id;
		mad.qp_num = spoil & 8 ? end->conn->remote_qp : end->conn->local_qp;
	}
	/* The network keeps its word on a fabric: nothing comes from a process whose death was reported. */
	if (!net.nodes[from].dead)
		network_inject(&net, from, end->node, &mad);
}

static void take_step(struct fuzz_input *input)
{
	unsigned step = (unsigned)fuzz_take(input, 1), argument = step / 8;

	switch (step % 8) {
	case 0:
		network_connect(&net, argument % NODES, argument / NODES % NODES);
		break;
	case 1:
		network_request(&net, 0, 1,
				(struct sv_mad){ .kind = argument & 1 ? SV_MAD_SIDR_REQ : SV_MAD_REQ,
						 .service_id = SERVICE + (argument & 2),
						 .qp_num = argument >> 2 });
		break;
	case 2:
	case 3:
		network_act(&net, take_end(input), argument);
		break;
	case 4:
		forge(input);
		break;
	case 5:
		if (argument == 31)
			network_kill(&net, NODES - 1);
		else
			net.drop[SV_MAD_REQ + argument % 9] += 1 + argument / 9 * 8;
		break;
	default:
		network_run(&net, SV_US << (argument % 26));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };

	network_open(&net, size % 2, 1);
	round_trip(data, size);
	for (int step = 0; input.size && step < MAX_STEPS; step++)
		take_step(&input);
	network_close(&net);
	return 0;
}
