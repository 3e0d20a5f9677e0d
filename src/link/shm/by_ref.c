/* By-reference payloads, fetched one at a time or as a list. */
#include "link/shm/by_ref.h"

#include "link/shm/batch.h"
#include "link/shm/direct.h"

enum {
	LIST_BYTES = 512 << 10 /* beyond this a system call's own cost no longer shows */
};

static struct sv_remote_range range_of(const struct sv_pkt *pkt)
{
	return (struct sv_remote_range){ .qp_num = pkt->src_qp,
					 .qp_version = pkt->by_ref.version,
					 .use.key = pkt->by_ref.lkey };
}

static void set_fetching(struct sv_peer *peer, bool on)
{
	atomic_store_explicit(&peer->mine->fetching, on, memory_order_relaxed);
}

bool sv_by_ref_fetch(const struct sv_pkt *pkt, uint32_t offset, const struct iovec *to, unsigned count)
{
	struct sv_remote_range range = range_of(pkt);
	struct sv_peer *peer = pkt->link;
	bool done;

	range.use.iova = pkt->by_ref.iova + offset;
	for (unsigned i = 0; i < count; i++)
		range.use.length += to[i].iov_len;
	set_fetching(peer, true);
	done = sv_direct_copy(peer, &range, SV_DIRECT_FETCH, to, count);
	set_fetching(peer, false);
	return done;
}

static bool is_more_of(const struct sv_pkt *first, const struct sv_pkt *pkt)
{
	return pkt->dest_qp == first->dest_qp && pkt->src_qp == first->src_qp &&
	       pkt->by_ref.lkey == first->by_ref.lkey && pkt->by_ref.version == first->by_ref.version;
}

void sv_by_ref_list_peek(const struct sv_peer *peer, struct sv_by_ref_list *list)
{
	const unsigned flags = SV_PKT_BY_REF | SV_PKT_ACK_REQUEST;
	uint64_t bytes = 0;

	for (list->count = 0; list->count < SV_HAZARD_PARTS; list->count++) {
		uint32_t position = peer->read + list->count;
		const struct sv_cell *cell = sv_ring_cell(peer->theirs, position);
		struct sv_pkt *pkt = &list->packets[list->count];
		struct sv_frame frame;
		struct sv_path no_path;

		if (!sv_rx_cursor_has_frame(&(struct sv_rx_cursor){ &cell->stamp, sv_ring_stamp(position), NULL }))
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

unsigned sv_by_ref_list_fetch(struct sv_peer *peer, const struct sv_by_ref_list *list, const struct iovec *to,
			      unsigned count)
{
	uint64_t iovas[SV_HAZARD_PARTS];

	for (unsigned i = 0; i < count; i++)
		iovas[i] = list->packets[i].by_ref.iova;
	set_fetching(peer, true);
	count = sv_direct_fetch_list(peer, range_of(list->packets), iovas, to, count);
	set_fetching(peer, false);
	for (unsigned i = 0; i < count; i++) {
		peer->batch_bytes += list->packets[i].length;
		peer->fetched += list->packets[i].length;
	}
	return count;
}
