/* The list of rings, their lifetimes, and who moves them: a program that polls, or else the progress thread. */
#include "mlx5/rings.h"

#include "os/lock.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
	DOORBELL_PLACES = (SV_DOORBELL_PAGE - SV_BLUEFLAME_BYTES) / sizeof(struct sv_doorbells),
	ID_QUARANTINE = 1024, /* so that a completion which outlives its ring finds no other */
	/* UCX fills a request of 256 bytes with segments, whatever max_send_sge it asked for. */
	RING_SEND_SGES = 16,
	/* A poll costs about as much as the rest of a turn, so the quiet CQs share one in this many. */
	QUIET_CQ_EVERY = 4,
	MOST_TURNS = 4096,
};

struct sv_rings sv_rings;

struct sv_ring *sv_ring_find(enum sv_ring_kind kind, const void *object)
{
	struct sv_ring *ring;

	TAILQ_FOREACH (ring, &sv_rings.of_kind[kind], link)
		if (ring->object == object)
			break;
	return ring;
}

static bool is_live(const struct sv_ring *ring)
{
	return ring->doorbells && !ring->holds;
}

static bool take_sends(void)
{
	struct sv_ring *ring;
	bool took = false;

	TAILQ_FOREACH (ring, &sv_rings.of_kind[SV_RING_QP], link) {
		struct sv_qp_ring *qp = (struct sv_qp_ring *)ring;

		if (is_live(ring) && (uint16_t)sv_doorbell_read(ring, MLX5_SND_DBR) != qp->source.counter)
			took |= sv_qp_ring_take_sends(qp);
	}
	return took;
}

static void take_receives(void)
{
	struct sv_ring *ring;

	TAILQ_FOREACH (ring, &sv_rings.of_kind[SV_RING_SRQ], link)
		if (is_live(ring))
			sv_srq_ring_take_receives((struct sv_srq_ring *)ring);
	TAILQ_FOREACH (ring, &sv_rings.of_kind[SV_RING_QP], link)
		if (is_live(ring) && ((struct sv_qp_ring *)ring)->receives.room)
			sv_qp_ring_take_receives((struct sv_qp_ring *)ring);
}

static unsigned give_completions(void)
{
	struct sv_ring *ring;
	unsigned count = 0;

	TAILQ_FOREACH (ring, &sv_rings.of_kind[SV_RING_CQ], link) {
		if (!is_live(ring))
			continue;
		if (!sv_rings.verbs->cq_is_empty(ring->object))
			count += sv_cq_ring_fill((struct sv_cq_ring *)ring);
		if (sv_unlikely(atomic_load_explicit(&ring->doorbells->arm, memory_order_relaxed)))
			sv_cq_ring_take_doorbell((struct sv_cq_ring *)ring);
	}
	return count;
}

/* Receives go first, since a send may be answered at once. */
static bool move(void)
{
	take_receives();
	bool sent = take_sends();

	return give_completions() || sent;
}

/* A program that goes on writing in another thread could keep this busy for ever, so there is a limit. */
static void move_all(void)
{
	for (unsigned turn = 0; turn < MOST_TURNS && move(); turn++)
		continue;
}

/* Polling an empty CQ is what takes packets in, for the queues that share its lock. */
static unsigned poll_for_packets(void)
{
	struct sv_cq_ring *cq = sv_rings.busiest;

	if (++sv_rings.turns % QUIET_CQ_EVERY == 0 || !cq) {
		struct sv_ring *next = sv_rings.in_turn ? TAILQ_NEXT(&sv_rings.in_turn->ring, link) : NULL;

		cq = sv_rings.in_turn = (struct sv_cq_ring *)(next ? next : TAILQ_FIRST(&sv_rings.of_kind[SV_RING_CQ]));
	}
	return cq && is_live(&cq->ring) ? sv_cq_ring_fill(cq) : 0;
}

static bool there_are_rings(void)
{
	/* Pairs with the release in sv_ring_map(): a thread that has made no ring finds the library started. */
	return atomic_load_explicit(&sv_rings.mapped_count, memory_order_acquire);
}

static bool enter_if_free(void)
{
	return there_are_rings() && !sv_lock_is_wanted(&sv_rings.lock) && sv_lock_try(&sv_rings.lock);
}

sv_flatten unsigned sv_rings_poll(void)
{
	unsigned count;

	if (!enter_if_free())
		return 0;
	atomic_store_explicit(&sv_rings.program_moves_them, true, memory_order_relaxed);
	take_receives();
	take_sends();
	count = poll_for_packets();
	/* What the busiest CQ has just given should reach the program first. */
	if (!count || sv_rings.turns % QUIET_CQ_EVERY == 0)
		count += give_completions();
	sv_unlock_fairly(&sv_rings.lock);
	return count;
}

void sv_rings_expect_send(void)
{
	if (there_are_rings())
		sv_rings.verbs->expect_reply();
}

sv_flatten void sv_rings_submit(void)
{
	if (!enter_if_free())
		return;
	take_receives();
	take_sends();
	sv_unlock_outermost(&sv_rings.lock);
}

/* The thread keeps off the lock while the program comes by, since it might be preempted with it. */
static bool tick(void)
{
	if (atomic_exchange_explicit(&sv_rings.program_moves_them, false, memory_order_relaxed) || !enter_if_free())
		return false;
	bool moved = move();

	sv_unlock_fairly(&sv_rings.lock);
	return moved;
}

void sv_rings_catch_up(void)
{
	if (!there_are_rings())
		return;
	sv_lock(&sv_rings.lock);
	move_all();
	sv_unlock(&sv_rings.lock);
}

void *sv_ring_create(enum sv_ring_kind kind, size_t size, void *object, struct ibv_context *context)
{
	struct sv_ring *ring = calloc(1, size);

	if (!ring || !(ring->id = sv_table_add(&sv_rings.by_id, ring, INT32_MAX, ID_QUARANTINE))) {
		free(ring);
		return NULL;
	}
	ring->kind = kind;
	ring->object = object;
	ring->context = context;
	TAILQ_INSERT_TAIL(&sv_rings.of_kind[kind], ring, link);
	return ring;
}

int sv_ring_map(struct sv_ring *ring, size_t bytes)
{
	void *pages = mmap(NULL, SV_DOORBELL_PAGE + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return ENOMEM;
	/* Each turn reads them all, and at one offset they would share a set of the cache. */
	ring->doorbells = (struct sv_doorbells *)pages + ring->id % DOORBELL_PLACES;
	ring->entries = (uint8_t *)pages + SV_DOORBELL_PAGE;
	ring->mapped = SV_DOORBELL_PAGE + bytes;
	if (!atomic_fetch_add_explicit(&sv_rings.mapped_count, 1, memory_order_release))
		sv_rings.verbs->set_ticker(tick);
	return 0;
}

void sv_ring_destroy(struct sv_ring *ring, bool with_context)
{
	TAILQ_REMOVE(&sv_rings.of_kind[ring->kind], ring, link);
	sv_table_remove(&sv_rings.by_id, ring->id);
	if (ring->kind == SV_RING_QP)
		sv_qp_ring_end((struct sv_qp_ring *)ring, with_context);
	else if (ring->kind == SV_RING_SRQ)
		free(((struct sv_srq_ring *)ring)->tags);
	else
		sv_rings.busiest = sv_rings.in_turn = NULL;
	if (ring->doorbells) {
		munmap(ring->entries - SV_DOORBELL_PAGE, ring->mapped);
		if (atomic_fetch_sub_explicit(&sv_rings.mapped_count, 1, memory_order_relaxed) == 1)
			sv_rings.verbs->set_ticker(NULL);
	}
	free(ring);
}

static void size_qp(struct ibv_qp_init_attr_ex *attr, uint32_t max_sge)
{
	if (attr->qp_type != IBV_QPT_RC && attr->qp_type != IBV_QPT_UD)
		return;
	sv_lock(&sv_rings.lock);
	if (attr->cap.max_send_wr && sv_ring_find(SV_RING_CQ, attr->send_cq))
		attr->cap.max_send_sge = (uint32_t)sv_max(attr->cap.max_send_sge, sv_min(RING_SEND_SGES, max_sge));
	sv_unlock(&sv_rings.lock);
}

static bool belongs_to(const struct sv_ring *ring, const void *object)
{
	return ring->object == object || ring->context == object;
}

/* An adapter would have seen the doorbells before the verb, and would have written what has completed. */
static void hold(const void *object)
{
	struct sv_ring *ring;

	sv_lock(&sv_rings.lock);
	move_all();
	for (enum sv_ring_kind kind = 0; kind < SV_RING_KINDS; kind++)
		TAILQ_FOREACH (ring, &sv_rings.of_kind[kind], link)
			ring->holds += belongs_to(ring, object);
	sv_unlock(&sv_rings.lock);
}

/* A ring that is not held is that of a new object, at the address of one that was destroyed. */
static void release(const void *object, enum sv_vendor_outcome outcome)
{
	sv_lock(&sv_rings.lock);
	for (enum sv_ring_kind kind = 0; kind < SV_RING_KINDS; kind++) {
		for (struct sv_ring *ring = TAILQ_FIRST(&sv_rings.of_kind[kind]), *next; ring; ring = next) {
			next = TAILQ_NEXT(ring, link);
			if (!ring->holds || !belongs_to(ring, object))
				continue;
			ring->holds--;
			if (outcome == SV_VENDOR_DESTROYED)
				sv_ring_destroy(ring, ring->context == object);
			else if (kind == SV_RING_QP)
				sv_qp_ring_modified((struct sv_qp_ring *)ring, outcome == SV_VENDOR_RESET);
		}
	}
	if (outcome == SV_VENDOR_DESTROYED)
		sv_avs_forget(object);
	sv_unlock(&sv_rings.lock);
}

/* Also in a forked child, which may not use its parent's queues, and whose lock may belong to a thread that is gone. */
static void start_afresh(void)
{
	sv_rings = (struct sv_rings){ .verbs = sv_rings.verbs };
	for (enum sv_ring_kind kind = 0; kind < SV_RING_KINDS; kind++)
		TAILQ_INIT(&sv_rings.of_kind[kind]);
}

static void start_once(void)
{
	static const struct sv_vendor_hooks hooks = { size_qp, hold, release, sv_rings_catch_up };

	sv_rings.verbs = sv_vendor_table(SOFTVERBS_VERSION, SV_VENDOR_SIZE);
	start_afresh();
	if (sv_rings.verbs && (pthread_atfork(NULL, NULL, start_afresh) || !sv_rings.verbs->attach(&hooks)))
		sv_rings.verbs = NULL;
}

bool sv_rings_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_once);
	return sv_rings.verbs;
}
