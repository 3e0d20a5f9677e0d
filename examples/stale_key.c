/*
 * A bug on purpose: a registration is kept after its buffer was unmapped, as in a stale cache. A software device sends
 * what is at the address now, so this passes. An adapter sends the old page. `softverbs run --strict` reports it.
 */
#include "loopback.h"

#include <stdio.h>
#include <sys/mman.h>

enum {
	SIZE = 4096,
};

static char *new_buffer(void *where, const char *text)
{
	char *buffer = mmap(where, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(buffer != MAP_FAILED && (!where || buffer == where), "mmap");
	snprintf(buffer, SIZE, "%s", text);
	return buffer;
}

int main(void)
{
	static char received[SIZE];
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 0, 1, 0, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);
	struct ibv_mr *target = ibv_reg_mr(pd, received, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	char *buffer = new_buffer(NULL, "old");
	struct ibv_mr *cached = ibv_reg_mr(pd, buffer, SIZE, 0);

	require(qp && target && cached, "making the QP and the regions");
	connect_qp(qp, qp->qp_num);

	munmap(buffer, SIZE);
	buffer = new_buffer(buffer, "new");

	struct ibv_sge sge = { (uintptr_t)buffer, SIZE, cached->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = 1,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma = { (uintptr_t)received, target->rkey } };

	require(!ibv_post_send(qp, &wr, &bad), "ibv_post_send");
	wait_for(cq);
	printf("received '%s'\n", received);
	return ibv_close_device(pd->context);
}
