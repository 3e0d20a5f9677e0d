/* The verbs objects under an rsocket: a QP on a CM id, one CQ for both directions, and memory for each. */
#pragma once

#include "rsocket/socket.h"

/* Set in the wr_id of every receive, since a failed completion has no opcode. */
#define SV_RS_RECEIVE_ID (UINT64_C(1) << 63)

enum {
	SV_RS_POLL_BATCH = 16
};

struct sv_rs_memory {
	uint8_t *bytes;
	size_t length;
	struct ibv_mr *mr;
};

struct sv_rs_queues {
	struct sv_rs_socket *socket;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	bool armed;
	uint32_t inline_bytes;
	struct sv_rs_memory out;
	struct sv_rs_memory in;
};

struct sv_rs_queue_sizes {
	uint32_t sends;
	uint32_t receives;
	size_t out_bytes;
	size_t in_bytes;
};

/* Lowers the socket's depths until the device can give each of them and `spare` more. */
int sv_rs_queues_fit(struct sv_rs_options *options, struct ibv_context *device, int spare);

/* A stream gets an RC QP whose peer may write `in`. After a failure, too, the caller must close the queues. */
int sv_rs_queues_open(struct sv_rs_queues *queues, struct sv_rs_socket *socket, struct rdma_cm_id *id,
		      const struct sv_rs_queue_sizes *sizes);

/* Once the CQ has been armed, only the service thread may call this with the socket's lock held. */
void sv_rs_queues_close(struct sv_rs_queues *queues, struct rdma_cm_id *id);

void sv_rs_queues_arm(struct sv_rs_queues *queues);

/* Posts `wr`, signaled, and inline if its SGEs hold few enough bytes. Returns 0 or a negative errno. */
int sv_rs_queues_send(struct sv_rs_queues *queues, struct ibv_send_wr *wr);

static inline struct ibv_sge sv_rs_memory_sge(const struct sv_rs_memory *memory, size_t offset, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)memory->bytes + offset, (uint32_t)length, memory->mr->lkey };
}
