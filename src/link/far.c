/* Far payloads, fetched one at a time or as a list. */
#include "link/far.h"

#include "link/batch.h"
#include "link/direct.h"

enum {
	LIST_BYTES = 512 << 10 /* beyond this a system call's own cost no longer shows */
};

static struct sv_reach reach_of(const struct sv_pkt *pkt)
{
	return (struct sv_reach){ .qp_num = pkt->src_qp, .qp_version = pkt->far.version, .use.key = pkt->far.lkey };
}

static void set_fetching(struct sv_peer *peer, bool on)
{
	atomic_store_explicit(&peer->mine->fetching, on, memory_order_relaxed);
}

bool sv_far_fetch(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count)
{
	struct sv_reach reach = reach_of(pkt);
	struct sv_peer *peer = pkt->link;
	bool done;

	reach.use.iova = pkt->far.iova + offset;
	for (unsigned i = 0; i < count; i++)
		reach.use.length += to[i].iov_len;
	set_fetching(peer, true);
	done = sv_direct_copy(peer, &reach, SV_DIRECT_FETCH, to, count);
	set_fetching(peer, false);
	return done;
}

static bool is_more_of(const struct sv_pkt *first, const struct sv_pkt *pkt)
{
	return pkt->dest_qp == first->dest_qp && pkt->src_qp == first->src_qp && pkt->far.lkey == first->far.lkey &&
	       pkt->far.version == first->far.version;
}

void sv_far_list_peek(const struct sv_peer *peer, struct sv_far_list *list)
{
	const unsigned flags = SV_PKT_FAR | SV_PKT_ACK_REQUEST;
	uint64_t bytes = 0;

	for (list->count = 0; list->count < SV_GUARD_PARTS; list->count++) {
		uint32_t position = peer->read + list->count;
		const struct sv_cell *cell = sv_ring_cell(peer->theirs, position);
		struct sv_pkt *pkt = &list->packets[list->count];
		struct sv_frame frame;
		struct sv_path no_path;

		if (!sv_lookout_sees(&(struct sv_lookout){ &cell->stamp, sv_ring_stamp(position), NULL }))
			return;
		sv_frame_peek(cell, &frame);
		if (sv_frame_opcode(&frame) != (SV_RC | SV_SEND_ONLY) || sv_frame_flags(&frame) != flags ||
		    sv_frame_decode(cell, position, &frame, SV_RC | SV_SEND_ONLY, flags, pkt, &no_path) != 1 ||
		    (bytes += pkt->length) > LIST_BYTES)
			return;
		if (!list->count)
			list->device = sv_frame_device(&frame);
		else if (frame.ack || sv_frame_device(&frame) != list->device || !is_more_of(list->packets, pkt))
			return;
	}
}

unsigned sv_far_list_fetch(struct sv_peer *peer, const struct sv_far_list *list, const struct iovec *to, unsigned count)
{
	uint64_t iovas[SV_GUARD_PARTS];

	for (unsigned i = 0; i < count; i++)
		iovas[i] = list->packets[i].far.iova;
	set_fetching(peer, true);
	count = sv_direct_fetch_list(peer, reach_of(list->packets), iovas, to, count);
	set_fetching(peer, false);
	for (unsigned i = 0; i < count; i++)
		peer->batch_bytes += list->packets[i].length;
	return count;
}
