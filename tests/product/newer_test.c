/* What only programs built against newer headers can call, and the search for the inline limit. */
#include "support/unit.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/stat.h>

#include "base/compiler.h"

static struct ibv_context *context;

static void *find(const char *name, const char *version)
{
	void *function = dlvsym(dlopen("libibverbs.so", RTLD_NOW), name, version);

	assert_non_null(function);
	return function;
}

static off_t explained(void)
{
	struct stat st;

	/* Closing a context brings out what was held back. */
	assert_int_equal(ibv_close_device(ibv_open_device(context->device)), 0);
	assert_int_equal(stat("explanations", &st), 0);
	return st.st_size;
}

static void a_buffer_registers_within_its_bounds_and_pd(sv_unused void **state)
{
	char *(*allocate)(struct ibv_pd *, size_t, void **) = find("ibv_alloc_buf", "IBVERBS_1.17");
	struct ibv_mr *(*reg)(struct ibv_pd *, void *, void *, size_t, int) = find("ibv_reg_buf_mr", "IBVERBS_1.17");
	void (*release)(void *) = find("ibv_free_buf", "IBVERBS_1.17");
	struct ibv_pd *pd = ibv_alloc_pd(context), *other = ibv_alloc_pd(context);
	void *buf;
	char *start = allocate(pd, 100, &buf);
	struct ibv_mr *mr = reg(pd, buf, start + 10, 90, IBV_ACCESS_LOCAL_WRITE);

	assert_non_null(mr);
	assert_ptr_equal(mr->addr, start + 10);
	assert_true(!reg(pd, buf, start + 10, 91, 0) && errno == EINVAL);
	assert_true(!reg(other, buf, start, 100, 0) && errno == EINVAL);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	release(buf);
	assert_int_equal(ibv_dealloc_pd(pd) | ibv_dealloc_pd(other), 0);
}

static void absent_calls_refuse_in_their_own_style(sv_unused void **state)
{
	int (*destroy)(void *) = find("ibv_destroy_comp_cntr", "IBVERBS_1.18");
	void *(*counter)(struct ibv_context *, void *) = find("ibv_create_comp_cntr", "IBVERBS_1.18");

	assert_int_equal(destroy(NULL), EOPNOTSUPP);
	errno = 0;
	assert_true(!counter(context, NULL) && errno == EOPNOTSUPP);
}

static bool takes_inline(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t size)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, size }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	return qp && ibv_destroy_qp(qp) == 0;
}

static void too_much_inline_is_explained_unless_it_ends_a_search(sv_unused void **state)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	off_t before = explained();
	uint32_t size = 2;

	assert_true(takes_inline(pd, cq, 16));
	assert_false(takes_inline(pd, cq, 1 << 20));
	assert_true(explained() > before);
	before = explained();
	while (takes_inline(pd, cq, size))
		size *= 2;
	assert_false(takes_inline(pd, cq, size - 1));
	assert_int_equal(explained(), before);
	assert_int_equal(ibv_destroy_cq(cq) | ibv_dealloc_pd(pd), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_buffer_registers_within_its_bounds_and_pd),
		cmocka_unit_test(absent_calls_refuse_in_their_own_style),
		cmocka_unit_test(too_much_inline_is_explained_unless_it_ends_a_search),
	};
	struct ibv_device **devices = ibv_get_device_list(NULL);

	context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	return cmocka_run_group_tests(tests, NULL, NULL) || ibv_close_device(context);
}
