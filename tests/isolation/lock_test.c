/* No code of the program, file I/O or wait runs under a lock that posting needs. */
#include "robust/crowd.h"

#include "cm/ids.h"

#include <semaphore.h>

/* A thread that posts and completes one request each time that it is asked to. */
static struct {
	struct ibv_qp *qp;
	sem_t asked, done;
} poster;

static void *post_when_asked(void *unused)
{
	for (;;) {
		while (sem_wait(&poster.asked))
			continue;
		OK(post(poster.qp, request(IBV_WR_RDMA_WRITE, 1), (struct ibv_sge){ 0 }));
		DONE(poster.qp->send_cq, 1);
		OK(sem_post(&poster.done));
	}
	return unused;
}

/* Its QP uses both CQs, and so shares every lock of whatever else uses them. */
static void start_poster(struct ibv_cq *recv_cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = here.cq, .recv_cq = recv_cq, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	pthread_t thread;

	poster.qp = MADE(ibv_create_qp(here.pd, &attr));
	bring_up(poster.qp, poster.qp->qp_num, patient);
	OK(sem_init(&poster.asked, 0, 0));
	OK(sem_init(&poster.done, 0, 0));
	OK(pthread_create(&thread, NULL, post_when_asked, NULL));
	OK(pthread_detach(thread));
}

static bool another_thread_can_post(void)
{
	struct timespec deadline;

	OK(clock_gettime(CLOCK_REALTIME, &deadline));
	deadline.tv_sec += WAIT_MS / 1000;
	OK(sem_post(&poster.asked));
	return !sem_timedwait(&poster.done, &deadline);
}

/* What the program's allocator does besides allocating, and how often it was called. */
static void (*in_allocator)(void);
static unsigned allocations, releases;

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	void *memory = NULL;

	(void)pd, (void)context, (void)type;
	allocations++;
	if (in_allocator)
		in_allocator();
	OK(posix_memalign(&memory, alignment, size));
	return memory;
}

static void release(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	(void)pd, (void)context, (void)type;
	releases++;
	if (in_allocator)
		in_allocator();
	free(memory);
}

static struct ibv_pd *parent_domain(void)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = here.pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, .alloc = allocate, .free = release
	};

	return MADE(ibv_alloc_parent_domain(here.ctx, &attr));
}

static struct ibv_cq *cq_in(struct ibv_pd *domain)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 16, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = domain };

	return ibv_cq_ex_to_cq(MADE(ibv_create_cq_ex(here.ctx, &attr)));
}

/* Runs a step, in which the allocator must be called. */
#define COUNTED(counter, step)                                                                                         \
	do {                                                                                                           \
		unsigned before = counter;                                                                             \
		trying("%s", #step);                                                                                   \
		step;                                                                                                  \
		CHECK((counter) > before);                                                                             \
	} while (0)

static void make_resize_and_destroy_queues(void (*visitor)(void))
{
	struct ibv_srq_init_attr srq_attr = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_qp_init_attr qp_attr = {
		.send_cq = here.cq, .recv_cq = here.cq, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_pd *domain = parent_domain();
	struct ibv_cq *in_use = cq_in(domain), *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;

	start_poster(in_use);
	in_allocator = visitor;
	COUNTED(allocations, cq = cq_in(domain));
	COUNTED(allocations, OK(ibv_resize_cq(in_use, 4096)));
	COUNTED(allocations, srq = MADE(ibv_create_srq(domain, &srq_attr)));
	qp_attr.srq = srq;
	COUNTED(allocations, qp = MADE(ibv_create_qp(domain, &qp_attr)));
	COUNTED(allocations, OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 4096 }, IBV_SRQ_MAX_WR)));
	COUNTED(releases, OK(ibv_destroy_qp(qp)));
	COUNTED(releases, OK(ibv_destroy_srq(srq)));
	COUNTED(releases, OK(ibv_destroy_cq(cq)));
	EQ(allocations, releases + 1);
}

static void wait_for_a_posting_thread(void)
{
	CHECK(another_thread_can_post());
}

TEST(lock_is_not_held_in_an_allocator)
{
	make_resize_and_destroy_queues(wait_for_a_posting_thread);
}

static void register_memory(void)
{
	OK(ibv_dereg_mr(MADE(ibv_reg_mr(here.pd, here.rx, BUF, ACCESS_ALL))));
}

TEST(lock_lets_an_allocator_register_memory)
{
	make_resize_and_destroy_queues(register_memory);
}

static void *create_qp_in_vain(void *id_pointer)
{
	struct rdma_cm_id *id = id_pointer;
	struct ibv_qp_init_attr attr = {
		.send_cq = id->context, .recv_cq = id->context, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	FAILS(rdma_create_qp(id, NULL, &attr), EINVAL);
	return NULL;
}

/* Destroying the half-made QP needs its CQ, which a batch holds. The first three transitions are the looped QP's. */
BARE_TEST(lock_order_holds_when_rdma_create_qp_fails_half_way)
{
	struct rdma_cm_id *id;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	pthread_t thread;

	OK(setenv("SOFTVERBS_FAULT", "ibv_modify_qp=EINVAL@4", 1));
	open_side();
	id = bound_id(RDMA_PS_TCP, LOOPBACK, 0);
	here.ctx = MADE(id->verbs);
	here.pd = MADE(ibv_alloc_pd(here.ctx));
	cq = extended_cq(0, 0);
	id->context = ibv_cq_ex_to_cq(cq);
	qp = looped_qp(id->context, IBV_QPT_RC);
	OK(post(qp, request(IBV_WR_RDMA_WRITE, 1), tx_span(0)));
	CHECK(start_batch(cq, WAIT_MS));
	OK(pthread_create(&thread, NULL, create_qp_in_vain, id));
	usleep(QUIET_MS * 1000);
	OK(post(qp, request(IBV_WR_RDMA_WRITE, 2), tx_span(0)));
	ibv_end_poll(cq);
	OK(pthread_join(thread, NULL));
	DONE(id->context, 2);
}

static struct {
	void (*make)(struct ibv_qp *qp);
	struct ibv_qp *qp;
} mistake;

static void *make_the_mistake(void *unused)
{
	mistake.make(mistake.qp);
	return unused;
}

/* A mistake is made while stderr is a full pipe, as it is when nobody reads it. */
static void post_while_explanation_blocks(void (*make)(struct ibv_qp *qp))
{
	int saved = dup(STDERR_FILENO), ends[2];
	bool posted, explained = false;
	char bytes[4096] = "";
	pthread_t thread;
	ssize_t length;

	start_poster(here.cq);
	mistake.make = make;
	mistake.qp = MADE(ibv_create_qp(here.pd, &(struct ibv_qp_init_attr){ .send_cq = plain_cq(16),
									     .recv_cq = here.cq,
									     .cap = { 4, 4, 1, 1, 0 },
									     .qp_type = IBV_QPT_RC }));
	bring_up(mistake.qp, mistake.qp->qp_num, patient);
	OK(pipe2(ends, O_NONBLOCK));
	while (write(ends[1], bytes, sizeof(bytes)) > 0)
		continue;
	OK(fcntl(ends[1], F_SETFL, 0));
	EQ(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
	OK(pthread_create(&thread, NULL, make_the_mistake, NULL));
	usleep(QUIET_MS * 1000);
	posted = another_thread_can_post();
	for (long long end = now_ms() + WAIT_MS; !explained && now_ms() < end;) {
		if (!readable_within(ends[0], 10))
			state_of(poster.qp); /* a line that could not be written at once comes with the next control
						call */
		else if ((length = read(ends[0], bytes, sizeof(bytes))) > 0)
			explained = memmem(bytes, (size_t)length, "softverbs: ", 11);
	}
	EQ(dup2(saved, STDERR_FILENO), STDERR_FILENO);
	CHECK(posted);
	CHECK(explained);
	OK(pthread_join(thread, NULL));
}

static void refused_transition(struct ibv_qp *qp)
{
	EQ(move_qp(qp, IBV_QPS_RTR, IBV_QP_STATE, 0, patient), EINVAL);
}

static void refused_post(struct ibv_qp *qp)
{
	struct ibv_sge sges[64] = { 0 };
	struct ibv_send_wr *bad, wr = { .sg_list = sges, .num_sge = COUNT(sges), .opcode = IBV_WR_SEND };

	EQ(ibv_post_send(qp, &wr, &bad), EINVAL);
}

static void failed_request(struct ibv_qp *qp)
{
	OK(post(qp, request(IBV_WR_SEND, 1), (struct ibv_sge){ 8, 8, 0 }));
	EXPECT(qp->send_cq, 1, IBV_WC_LOC_PROT_ERR);
}

static void refused_cm_call(struct ibv_qp *qp)
{
	(void)qp;
	FAILS(rdma_connect(new_id(RDMA_PS_TCP), NULL), EINVAL);
}

TEST(lock_is_not_held_while_a_refused_call_is_explained)
{
	post_while_explanation_blocks(refused_transition);
}

TEST(lock_is_not_held_while_a_refused_post_is_explained)
{
	post_while_explanation_blocks(refused_post);
}

TEST(lock_is_not_held_while_a_failed_request_is_explained)
{
	post_while_explanation_blocks(failed_request);
}

TEST(lock_is_not_held_while_a_refused_cm_call_is_explained)
{
	post_while_explanation_blocks(refused_cm_call);
}
