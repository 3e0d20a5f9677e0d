/* Extended polling: take completions in batches, and pay only for the fields that were asked for. */
#include "loopback.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
	WRITES = 8,
};

static char memory[2][4096];

static struct ibv_qp_ex *make_qp(struct ibv_pd *pd, struct ibv_cq_ex *cq)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = ibv_cq_ex_to_cq(cq),
		.recv_cq = ibv_cq_ex_to_cq(cq),
		.cap = { .max_send_wr = WRITES, .max_send_sge = 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &attr);

	require(qp, "ibv_create_qp_ex");
	connect_qp(qp, qp->qp_num);
	return ibv_qp_to_qp_ex(qp);
}

static void post_writes(struct ibv_qp_ex *qp, const struct ibv_mr *mr)
{
	ibv_wr_start(qp);
	for (int i = 0; i < WRITES; i++) {
		qp->wr_id = i;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, mr->rkey, (uintptr_t)memory[1]);
		ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)memory[0], sizeof(memory[0]));
	}
	require(!ibv_wr_complete(qp), "ibv_wr_complete");
}

/* Returns how many completions there were. */
static int poll_batch(struct ibv_cq_ex *cq)
{
	int count = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	if (error == ENOENT)
		return 0; /* no batch was opened, so there is none to end */
	for (; !error; error = ibv_next_poll(cq), count++) {
		require(cq->status == IBV_WC_SUCCESS, ibv_wc_status_str(cq->status));
		printf("wr_id %" PRIu64 " completed at tick %" PRIu64 "\n", cq->wr_id, ibv_wc_read_completion_ts(cq));
	}
	require(error == ENOENT, "polling");
	ibv_end_poll(cq); /* a batch that ran dry is still open */
	return count;
}

int main(void)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_cq_init_attr_ex attr = {
		.cqe = WRITES,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED, /* one thread polls, so the CQ needs no lock */
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(pd->context, &attr);

	require(mr && cq, "making the region and the CQ");
	post_writes(make_qp(pd, cq), mr);
	for (int completed = 0; completed < WRITES;)
		completed += poll_batch(cq);
	return 0;
}
