/* A queue of set-aside frames for each QP. The sender pauses its unreliable traffic to a QP whose queue is long. */
#include "link/shm/held.h"

#include "os/system.h"

#include <stdlib.h>

/* For a program that takes no message in this time they are dropped: lost datagrams, against a sender that is held up.
 */
#define MOST_HELD (200 * SV_MS)

enum {
	PAUSE_BYTES = 64 << 10, /* memory, against how often a sender is paused */
	MOST_BYTES = 4 << 20,   /* more than a sender that pauses can have had in the ring */
};

struct held_frame {
	STAILQ_ENTRY(held_frame) link;
	struct sv_pkt pkt;
	struct sv_path path;
	uint8_t device;
	uint8_t payload[];
};

struct sv_held_queue {
	LIST_ENTRY(sv_held_queue) link;
	STAILQ_HEAD(, held_frame) frames;
	uint32_t qp_num;
	size_t bytes;
	sv_time since; /* the QP last took one */
};

static struct sv_held_queue *find(const struct sv_peer *peer, uint32_t qp_num)
{
	struct sv_held_queue *queue;

	LIST_FOREACH (queue, &peer->held, link)
		if (queue->qp_num == qp_num)
			break;
	return queue;
}

bool sv_peer_holds(const struct sv_peer *peer, uint32_t qp_num)
{
	return find(peer, qp_num) != NULL;
}

static void publish(struct sv_peer *peer)
{
	uint64_t paused[SV_PAUSE_WORDS] = { 0 };
	const struct sv_held_queue *queue;

	LIST_FOREACH (queue, &peer->held, link)
		paused[sv_pause_word(queue->qp_num)] |= (uint64_t)(queue->bytes >= PAUSE_BYTES) << queue->qp_num % 64;
	for (unsigned i = 0; i < SV_PAUSE_WORDS; i++)
		atomic_store_explicit(&peer->mine->paused[i], paused[i], memory_order_relaxed);
	/* Pairs with the acquire in sv_shm_is_caught_up(): what was held has been stored. */
	atomic_store_explicit(&peer->mine->holding, !LIST_EMPTY(&peer->held), memory_order_release);
}

static void remove_first(struct sv_held_queue *queue)
{
	struct held_frame *frame = STAILQ_FIRST(&queue->frames);

	STAILQ_REMOVE_HEAD(&queue->frames, link);
	queue->bytes -= sizeof(*frame) + frame->pkt.length;
	free(frame);
}

static void remove_queue(struct sv_peer *peer, struct sv_held_queue *queue)
{
	while (!STAILQ_EMPTY(&queue->frames))
		remove_first(queue);
	LIST_REMOVE(queue, link);
	peer->shm->holding--;
	free(queue);
}

static unsigned offer(struct sv_peer *peer, struct sv_held_queue *queue, bool may_wait)
{
	struct held_frame *frame;
	unsigned taken = 0;

	for (; (frame = STAILQ_FIRST(&queue->frames)); taken++) {
		if (!peer->shm->user.deliver(peer->shm, &frame->pkt, peer->slot, frame->device, may_wait)) {
			frame->pkt.flags |= SV_PKT_OFFERED;
			break;
		}
		remove_first(queue);
	}
	if (!frame)
		remove_queue(peer, queue);
	else if (taken)
		queue->since = sv_now();
	if (taken || !frame)
		publish(peer);
	if (taken && atomic_load_explicit(&peer->theirs->wants_room, memory_order_relaxed))
		sv_peer_wake(peer);
	return taken;
}

void sv_peer_hold(struct sv_peer *peer, const struct sv_pkt *pkt, uint8_t device)
{
	struct sv_held_queue *queue = find(peer, pkt->dest_qp);
	struct held_frame *frame;

	if (!queue && (queue = malloc(sizeof(*queue)))) {
		*queue = (struct sv_held_queue){ .qp_num = pkt->dest_qp, .since = sv_now() };
		STAILQ_INIT(&queue->frames);
		LIST_INSERT_HEAD(&peer->held, queue, link);
		peer->shm->holding++;
	}
	frame = queue && queue->bytes < MOST_BYTES ? malloc(sizeof(*frame) + pkt->length) : NULL;
	if (!frame) {
		if (queue)
			offer(peer, queue, false);
		peer->shm->user.deliver(peer->shm, pkt, peer->slot, device, false);
		return;
	}
	frame->pkt = *pkt;
	frame->pkt.data = memcpy(frame->payload, pkt->data, pkt->length);
	frame->pkt.path = pkt->path ? memcpy(&frame->path, pkt->path, sizeof(frame->path)) : NULL;
	frame->device = device;
	STAILQ_INSERT_TAIL(&queue->frames, frame, link);
	queue->bytes += sizeof(*frame) + pkt->length;
	publish(peer);
}

sv_noinline unsigned sv_shm_offer_held(struct sv_shm *shm, uint32_t urgent_qp)
{
	sv_time now = sv_now();
	unsigned taken = 0;

	if (shm->receiving)
		return 0;
	shm->receiving = true;
	for (unsigned i = 0; i < shm->count; i++) {
		struct sv_peer *peer = shm->cursors[i].peer;

		for (struct sv_held_queue *queue = LIST_FIRST(&peer->held), *next; queue; queue = next) {
			bool urgent = urgent_qp && (queue->qp_num == urgent_qp || queue->qp_num == SV_MULTICAST_QP);

			next = LIST_NEXT(queue, link);
			taken += offer(peer, queue, !urgent && now < queue->since + MOST_HELD);
		}
	}
	shm->receiving = false;
	return taken;
}

void sv_peer_release_held(struct sv_peer *peer, bool deliver)
{
	for (struct sv_held_queue *queue = LIST_FIRST(&peer->held), *next; queue; queue = next) {
		next = LIST_NEXT(queue, link);
		if (deliver)
			offer(peer, queue, false);
		else
			remove_queue(peer, queue);
	}
}
