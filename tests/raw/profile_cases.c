/* The profile keys of raw packets, dma-buf and shared objects. */
#include "raw/frames.h"

#include <dlfcn.h>

static void open_with_profile(const char *text)
{
	int fd = scratch_file();
	char path[32];

	EQ(write(fd, text, strlen(text)), strlen(text));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	OK(setenv("SOFTVERBS_PROFILE", path, 1));
	open_side();
}

BARE_TEST(a_profile_limits_rules_and_takes_features_away)
{
	void *(*alloc_dmah)(struct ibv_context *, void *) =
		MADE(dlvsym(RTLD_DEFAULT, "ibv_alloc_dmah", "IBVERBS_1.15"));

	open_with_profile("ethernet = yes\nmax_flows = 1\nmax_rwq_indirection_tables = 0\nflow_counters = no\n"
			  "dmabuf = no\ndma_handles = no\nshared_objects = no\n");
	struct ibv_wq_init_attr wq = { .max_wr = 1, .max_sge = 1, .pd = here.pd, .cq = here.cq };
	struct ibv_qp *qp = raw_qp(NULL, 0);
	struct ibv_flow *flow = RULE(qp, .port = 1);

	REFUSED(try_rule(qp, (struct shape_of_rule){ .port = 2 }), ENOMEM);
	OK(ibv_destroy_flow(flow));
	RULE(qp, .port = 2);
	EQ(device_attr_ex().max_wq_type_rq, 0);
	REFUSED(ibv_create_wq(here.ctx, &wq), EOPNOTSUPP);
	REFUSED(ibv_create_counters(here.ctx, &(struct ibv_counters_init_attr){ 0 }), EOPNOTSUPP);
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 0, 0, 0, -1, 0), EOPNOTSUPP);
	REFUSED(alloc_dmah(here.ctx, (uint32_t[3]){ 0 }), EOPNOTSUPP);
	REFUSED(ibv_import_device(dup(here.ctx->cmd_fd)), EOPNOTSUPP);
	REFUSED(ibv_import_pd(here.ctx, here.pd->handle), EOPNOTSUPP);
}
