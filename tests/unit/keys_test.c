/* Keys, regions and windows. */
#include "unit/fixture.h"

static enum sv_key_verdict verdict(uint32_t rkey, uint32_t qp, unsigned access, uint64_t iova, uint64_t length)
{
	struct sv_key_use use = { rkey, node->pd->handle, qp, access, iova, length };

	return sv_key_check(sv_key_find(node->adapter.records, rkey, true), &use, true);
}

static struct sv_mr *region(uint64_t iova, uint64_t length, unsigned access)
{
	struct sv_region wanted = { .address = (void *)0x10000, .iova = iova, .length = length, .access = access };
	struct sv_mr *mr;

	assert_int_equal(sv_region_check(&node->adapter, &wanted), 0);
	assert_int_equal(sv_mr_create(node->pd, &wanted, &mr), 0);
	return mr;
}

static void both_permutations_invert(void **state)
{
	(void)state;
	for (int i = 0; i < 100000; i++) {
		uint64_t secret = sv_random_next(&sim->random);
		uint32_t plain = sim_below(sim, 1 << 24), tag = sim_below(sim, 256);

		assert_int_equal(sv_lkey_index(secret, sv_lkey_body(secret, plain) | tag), plain & SV_KEY_INDEX_MASK);
		assert_int_equal(sv_rkey_index(secret, sv_rkey_body(secret, plain) | tag), plain & SV_KEY_INDEX_MASK);
	}
}

static void bounds_hold_where_sums_would_wrap(void **state)
{
	static const uint64_t edges[] = { 0, 1, 99, 100, 101, UINT64_MAX - 100, UINT64_MAX };
	static const uint64_t bases[] = { 0, 4096, UINT64_MAX - 100 };

	(void)state;
	for (size_t b = 0; b < SV_COUNT(bases); b++) {
		uint32_t rkey = region(bases[b], 100, IBV_ACCESS_REMOTE_READ)->ibv.rkey;

		for (size_t i = 0; i < SV_COUNT(edges) * SV_COUNT(edges); i++) {
			uint64_t iova = bases[b] + edges[i / SV_COUNT(edges)], length = edges[i % SV_COUNT(edges)];
			bool inside = iova >= bases[b] && (__uint128_t)iova + length <= (__uint128_t)bases[b] + 100;

			assert_int_equal(verdict(rkey, 1, IBV_ACCESS_REMOTE_READ, iova, length),
					 inside ? SV_KEY_OK : SV_KEY_BOUNDS);
		}
	}
}

static void each_fault_of_a_key_has_its_own_verdict(void **state)
{
	struct sv_mr *mr = region(0, 100, IBV_ACCESS_REMOTE_READ);
	uint32_t rkey = mr->ibv.rkey;
	struct sv_key_use other_pd = { rkey, node->pd->handle + 1, 1, 0, 0, 1 };

	(void)state;
	assert_int_equal(verdict(rkey ^ 1, 1, 0, 0, 1), SV_KEY_UNKNOWN);
	assert_int_equal(verdict(mr->ibv.lkey, 1, 0, 0, 1), SV_KEY_UNKNOWN);
	assert_int_equal(verdict(0, 1, 0, 0, 0), SV_KEY_UNKNOWN);
	assert_int_equal(verdict(rkey, 1, IBV_ACCESS_REMOTE_WRITE, 0, 1), SV_KEY_RIGHTS);
	assert_int_equal(sv_key_check(sv_key_find(node->adapter.records, rkey, true), &other_pd, true),
			 SV_KEY_OTHER_PD);
	assert_int_equal(sv_mr_destroy(mr), 0);
	assert_int_equal(verdict(rkey, 1, 0, 0, 1), SV_KEY_STALE);
}

static void a_stale_key_stays_dead_while_its_record_is_reused(void **state)
{
	struct sv_mr *mr = region(0, 100, 0);
	uint32_t rkey = mr->ibv.rkey, index = mr->ibv.handle, reuses = 0;

	(void)state;
	while (reuses < 7) {
		assert_int_equal(sv_mr_destroy(mr), 0);
		mr = region(0, 100, 0);
		reuses += mr->ibv.handle == index;
		assert_int_not_equal(mr->ibv.rkey >> 8, rkey >> 8);
		assert_int_not_equal(verdict(rkey, 1, 0, 0, 1), SV_KEY_OK);
	}
}

static void remote_write_needs_local_write_and_a_region_cannot_wrap(void **state)
{
	struct sv_region unwritable = { .length = 8, .access = IBV_ACCESS_REMOTE_WRITE };
	struct sv_region wrapping = { .iova = UINT64_MAX - 4, .length = 8 };
	struct sv_region relaxed = { .length = 8, .access = IBV_ACCESS_RELAXED_ORDERING };

	(void)state;
	assert_int_equal(sv_region_check(&node->adapter, &unwritable), EINVAL);
	assert_int_equal(sv_region_check(&node->adapter, &wrapping), EINVAL);
	assert_int_equal(sv_region_check(&node->adapter, &relaxed), 0);
}

static void a_type_2_window_serves_one_qp_until_it_is_invalidated(void **state)
{
	struct sv_mr *mr = region(0, 100, IBV_ACCESS_MW_BIND);
	uint32_t pd = node->pd->handle;
	struct sv_mw *mw;

	(void)state;
	assert_int_equal(sv_mw_create(node->pd, IBV_MW_TYPE_2, &mw), 0);

	uint32_t rkey = ibv_inc_rkey(mw->ibv.rkey);
	struct sv_bind bind = { 10, 20, mw->ibv.rkey, rkey, mr->ibv.lkey, IBV_ACCESS_REMOTE_WRITE };

	assert_int_equal(sv_mw_bind(&node->adapter, pd, 7, &bind), EINVAL); /* the region is not writable */
	bind.access = IBV_ACCESS_REMOTE_READ;
	assert_int_equal(sv_mw_bind(&node->adapter, pd, 7, &bind), 0);
	assert_int_equal(verdict(rkey, 7, IBV_ACCESS_REMOTE_READ, 10, 20), SV_KEY_OK);
	assert_int_equal(verdict(rkey, 7, IBV_ACCESS_REMOTE_READ, 9, 2), SV_KEY_BOUNDS);
	assert_int_equal(verdict(rkey, 8, IBV_ACCESS_REMOTE_READ, 10, 20), SV_KEY_OTHER_QP);
	assert_int_equal(sv_mr_destroy(mr), EBUSY);
	assert_int_not_equal(sv_mw_invalidate(&node->adapter, pd, 8, rkey, SV_REMOTE_KEY), 0);
	assert_int_equal(sv_mw_invalidate(&node->adapter, pd, 7, rkey, SV_REMOTE_KEY), 0);
	assert_int_equal(verdict(rkey, 7, IBV_ACCESS_REMOTE_READ, 10, 20), SV_KEY_STALE);
	assert_int_equal(sv_mr_destroy(mr), 0);
}

static void any_part_of_an_sge_list_resolves_to_its_bytes(void **state)
{
	(void)state;
	for (int i = 0; i < 2000; i++) {
		struct sim_buffer *buffer = sim_buffer(node, 40, 3);
		uint32_t offset = sim_below(sim, 41), length = sim_below(sim, 41 - offset);
		const uint8_t *bytes = sim_bytes(sim, 40);
		struct sv_pieces pieces;
		uint8_t gathered[40];

		sim_buffer_fill(buffer, bytes);
		assert_int_equal(
			sv_sges_resolve(&node->adapter, node->pd->handle, buffer->sge, offset, length, 0, &pieces), 0);
		assert_true(sv_copy_gather(gathered, pieces.piece, pieces.count));
		assert_memory_equal(gathered, bytes + offset, length);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(both_permutations_invert),
		TEST(bounds_hold_where_sums_would_wrap),
		TEST(each_fault_of_a_key_has_its_own_verdict),
		TEST(a_stale_key_stays_dead_while_its_record_is_reused),
		TEST(remote_write_needs_local_write_and_a_region_cannot_wrap),
		TEST(a_type_2_window_serves_one_qp_until_it_is_invalidated),
		TEST(any_part_of_an_sge_list_resolves_to_its_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
