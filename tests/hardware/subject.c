/*
 * subject DEVICE SCENARIO...: makes one mistake, or none, on two RC QPs that are connected to each other. It checks
 * what the device answered; cases.sh checks what softverbs said. It runs on any device with RC.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                                               \
	((condition) ? (void)0 : (fprintf(stderr, "subject.c:%d: %s: %m\n", __LINE__, #condition), exit(3)))

enum {
	DEPTH = 8,
	SIZE = 4096
};

struct pair {
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq_ex;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp[2];
	struct ibv_mr *out, *in; /* only the second is open to the peer */
	char bytes[2][SIZE];
};

enum form {
	UNCONNECTED = 1,
	EXTENDED = 2,
	SHARED = 4,
};

static struct ibv_context *context;
static struct ibv_device_attr limits;

static struct ibv_ah_attr own_address(void)
{
	struct ibv_ah_attr address = { .port_num = 1, .grh.hop_limit = 1 };
	struct ibv_port_attr port;

	CHECK(ibv_query_port(context, 1, &port) == 0);
	address.dlid = port.lid;
	address.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	address.grh.sgid_index = address.is_global; /* the first that is not link-local */
	CHECK(ibv_query_gid(context, 1, address.grh.sgid_index, &address.grh.dgid) == 0);
	return address;
}

static void connect_to(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer,
		.ah_attr = own_address(),
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 1,
		.timeout = 18,
		.retry_cnt = 7,
	};

	CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
	attr.qp_state = IBV_QPS_RTR;
	CHECK(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
	attr.qp_state = IBV_QPS_RTS;
	CHECK(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

static struct ibv_qp_init_attr_ex qp_attr(const struct pair *pair, enum form form)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = pair->cq,
		.recv_cq = pair->cq,
		.srq = pair->srq,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (form & EXTENDED ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pair->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE,
	};
}

static struct pair *open_pair(enum form form)
{
	struct pair *pair = calloc(1, sizeof(*pair));

	CHECK(pair && (pair->pd = ibv_alloc_pd(context)));
	if (form & EXTENDED)
		pair->cq = ibv_cq_ex_to_cq(
			pair->cq_ex = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 256 }));
	else
		pair->cq = ibv_create_cq(context, 256, NULL, NULL, 0);
	CHECK(pair->cq);
	if (form & SHARED)
		CHECK(pair->srq = ibv_create_srq(pair->pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1, 0 } }));
	CHECK(pair->out = ibv_reg_mr(pair->pd, pair->bytes[0], SIZE, IBV_ACCESS_LOCAL_WRITE));
	CHECK(pair->in = ibv_reg_mr(pair->pd, pair->bytes[1], SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_init_attr_ex attr = qp_attr(pair, form);

		CHECK(pair->qp[i] = ibv_create_qp_ex(context, &attr));
	}
	for (int i = 0; i < 2 && !(form & UNCONNECTED); i++)
		connect_to(pair->qp[i], pair->qp[!i]->qp_num);
	return pair;
}

static void close_pair(struct pair *pair)
{
	CHECK(ibv_destroy_qp(pair->qp[0]) == 0 && ibv_destroy_qp(pair->qp[1]) == 0);
	CHECK(!pair->srq || ibv_destroy_srq(pair->srq) == 0);
	CHECK((!pair->out || ibv_dereg_mr(pair->out) == 0) && (!pair->in || ibv_dereg_mr(pair->in) == 0));
	CHECK(ibv_destroy_cq(pair->cq) == 0 && ibv_dealloc_pd(pair->pd) == 0);
	free(pair);
}

static struct ibv_sge sge_in(const struct ibv_mr *mr)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, 64, mr->lkey };
}

static int post(struct pair *pair, enum ibv_wr_opcode opcode, struct ibv_sge sge, unsigned flags)
{
	struct ibv_send_wr *bad,
		wr = { .wr_id = 7, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags };

	wr.wr.rdma.remote_addr = (uintptr_t)pair->in->addr;
	wr.wr.rdma.rkey = pair->in->rkey;
	if (!pair->cq_ex)
		return ibv_post_send(pair->qp[0], &wr, &bad);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair->qp[0]);

	ibv_wr_start(qp);
	qp->wr_id = wr.wr_id;
	qp->wr_flags = flags;
	if (opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else
		ibv_wr_rdma_write(qp, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr);
	ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	return ibv_wr_complete(qp);
}

static void post_receive(struct pair *pair, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = 9, .sg_list = &sge, .num_sge = 1 };

	CHECK((pair->srq ? ibv_post_srq_recv(pair->srq, &wr, &bad) : ibv_post_recv(pair->qp[1], &wr, &bad)) == 0);
}

static enum ibv_wc_status next_status(struct pair *pair)
{
	struct ibv_wc wc;
	int result;

	if (!pair->cq_ex) {
		while ((result = ibv_poll_cq(pair->cq, 1, &wc)) == 0)
			sched_yield();
		CHECK(result == 1);
		return wc.status;
	}
	while ((result = ibv_start_poll(pair->cq_ex, &(struct ibv_poll_cq_attr){ 0 })) == ENOENT)
		sched_yield();
	CHECK(result == 0);
	wc.status = pair->cq_ex->status;
	ibv_end_poll(pair->cq_ex);
	return wc.status;
}

static void exchange(struct pair *pair, int rounds)
{
	for (int i = 0; i < rounds; i++) {
		pair->bytes[0][0] = (char)i;
		post_receive(pair, sge_in(pair->in));
		CHECK(post(pair, IBV_WR_RDMA_WRITE, sge_in(pair->out), 0) == 0);
		CHECK(post(pair, IBV_WR_SEND, sge_in(pair->out), IBV_SEND_SIGNALED) == 0);
		CHECK(next_status(pair) == IBV_WC_SUCCESS);
		CHECK(next_status(pair) == IBV_WC_SUCCESS);
		CHECK(pair->bytes[1][0] == (char)i);
	}
}

static void correct(struct pair *pair)
{
	exchange(pair, 20);
}

static void idle(__attribute__((unused)) struct pair *pair)
{
}

static void *come_and_go(void *form)
{
	for (int i = 0; i < 10; i++) {
		struct pair *pair = open_pair(*(enum form *)form);

		exchange(pair, 5);
		close_pair(pair);
	}
	return NULL;
}

static void threads(struct pair *pair)
{
	static enum form forms[] = { 0, EXTENDED, SHARED };
	pthread_t others[3];

	for (int i = 0; i < 3; i++)
		CHECK(pthread_create(&others[i], NULL, come_and_go, &forms[i]) == 0);
	exchange(pair, 50);
	for (int i = 0; i < 3; i++)
		pthread_join(others[i], NULL);
}

/* Says whose function each of the data path's is. */
static void owners(struct pair *pair)
{
	void *functions[] = { context->ops.post_send,  context->ops.post_recv,
			      context->ops.poll_cq,    context->ops.req_notify_cq,
			      pair->cq_ex->start_poll, ibv_qp_to_qp_ex(pair->qp[0])->wr_complete };
	Dl_info info;

	for (size_t i = 0; i < sizeof(functions) / sizeof(*functions); i++) {
		CHECK(dladdr(functions[i], &info));
		puts(strstr(info.dli_fname, "/hardware-") && !strstr(info.dli_fname, "system") ? "front" : "provider");
	}
}

/* As NCCL and libfabric load it. */
static void by_dlopen(struct pair *pair)
{
	static const char *const names[] = { "libibverbs.so.1", "libibverbs.so" };

	for (int i = 0; i < 2; i++) {
		void *library = dlopen(names[i], RTLD_NOW);
		int (*dealloc_pd)(struct ibv_pd *) = library ? dlvsym(library, "ibv_dealloc_pd", "IBVERBS_1.1") : NULL;

		CHECK(dealloc_pd && dlvsym(library, "ibv_wc_status_str", "IBVERBS_1.1"));
		CHECK(dealloc_pd(pair->pd) == EBUSY);
	}
}

static void refused_calls(struct pair *pair)
{
	struct ibv_qp_init_attr_ex init = qp_attr(pair, 0);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_ah_attr address = own_address();
	void *hole = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_port_attr port;

	CHECK(!ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0) && errno == EINVAL);
	CHECK(ibv_modify_qp(pair->qp[0], &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS) == EINVAL);
	CHECK(!ibv_reg_mr(pair->pd, pair->bytes, SIZE, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
	CHECK(!ibv_reg_mr(pair->pd, hole, SIZE, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(!ibv_create_srq(pair->pd,
			      &(struct ibv_srq_init_attr){ .attr = { (uint32_t)limits.max_srq_wr + 1, 1, 0 } }));
	CHECK(ibv_query_port(context, 2, &port) == EINVAL);
	address.is_global = 1;
	address.grh.sgid_index = 20;
	CHECK(!ibv_create_ah(pair->pd, &address));
	CHECK(ibv_destroy_cq(pair->cq) == EBUSY);
	init.cap.max_send_sge = (uint32_t)limits.max_sge + 1;
	CHECK(!ibv_create_qp_ex(context, &init) && errno == EINVAL);
	CHECK(post(pair, IBV_WR_SEND, sge_in(pair->out), 0) == EINVAL);
}

/* No device reports its inline limit. */
static void unknown_reason(struct pair *pair)
{
	struct ibv_qp_init_attr_ex init = qp_attr(pair, 0);

	init.cap.max_inline_data = 1 << 20;
	CHECK(!ibv_create_qp_ex(context, &init));
}

/* As libfabric finds that limit. */
static void inline_search(struct pair *pair)
{
	for (uint32_t size = 8;; size *= 2) {
		struct ibv_qp_init_attr_ex init = qp_attr(pair, 0);

		init.cap.max_inline_data = size;
		struct ibv_qp *qp = ibv_create_qp_ex(context, &init);

		if (!qp)
			return;
		CHECK(ibv_destroy_qp(qp) == 0);
	}
}

static void refused_posts(struct pair *pair)
{
	struct ibv_sge sges[64] = { sge_in(pair->in), sge_in(pair->out) };
	struct ibv_recv_wr *bad, wrs[2] = { { 1, &wrs[1], sges, 1 }, { 2, NULL, sges, 64 } };
	int error = 0;

	sges[1].length = SIZE;
	CHECK(post(pair, IBV_WR_SEND, sges[1], IBV_SEND_INLINE) != 0);
	CHECK(ibv_post_recv(pair->qp[1], wrs, &bad) != 0 && bad == &wrs[1]);
	wrs[0].next = NULL;
	for (int i = 0; i < 100 && !error; i++)
		error = ibv_post_recv(pair->qp[1], wrs, &bad);
	CHECK(error);
}

static void fail_with(struct pair *pair, struct ibv_sge sge)
{
	exchange(pair, 2);
	/* The same wr_id comes before it, so only its key tells it apart. */
	CHECK(post(pair, IBV_WR_RDMA_WRITE, (struct ibv_sge){ 0 }, 0) == 0);
	CHECK(post(pair, IBV_WR_RDMA_WRITE, sge, IBV_SEND_SIGNALED) == 0);
	enum ibv_wc_status status = next_status(pair);

	CHECK(status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_QP_OP_ERR); /* the second is rxe's */
}

static void bad_lkey(struct pair *pair)
{
	fail_with(pair, (struct ibv_sge){ (uintptr_t)pair->bytes, 64, 0xbad00 });
}

static void past_the_end(struct pair *pair)
{
	fail_with(pair, (struct ibv_sge){ (uintptr_t)pair->bytes + SIZE - 10, 64, pair->out->lkey });
}

static void stale_lkey(struct pair *pair)
{
	struct ibv_mr *mr = ibv_reg_mr(pair->pd, pair->bytes, SIZE, 0);

	CHECK(mr);
	struct ibv_sge sge = sge_in(mr);

	CHECK(ibv_dereg_mr(mr) == 0);
	fail_with(pair, sge);
}

static void bad_receive(struct pair *pair)
{
	post_receive(pair, (struct ibv_sge){ (uintptr_t)pair->bytes, 64, pair->in->lkey });
	CHECK(post(pair, IBV_WR_SEND, sge_in(pair->out), IBV_SEND_SIGNALED) == 0);
	CHECK(next_status(pair) != IBV_WC_SUCCESS);
	CHECK(next_status(pair) != IBV_WC_SUCCESS);
}

static void bad_rkey(struct pair *pair)
{
	pair->in->rkey ^= 0x5500;
	CHECK(post(pair, IBV_WR_RDMA_WRITE, sge_in(pair->out), IBV_SEND_SIGNALED) == 0);
	pair->in->rkey ^= 0x5500;
	CHECK(next_status(pair) == IBV_WC_REM_ACCESS_ERR);
}

static void changed_buffer(struct pair *pair)
{
	CHECK(post(pair, IBV_WR_RDMA_WRITE, sge_in(pair->out), IBV_SEND_SIGNALED) == 0);
	pair->bytes[0][3]++;
	CHECK(next_status(pair) == IBV_WC_SUCCESS);
}

/* The device changes each send's buffer here: by a receive, and then by a WRITE. */
static void device_changes_buffer(struct pair *pair)
{
	for (int i = 0; i < 2; i++) {
		struct ibv_sge from = sge_in(i ? pair->in : pair->out);

		memset(pair->bytes, 0, sizeof(pair->bytes));
		pair->bytes[i][64] = 1;
		if (!i)
			post_receive(pair, from);
		from.addr += 32;
		CHECK(post(pair, i ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, from, IBV_SEND_SIGNALED) == 0);
		for (int completions = i; completions < 2; completions++)
			CHECK(next_status(pair) == IBV_WC_SUCCESS);
		CHECK(pair->bytes[i][32] == 1);
	}
}

static void early_dereg(struct pair *pair)
{
	post_receive(pair, sge_in(pair->in));
	CHECK(ibv_dereg_mr(pair->in) == 0);
	pair->in = NULL;
}

static void dereg_after_error(struct pair *pair)
{
	post_receive(pair, sge_in(pair->in));
	CHECK(ibv_modify_qp(pair->qp[1], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE) == 0);
	CHECK(ibv_dereg_mr(pair->in) == 0);
	pair->in = NULL;
}

static void destroyed_twice(struct pair *pair)
{
	CHECK(ibv_dereg_mr(pair->out) == 0);
	CHECK(ibv_dereg_mr(pair->out) == EINVAL);
	pair->out = NULL;
}

static void used_in_child(struct pair *pair)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	pid_t child = fork();

	if (child == 0)
		_exit(ibv_query_qp(pair->qp[0], &attr, IBV_QP_STATE, &init));
	CHECK(waitpid(child, NULL, 0) == child);
}

static void small_cq(struct pair *pair)
{
	struct ibv_qp_init_attr_ex init = qp_attr(pair, 0);

	init.cap.max_send_wr = 1000;
	struct ibv_qp *qp = ibv_create_qp_ex(context, &init);

	CHECK(qp && ibv_destroy_qp(qp) == 0);
}

/* Under --fault ibv_post_send=ENOMEM@1,ibv_wr_complete=ENOMEM@1. */
static void first_post_fails(struct pair *pair)
{
	CHECK(post(pair, IBV_WR_SEND, sge_in(pair->out), IBV_SEND_SIGNALED) == ENOMEM);
	exchange(pair, 2);
}

/* Under --fault ibv_reg_mr=ENOMEM@3. */
static void third_region_fails(struct pair *pair)
{
	CHECK(!ibv_reg_mr(pair->pd, pair->bytes, SIZE, 0) && errno == ENOMEM);
	struct ibv_mr *mr = ibv_reg_mr(pair->pd, pair->bytes, SIZE, 0);

	CHECK(mr && ibv_dereg_mr(mr) == 0);
}

/* Under a memlock limit of 1 MiB, without the privilege to pass it. */
static void over_memlock(struct pair *pair)
{
	static char large[2 << 20];

	CHECK(!ibv_reg_mr(pair->pd, large, sizeof(large), IBV_ACCESS_LOCAL_WRITE) && errno == ENOMEM);
}

/* clang-format off */
#define SCENARIO(function, form) { #function, function, form }
static const struct scenario {
	const char *name;
	void (*run)(struct pair *pair);
	enum form form;
} scenarios[] = {
	SCENARIO(correct, 0), SCENARIO(idle, 0), SCENARIO(threads, 0), SCENARIO(owners, EXTENDED),
	SCENARIO(by_dlopen, 0), SCENARIO(refused_calls, UNCONNECTED), SCENARIO(unknown_reason, 0),
	SCENARIO(refused_posts, 0), SCENARIO(bad_lkey, 0), SCENARIO(past_the_end, 0), SCENARIO(stale_lkey, 0),
	SCENARIO(bad_receive, 0), SCENARIO(bad_rkey, 0), SCENARIO(changed_buffer, 0),
	SCENARIO(device_changes_buffer, 0), SCENARIO(early_dereg, 0), SCENARIO(dereg_after_error, 0),
	SCENARIO(destroyed_twice, 0), SCENARIO(used_in_child, 0), SCENARIO(small_cq, 0),
	SCENARIO(first_post_fails, 0), SCENARIO(third_region_fails, 0), SCENARIO(over_memlock, 0),
	SCENARIO(inline_search, 0),
};
/* clang-format on */

/* "NAME+extended" and "NAME+shared" choose the other forms of the queues. */
static void run(const char *word)
{
	size_t length = strcspn(word, "+");

	for (const struct scenario *each = scenarios; each < scenarios + sizeof(scenarios) / sizeof(*each); each++) {
		if (strlen(each->name) != length || strncmp(each->name, word, length) != 0)
			continue;
		struct pair *pair = open_pair(each->form | (strstr(word, "+extended") ? EXTENDED : 0) |
					      (strstr(word, "+shared") ? SHARED : 0));

		each->run(pair);
		close_pair(pair);
		return;
	}
	CHECK(!"there is such a scenario");
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(argc > 2 && devices);
	for (struct ibv_device **device = devices; *device; device++)
		if (strcmp(ibv_get_device_name(*device), argv[1]) == 0)
			context = ibv_open_device(*device);
	CHECK(context && ibv_query_device(context, &limits) == 0);
	for (int i = 2; i < argc; i++)
		run(argv[i]);
	ibv_free_device_list(devices);
	return ibv_close_device(context);
}
