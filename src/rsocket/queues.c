/* Making and unmaking the QP, CQ and registered memory of an rsocket. */
#include "rsocket/queues.h"

#include "rsocket/service.h"

#include <errno.h>
#include <sys/mman.h>

int sv_rs_queues_fit(struct sv_rs_options *options, struct ibv_context *device, int spare)
{
	struct ibv_device_attr attr;
	int error = ibv_query_device(device, &attr);

	if (error)
		return -error;
	int most = (attr.max_qp_wr < attr.max_cqe / 2 ? attr.max_qp_wr : attr.max_cqe / 2) - spare;

	if (most < 2)
		return -ENOBUFS;
	if (options->send_depth > most)
		options->send_depth = most;
	if (options->receive_depth > most)
		options->receive_depth = most;
	return 0;
}

/* Pages of its own cost nothing until they are used, and show a peer none of the application's bytes. */
static int open_memory(struct sv_rs_memory *memory, struct ibv_pd *pd, size_t length, unsigned access)
{
	void *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED)
		return -errno;
	*memory = (struct sv_rs_memory){ bytes, length, ibv_reg_mr(pd, bytes, length, access) };
	return memory->mr ? 0 : -errno;
}

static void close_memory(struct sv_rs_memory *memory)
{
	if (memory->mr)
		ibv_dereg_mr(memory->mr);
	if (memory->bytes)
		munmap(memory->bytes, memory->length);
}

static int open_qp(struct sv_rs_queues *queues, struct rdma_cm_id *id, const struct sv_rs_queue_sizes *sizes)
{
	struct sv_rs_options *options = &queues->socket->options;
	struct ibv_qp_init_attr attr = {
		.send_cq = queues->cq,
		.recv_cq = queues->cq,
		.cap = { .max_send_wr = sizes->sends,
			 .max_recv_wr = sizes->receives,
			 .max_send_sge = 2,
			 .max_recv_sge = 1,
			 .max_inline_data = (uint32_t)options->inline_bytes },
		.qp_type = queues->socket->type == SOCK_STREAM ? IBV_QPT_RC : IBV_QPT_UD,
		.sq_sig_all = 1,
	};

	int failed = rdma_create_qp(id, NULL, &attr);

	/* Some adapters have no inline data. */
	if (failed && errno == EINVAL && options->inline_bytes) {
		attr.cap.max_inline_data = 0;
		failed = rdma_create_qp(id, NULL, &attr);
	}
	if (failed)
		return -errno;
	queues->qp = id->qp;
	queues->inline_bytes = attr.cap.max_inline_data;
	return 0;
}

int sv_rs_queues_open(struct sv_rs_queues *queues, struct sv_rs_socket *socket, struct rdma_cm_id *id,
		      const struct sv_rs_queue_sizes *sizes)
{
	struct ibv_comp_channel *channel = sv_rs_service_channel(id->verbs);
	unsigned in_access = IBV_ACCESS_LOCAL_WRITE | (socket->type == SOCK_STREAM ? IBV_ACCESS_REMOTE_WRITE : 0);

	*queues = (struct sv_rs_queues){ .socket = socket };
	if (!channel)
		return -ENODEV;
	queues->cq = ibv_create_cq(id->verbs, (int)(sizes->sends + sizes->receives), queues, channel, 0);
	if (!queues->cq)
		return -errno;
	int result = open_qp(queues, id, sizes);

	if (result == 0)
		result = open_memory(&queues->out, queues->qp->pd, sizes->out_bytes, 0);
	if (result == 0)
		result = open_memory(&queues->in, queues->qp->pd, sizes->in_bytes, in_access);
	return result;
}

void sv_rs_queues_close(struct sv_rs_queues *queues, struct rdma_cm_id *id)
{
	if (queues->qp)
		rdma_destroy_qp(id);
	if (queues->cq)
		ibv_destroy_cq(queues->cq);
	close_memory(&queues->out);
	close_memory(&queues->in);
	*queues = (struct sv_rs_queues){ 0 };
}

void sv_rs_queues_arm(struct sv_rs_queues *queues)
{
	if (queues->cq && !queues->armed)
		queues->armed = ibv_req_notify_cq(queues->cq, 0) == 0;
}

int sv_rs_queues_send(struct sv_rs_queues *queues, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *refused;
	uint32_t length = 0;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (length > 0 && length <= queues->inline_bytes)
		wr->send_flags |= IBV_SEND_INLINE;
	return -ibv_post_send(queues->qp, wr, &refused);
}
