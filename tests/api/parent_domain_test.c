/* Parent and thread domains, with allocators. */
#include "harness/harness.h"

struct books {
	struct ibv_pd *domain;
	int made, live;
	bool exhausted;
};

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	struct books *books = context;
	void *memory = NULL;

	(void)type;
	CHECK(pd == books->domain && size);
	if (books->exhausted)
		return NULL;
	OK(posix_memalign(&memory, alignment, size));
	books->made++;
	books->live++;
	return memset(memory, GUARD, size);
}

static void release(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	struct books *books = context;

	(void)type;
	CHECK(pd == books->domain);
	books->live--;
	free(memory);
}

static void open_books(struct books *books, struct ibv_td *td)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = here.pd,
		.td = td,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = allocate,
		.free = release,
		.pd_context = books,
	};

	*books = (struct books){ .domain = MADE(ibv_alloc_parent_domain(here.ctx, &attr)) };
}

/* The buffers are registered in the PD beneath, whose protection the parent domain shares. */
PAIR_TEST(parent_domain_allocates_the_queues_and_gives_them_back)
{
	struct ibv_td *td = MADE(ibv_alloc_td(here.ctx, &(struct ibv_td_init_attr){ 0 }));
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = 16, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD };
	struct ibv_srq_init_attr srq_attr = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct books books;
	struct conn conn;

	open_books(&books, td);
	cq_attr.parent_domain = books.domain;
	here.cq = ibv_cq_ex_to_cq(MADE(ibv_create_cq_ex(here.ctx, &cq_attr)));
	CHECK(books.made);
	conn = CONNECT(.pd = books.domain, .srq = MADE(ibv_create_srq(books.domain, &srq_attr)), .builder = true);
	CHECK(books.made >= 3);
	conn_prove(&conn);
	EQ(ibv_dealloc_td(td), EBUSY);
	OK(ibv_destroy_qp(conn.qp));
	OK(ibv_destroy_srq(conn.srq));
	EQ(ibv_dealloc_pd(books.domain), EBUSY);
	OK(ibv_destroy_cq(here.cq));
	EQ(books.live, 0);
	OK(ibv_dealloc_pd(books.domain));
	OK(ibv_dealloc_td(td));
}

TEST(parent_domain_holds_its_pd_and_survives_a_failed_allocation)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = here.cq, .recv_cq = here.cq, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct books books;

	REFUSED(ibv_alloc_parent_domain(here.ctx, &(struct ibv_parent_domain_init_attr){ 0 }), EINVAL);
	here.pd = MADE(ibv_alloc_pd(here.ctx));
	open_books(&books, NULL);
	books.exhausted = true;
	REFUSED(ibv_create_qp(books.domain, &attr), ENOMEM);
	EQ(ibv_dealloc_pd(here.pd), EBUSY);
	OK(ibv_dealloc_pd(books.domain));
	OK(ibv_dealloc_pd(here.pd));
}
