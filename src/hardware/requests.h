/*
 * The requests that are posted and not yet polled, so that a failed completion can be explained. A request is entered
 * before the provider sees it, since another thread may poll it at once. No lock here is held across a call of the
 * provider. Their order is the front's lock, which only --strict and failures need, a bucket of QP numbers, a queue.
 */
#pragma once

#include "diag/posted_buffer.h"
#include "hardware/objects.h"

#define SV_RECEIVE_OPCODE (-1)

struct sv_request {
	TAILQ_ENTRY(sv_request) link;
	uint64_t serial;
	uint64_t wr_id, length;
	uint64_t remote_addr;
	uint32_t rkey, remote_qpn;
	int opcode; /* enum ibv_wr_opcode, or SV_RECEIVE_OPCODE */
	unsigned flags;
	bool has_ah;
	uint32_t num_sge, kept_sges;      /* none are kept of more than the queue takes */
	struct sv_posted_buffer *buffers; /* under --strict, one for each SGE that is kept */
	struct ibv_sge sge[];
};

TAILQ_HEAD(sv_requests, sv_request);

struct sv_front_queue {
	pthread_mutex_t lock;
	const struct sv_front_object *owner;
	struct sv_requests posted, spare;
	uint64_t serials;
	uint32_t count, depth, max_sge;
	uint32_t pd;
	unsigned always_flags;
	bool incomplete; /* some of its completions or requests are not seen */
};

struct sv_front_srq {
	struct sv_front_object object;
	struct sv_front_queue receives;
	bool basic; /* the others' completions do not lead here */
};

struct sv_front_qp {
	struct sv_front_object object;
	LIST_ENTRY(sv_front_qp) by_number;
	uint32_t number;
	enum ibv_qp_type type;
	bool iwarp, being_destroyed;
	struct ibv_qp_attr attr; /* as the program last set them */
	const struct ibv_cq *send_cq, *recv_cq;
	struct sv_front_srq *srq;
	struct sv_front_queue sends, receives;
	struct sv_front_builder *builder; /* behind ibv_wr_*, once the program has asked for that */
	atomic_bool has_builder;
	char *first_error;
	bool flush_explained;
};

struct sv_front_cq {
	struct sv_front_object object;
	int (*start_poll)(struct ibv_cq_ex *, struct ibv_poll_cq_attr *); /* the provider's */
	int (*next_poll)(struct ibv_cq_ex *);
	bool lacks_qp_num, ignores_overrun, size_warned;
};

static inline struct sv_front_qp *sv_front_qp_of(struct ibv_qp *qp)
{
	return sv_front_find(SV_SUBJECT(qp));
}

void sv_requests_open(struct sv_front_queue *queue, const struct sv_front_object *owner, const struct ibv_pd *pd,
		      uint32_t depth, uint32_t max_sge);
/* From now on the QP's completions find it. */
void sv_requests_enter_qp(struct sv_front_qp *qp);
/* For a QP or SRQ that is destroyed. */
void sv_requests_close(struct sv_front_object *object);
void sv_requests_clear(struct sv_front_queue *queue);
void sv_requests_enter_child(void);

/* Round the next three, with the front's lock too under --strict. */
void sv_requests_lock(struct sv_front_queue *queue);
void sv_requests_unlock(struct sv_front_queue *queue);
/* A blank request, or NULL without memory. */
struct sv_request *sv_request_new(struct sv_front_queue *queue, uint64_t wr_id, int opcode, unsigned flags);
void sv_request_enter(struct sv_front_queue *queue, struct sv_request *request, const char *verb);
void sv_requests_recycle(struct sv_front_queue *queue, struct sv_requests *requests);

void sv_request_set_sges(const struct sv_front_queue *queue, struct sv_request *request, const struct ibv_sge *sges,
			 size_t count);

/* Moves the requests from serial `first` up to `end`, which the provider refused, to `refused`. */
void sv_requests_withdraw(struct sv_front_queue *queue, uint64_t first, uint64_t end, struct sv_requests *refused);

/* The program has polled this. Of a failure only wr_id, status, vendor_err and qp_num are read. */
void sv_requests_complete(const struct ibv_cq *cq, const struct ibv_wc *wc);

/* Whether the device writes into the request's SGEs. */
static inline bool sv_request_writes_locally(const struct sv_request *request)
{
	return request->opcode == SV_RECEIVE_OPCODE || request->opcode == IBV_WR_RDMA_READ ||
	       request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool sv_request_uses_keys(const struct sv_request *request)
{
	return !(request->flags & IBV_SEND_INLINE) || sv_request_writes_locally(request);
}

/* "IBV_WR_SEND", or "receive" */
const char *sv_request_name(const struct sv_request *request);
