/*
 * A peer that writes anything at all into its side of a ring pair, while this process reads from it and sends to it.
 * Every payload lies within the ring, the engine stores nothing outside a key, and every call returns.
 */
#include "fuzz.h"
#include "link/shm/batch.h"
#include "sim/world.h"

#include <sys/mman.h>

#define BUFFER_BYTES 8192
#define MOST_ACTIONS 100

static struct fuzz_input input;
static struct sv_shm shm;
static struct sv_peer peer;
static struct sv_pair *pair;
static struct sv_qp *qps[2];
static struct sim_buffer *buffer;

static uint32_t take(unsigned bytes)
{
	return (uint32_t)fuzz_take(&input, bytes);
}

/* Numbers and keys are made relative to the true ones, which chance would never find. */
static bool deliver(sv_unused struct sv_shm *from, const struct sv_pkt *received, unsigned slot,
		    sv_unused uint8_t device, bool may_wait)
{
	const uint8_t *ring = (const uint8_t *)peer.theirs->cells, *end = ring + sizeof(peer.theirs->cells);
	uint32_t traits = sv_traits[received->opcode];
	struct sv_qp *qp = qps[(traits & SV_HAS_DETH) != 0];
	struct sv_pkt pkt = *received;

	fuzz_check(slot == peer.slot && traits && pkt.psn <= SV_PSN_MASK);
	if (pkt.flags & SV_PKT_BY_REF)
		fuzz_check(pkt.fetch && !pkt.data);
	else if (pkt.length)
		fuzz_check(pkt.data >= ring && pkt.data <= end && pkt.length <= (size_t)(end - pkt.data));
	fuzz_check(pkt.path || !((pkt.flags & SV_PKT_FROM_WIRE) || (traits & SV_HAS_DETH)));
	if (may_wait && pkt.dest_qp == 1)
		return false;
	pkt.src_qp ^= qp->attr.dest_qp_num;
	pkt.psn = sv_psn_add(pkt.psn, qp->resp.psn);
	if (traits & SV_FRAME_REMOTE) {
		pkt.rkey ^= buffer->mr->rkey;
		pkt.va += buffer->sge[0].addr;
	}
	sim_post_recv(qp, NULL, 0, buffer);
	sv_engine_input(qp, &pkt);
	sv_engine_transmit(qp);
	return true;
}

static void write_frame(void)
{
	struct sv_cell *cell = sv_ring_cell(peer.theirs, peer.read);
	size_t length = sv_min(take(1) % 128, (size_t)((uint8_t *)(peer.theirs->cells + SV_RING_CELLS) - cell->rest));

	for (size_t i = 0; i < length; i++)
		((uint8_t *)cell)[sizeof(cell->stamp) + i] = (uint8_t)take(1);
	cell->stamp = sv_ring_stamp(peer.read);
	sv_shm_read(&shm, sv_peer_receive);
}

static void scribble(void)
{
	uint32_t position = peer.read + take(1);

	sv_ring_cell(peer.theirs, position)->stamp = sv_ring_stamp(position);
	peer.theirs->consumed = peer.written - take(take(1) % 5);
	peer.theirs->kept_ack = fuzz_take(&input, take(1) % 9);
	peer.theirs->wants_room = peer.theirs->can_copy = take(1) & 1;
}

static void send_to_it(void)
{
	static const uint8_t payload[SV_SHM_MAX_PAYLOAD];
	struct sv_pkt pkt = { .opcode = (uint8_t)take(1), .data = payload };

	pkt.length = take(2) % (SV_SHM_MAX_PAYLOAD + 1);
	for (uint32_t count = 1 + take(1) % 16; count && sv_traits[pkt.opcode]; count--)
		sv_shm_send(&peer, &pkt, &qps[0]->route.path, 0);
	sv_shm_send_due_acks(&shm, take(1) & 1);
	sv_shm_wake_peers(&shm);
	sv_shm_kick_stalled(&shm, take(1) & 1);
}

static void receive_all(void)
{
	sv_shm_receive_all(&shm, false);
}

/* The pair ends at a page that cannot be touched, and each side takes its turn at being last. */
static void set_up_peer(void)
{
	static struct sv_fabric fabric = { .slot = 1 };
	static struct sv_public public;
	const size_t fence = 1 << 16;
	unsigned mine = take(1) & 1;

	if (!pair) {
		pair = mmap(NULL, sizeof(*pair) + fence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		fuzz_check(!mprotect(pair, sizeof(*pair), PROT_READ | PROT_WRITE));
	}
	memset(pair, 0, sizeof(*pair));
	shm = (struct sv_shm){ .user = { .deliver = deliver, .receive = sv_peer_receive }, .fabric = &fabric };
	peer = (struct sv_peer){ .mine = &pair->side[mine],
				 .theirs = &pair->side[!mine],
				 .public = &public,
				 .sleep = &public.shards[0].sleep,
				 .shm = &shm,
				 .slot = 2,
				 .watch.fd = -1 };
	peer.read = 0U - take(1);
	peer.written = take(1) ? 0 : SV_RING_CELLS - 8;
	sv_peer_watch_ring(&peer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(void) = { write_frame, scribble, send_to_it, receive_all };
	struct sim *sim = sim_create(1, false);

	input = (struct fuzz_input){ data, size };
	buffer = sim_buffer(&sim->nodes[0], BUFFER_BYTES, 1);
	for (int i = 0; i < 2; i++) {
		enum ibv_qp_type type = i ? IBV_QPT_UD : IBV_QPT_RC;

		qps[i] = sim_qp(&sim->nodes[0], type, NULL, 4);
		sim_connect(qps[i], sim_qp(&sim->nodes[1], type, NULL, 1), sim_attr(IBV_MTU_256));
	}
	set_up_peer();
	for (unsigned count = 0; input.size && count < MOST_ACTIONS; count++)
		actions[take(1) % SV_COUNT(actions)]();
	sv_peer_drain(&peer);
	sv_peer_release_held(&peer, true);
	fuzz_check(sim_buffer_clean_after(buffer, BUFFER_BYTES));
	sim_destroy(sim);
	return 0;
}
