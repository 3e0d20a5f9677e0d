/* The hashed tag list, against a plain array that is searched from its oldest entry. */
#include "unit/fixture.h"

#define CAPACITY 32
#define STEPS 5000

static struct entry {
	uint64_t tag, mask;
	uint32_t handle;
	bool listed, held;
} entries[STEPS];
static unsigned added, listed;
static uint32_t arrived, reported;
static struct sv_srq *srq;

static void release_held_if_in_phase(void)
{
	for (unsigned i = 0; arrived == reported && i < added; i++)
		entries[i].held = false;
}

static enum ibv_wc_status operate(struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad;
	struct ibv_wc wc = { 0 };

	wr->flags = IBV_OPS_SIGNALED;
	if (sim_chance(sim, 50)) {
		wr->flags |= IBV_OPS_TM_SYNC;
		wr->tm.unexpected_cnt = reported += sim_below(sim, arrived - reported + 1);
	}
	assert_int_equal(sv_tags_post(srq, wr, &bad), 0);
	assert_true(sim_poll(srq->cq, &wc, NULL));
	assert_int_equal(wc.wc_flags, arrived == reported ? 0 : IBV_WC_TM_SYNC_REQ);
	return wc.status;
}

static void add(void)
{
	static const uint64_t masks[] = { UINT64_MAX, UINT64_MAX, UINT64_MAX, 0x0f, 0x30, 0 };
	struct ibv_ops_wr wr = { .opcode = IBV_WR_TAG_ADD }, *bad;

	wr.tm.add.recv_wr_id = added;
	wr.tm.add.tag = sim_below(sim, 64);
	wr.tm.add.mask = masks[sim_below(sim, SV_COUNT(masks))];
	if (listed == CAPACITY) {
		assert_int_equal(sv_tags_post(srq, &wr, &bad), ENOMEM);
		return;
	}
	assert_int_equal(operate(&wr), IBV_WC_SUCCESS);
	entries[added++] = (struct entry){ wr.tm.add.tag, wr.tm.add.mask, wr.tm.handle, true, true };
	listed++;
}

/* The handle is often stale, and its slot reused. */
static void cancel(void)
{
	struct entry *entry = &entries[added - 1 - sim_below(sim, (uint32_t)sv_min(added, 2 * CAPACITY))];
	struct ibv_ops_wr wr = { .opcode = IBV_WR_TAG_DEL, .tm.handle = entry->handle };

	assert_int_equal(operate(&wr), entry->listed ? IBV_WC_SUCCESS : IBV_WC_TM_ERR);
	listed -= entry->listed;
	entry->listed = false;
}

static void arrive(void)
{
	uint64_t tag = sim_below(sim, 64);
	struct sv_tag *match = sv_tags_match(srq->tags, tag);

	for (struct entry *entry = entries; entry < entries + added; entry++) {
		if (!entry->listed || entry->held || ((entry->tag ^ tag) & entry->mask))
			continue;
		assert_true(match && match->wr_id == (uint64_t)(entry - entries));
		sv_tags_release(srq->tags, match);
		entry->listed = false;
		listed--;
		return;
	}
	assert_null(match);
	sv_tags_count_unexpected(srq->tags, 1);
	arrived++;
}

static void the_oldest_live_entry_that_fits_is_taken(void **state)
{
	(void)state;
	for (int round = 0; round < 10; round++) {
		srq = sim_srq(node, IBV_SRQT_TM, sim_cq(node), CAPACITY);
		added = listed = arrived = reported = 0;
		for (int step = 0; step < STEPS; step++) {
			unsigned action = added ? sim_below(sim, 10) : 0;

			if (action < 4)
				add();
			else if (action < 7)
				arrive();
			else if (action < 9)
				cancel();
			else
				assert_int_equal(operate(&(struct ibv_ops_wr){ .opcode = IBV_WR_TAG_SYNC }),
						 IBV_WC_SUCCESS);
			release_held_if_in_phase();
		}
		assert_true(arrived > 100 && added > 100);
	}
}

static void a_sync_is_asked_for_only_when_software_is_far_behind(void **state)
{
	(void)state;
	srq = sim_srq(node, IBV_SRQT_TM, sim_cq(node), CAPACITY);
	sv_tags_count_unexpected(srq->tags, 0x3fff);
	assert_false(sv_tags_far_behind(srq->tags));
	sv_tags_count_unexpected(srq->tags, 1);
	assert_true(sv_tags_far_behind(srq->tags));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_oldest_live_entry_that_fits_is_taken),
		TEST(a_sync_is_asked_for_only_when_software_is_far_behind),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
