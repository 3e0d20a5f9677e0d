/* Queue pairs: their queues, their attributes, and the state that the engine keeps in them. */
#pragma once

#include "core/address.h"
#include "core/keys.h"
#include "queue/tags.h"

/* Opcodes that older headers do not name. */
#define SV_WR_FLUSH 14
#define SV_WR_ATOMIC_WRITE 15
#define SV_WC_FLUSH 8
#define SV_WC_ATOMIC_WRITE 9
/* Sends nothing, and ends in its turn. Only a vendor's library can post it. */
#define SV_WR_NOP 13

enum sv_wqe_flag {
	/* The low bits are IBV_SEND_FENCE, _SIGNALED, _SOLICITED and _INLINE. */
	SV_WQE_DEVICE = 1 << 4,    /* the device's own, for a rendezvous */
	SV_WQE_LOCAL = 1 << 5,     /* sends nothing */
	SV_WQE_RD_ATOMIC = 1 << 6, /* complete only with its own response: READ, atomics and FLUSH */
	SV_WQE_ONE_SIDED = 1 << 7, /* needs no receive, so the host may do it directly */
};

struct sv_wqe {
	uint64_t wr_id;
	uint64_t remote_addr;
	uint32_t length;
	uint32_t rkey;
	uint32_t imm; /* or the rkey to invalidate, or a FLUSH's FETH */
	uint32_t srq;
	uint32_t first_psn, psns; /* set when the engine starts on it */
	uint32_t ordinal;         /* how many of the program's requests its completion frees */
	uint8_t opcode;           /* enum ibv_wr_opcode */
	uint8_t flags;
	uint8_t sge_count;
	uint8_t injected; /* an enum ibv_wc_status to fail with, on a request marked SV_WQE_LOCAL */
	union {
		struct {
			uint64_t compare_add, swap;
		} atomic;
		struct {
			uint32_t pd;       /* of the address handle */
			uint32_t qp, qkey; /* the route ends the entry: see sv_wqe_route() */
		} ud;
		bool fills_checksums;         /* of a frame */
		struct sv_tag *tag;           /* of a rendezvous READ */
		const struct sv_why *failure; /* of a NOP that is to fail */
	};
	struct ibv_sge sge[]; /* or inline bytes, or a struct sv_bind */
};

/* The counts only grow: done <= started <= posted, and done <= next <= started. */
struct sv_sq {
	struct sv_buffer buffer;
	uint32_t mask, stride;
	uint32_t posted;
	uint32_t started; /* these have their PSNs */
	uint32_t next;    /* being sent */
	uint32_t done;
	uint32_t program_posted;
	_Atomic uint32_t program_freed; /* stored by whoever polls the CQ */
	uint32_t device_slots;          /* free for the device's own requests */
};

/* How a connected QP's packets travel. The host chooses. */
struct sv_link_caps {
	uint32_t max_payload;  /* a multiple of the path MTU */
	uint32_t max_window;   /* PSNs in flight. On a lossy route it bounds the whole path too. */
	uint32_t read_psns;    /* a READ is asked for in parts of this many PSNs: a power of two */
	uint32_t by_ref_bytes; /* payloads from this size on stay in place for the receiver to fetch; 0: never */
	bool lossy;            /* packets can vanish unannounced, so the timer always runs */
	bool fastpath;         /* the route is local and lossless, and the host uses engine/fastpath.h */
	bool direct;           /* offer one-sided requests to the host */
};

/* One packet that is repeated after a timeout, or sent while the path is stalled. Nothing follows until its answer. */
enum sv_probe {
	SV_PROBE_NONE,
	SV_PROBE_DUE,
	SV_PROBE_SENT,
};

struct sv_requester {
	uint32_t psn;     /* the next to send */
	uint32_t unacked; /* the oldest not acknowledged */
	uint32_t highest; /* one past the last ever sent */
	uint32_t window;
	uint32_t asked_at;           /* the last PSN sent that asks for an ACK */
	uint8_t rd_atomic_in_flight; /* READs and atomics in flight */
	uint16_t peer;               /* the endpoint that the requests in flight went to */
	uint8_t retries, rnr_retries, backoff;
	bool rnr_wait;
	bool suspect;   /* on a lossless route: something in flight is known to be lost */
	bool went_back; /* and nothing has been acknowledged since */
	bool must_copy; /* the receiver could not fetch */
	bool draining, timing, hang_reported;
	struct sv_cc_flow flow; /* on a lossy route, from the first request on */
	uint8_t probe;          /* enum sv_probe */
	bool overtaken;         /* the path had delivered later packets when this QP timed out */
	uint32_t resume_psn;    /* where it was then */
	uint32_t timed_psn;
	sv_time timed_at;
	sv_time sent_at;    /* of the last progress or retransmission */
	sv_time counted_at; /* of the last progress or counted retry */
	sv_time rnr_since;
	struct sv_timer timer;
};

/* A response that the responder owes. */
struct sv_response {
	uint64_t va; /* or an atomic's original value */
	uint32_t psn, msn;
	uint32_t rkey, pd, length;
	bool atomic, begun, replay;
};

enum sv_recv_use {
	SV_RECV_NONE,
	SV_RECV_PLAIN,
	SV_RECV_NO_TAG,
	SV_RECV_UNEXPECTED,
	SV_RECV_EAGER,
	SV_RECV_RENDEZVOUS,
	SV_RECV_INCOMPLETE, /* a rendezvous that software must finish */
};

/* The buffer that the message in progress goes into. */
struct sv_recv {
	uint8_t use; /* enum sv_recv_use */
	bool match_reported;
	uint32_t pd;
	uint32_t skip; /* bytes at the front of the message that are not stored */
	uint32_t length, sge_count;
	uint64_t wr_id;
	struct sv_cq *cq;
	struct sv_srq *srq;
	struct sv_tag *tag;
	struct ibv_wc_tm_info tag_info;
	struct ibv_sge sge[SV_MAX_SGE];
};

struct sv_responder {
	uint32_t psn;    /* expected, once the peer's direct copies are counted: see sv_qp_count_copies() */
	uint32_t copied; /* how many of their PSNs it includes */
	uint32_t msn;
	uint32_t message;  /* SV_IS_SEND or SV_IS_WRITE while one is in progress */
	uint32_t received; /* bytes of it */
	uint64_t va;       /* of the WRITE in progress */
	uint32_t rkey, write_length;
	uint8_t syndrome; /* of the ACK or NAK that is due */
	bool ack_due;
	bool established;
	bool neglected; /* a message waited in vain for a receive, so the next ones do not wait */
	uint8_t life;   /* the requester's */
	bool refusing;  /* `refused_psn` was NAKed, so the packets behind it are dropped in silence */
	uint8_t first_response, response_count;
	uint8_t next_result, result_count;
	uint32_t refused_psn, last_dropped_psn;
	uint32_t nak_psn;
	struct sv_recv recv;
	struct sv_response responses[2 * SV_MAX_RD_ATOMIC];
	struct {
		uint32_t psn;
		uint64_t value;
	} results[SV_MAX_RD_ATOMIC]; /* of the last atomics, for repeats */
};

/* How the host has been carrying one-sided requests. */
struct sv_direct_state {
	uint32_t copied;      /* bytes of the request in hand */
	uint32_t copied_into; /* the life of the peer's QP that has them */
	uint32_t in_sequence; /* the version of the peer's record under which its PSN was found to be ours; or 0 */
	uint32_t streak;      /* requests posted back to back */
	uint32_t peer_copies; /* a number that changes with each direct copy by the peer */
	sv_time last_at, last_took; /* of the last small copy */
};

/* See engine/fastpath.h. Whatever else may change the QP's state, or its requester's or responder's, calls
 * sv_qp_leave_fastpath(). */
struct sv_fastpath {
	uint8_t sends, receives; /* the QP's type once it has been found fit for that; otherwise 0 */
	uint32_t max_length;
	const struct sv_key_record *send_key, *receive_key, *remote_key; /* hints for sv_key_translate() */
};

struct sv_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		struct { /* the end of `ex` in the newest headers, so that one build serves programs made with any */
			char older[offsetof(struct ibv_qp_ex, wr_abort) + sizeof(void *)];
			void (*wr_atomic_write)(struct ibv_qp_ex *, uint32_t rkey, uint64_t address, const void *value);
			void (*wr_flush)(struct ibv_qp_ex *, uint32_t rkey, uint64_t address, size_t length,
					 uint8_t type, uint8_t level);
		} newer;
	};
	struct sv_adapter *adapter;
	struct sv_shard *shard;
	struct sv_counters *counters; /* its shard's, for its device */
	struct sv_device *device;
	struct sv_qp_record *record;
	struct sv_cq *send_cq, *recv_cq;
	struct sv_srq *srq;
	uint32_t pd;
	uint32_t opcodes; /* a bit for each enum ibv_wr_opcode that may be posted */
	uint8_t state;    /* enum ibv_qp_state; ibv.state is only what the program last set or asked */
	uint8_t mtu_shift;
	uint8_t always_flags; /* IBV_SEND_SIGNALED if sq_sig_all */
	uint8_t life;         /* the low bits of its record's */
	bool blocks_own_multicast;
	bool lost_completion; /* to a overrun CQ: the QP stops at its next turn */
	struct sv_link_caps link_caps;
	struct sv_fastpath fastpath;
	struct sv_sq sq;
	struct sv_rq rq;
	struct sv_requester req;
	struct sv_route route;
	struct ibv_qp_attr attr;
	struct sv_responder resp;

	struct sv_turns *turns; /* where it waits for one, or NULL */
	TAILQ_ENTRY(sv_qp) turn_link;
	STAILQ_HEAD(, sv_tag) rendezvous; /* matched, and waiting for a slot in the send queue */
	struct sv_direct_state direct;
	uint64_t xrc_domain;      /* of a target */
	struct sv_xrcd *xrcd;     /* of a handle to a target */
	struct sv_target *target; /* the host's, for a target's handles and its responder */
	LIST_ENTRY(sv_qp) target_link;
	struct sv_builder *builder; /* behind ibv_wr_*, or NULL */
	struct sv_raw_qp *raw;      /* the host's, for IBV_QPT_RAW_PACKET */
	struct sv_object object;
};

static inline struct sv_qp *sv_qp_of(void *qp)
{
	return qp;
}

static inline struct sv_wqe *sv_sq_at(const struct sv_sq *sq, uint32_t count)
{
	return (struct sv_wqe *)((char *)sq->buffer.memory + (size_t)(count & sq->mask) * sq->stride);
}

/* A datagram's own copy of its route, since the address handle may go first. */
static inline struct sv_route *sv_wqe_route(const struct sv_qp *qp, struct sv_wqe *wqe)
{
	return (struct sv_route *)((char *)wqe + qp->sq.stride - SV_CACHE_LINE);
}

/* The PD that a request's SGEs are checked against. */
static inline uint32_t sv_wqe_pd(const struct sv_qp *qp, const struct sv_wqe *wqe)
{
	return sv_unlikely(wqe->flags & SV_WQE_DEVICE) ? qp->srq->ibv.pd->handle : qp->pd;
}

static inline bool sv_qp_is_reliable(const struct sv_qp *qp)
{
	return qp->ibv.qp_type == IBV_QPT_RC || qp->ibv.qp_type >= IBV_QPT_XRC_SEND;
}

static inline bool sv_qp_receives(const struct sv_qp *qp)
{
	return qp->state >= IBV_QPS_RTR && qp->state <= IBV_QPS_SQE;
}

static inline void sv_qp_leave_fastpath(struct sv_qp *qp)
{
	qp->fastpath.sends = qp->fastpath.receives = 0;
}

static inline uint32_t sv_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* `bytes` is a power of two from 256 to 4096. */
static inline enum ibv_mtu sv_mtu_of(uint32_t bytes)
{
	return (enum ibv_mtu)(__builtin_ctz(bytes) - 7);
}

/* One of this shard's QPs, or NULL. XRC targets are the host's to find. */
static inline struct sv_qp *sv_shard_find_qp(const struct sv_shard *shard, uint32_t number)
{
	struct sv_qp *qp = sv_table_get(&shard->qps, sv_shard_position(shard, number));

	return qp && qp->ibv.qp_num == number ? qp : NULL;
}

/* The same in any shard. */
static inline struct sv_qp *sv_qp_find(const struct sv_adapter *adapter, uint32_t number)
{
	const struct sv_shard *shard = sv_shard_numbering(adapter, number);

	return shard ? sv_shard_find_qp(shard, number) : NULL;
}

/* qp.c. Creating writes the real capabilities back into `attr`. It makes every type but XRC_RECV. */
int sv_qp_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct sv_qp **made);
void sv_qp_destroy(struct sv_qp *qp);
/* Sets up a zeroed QP that has no queues yet. */
void sv_qp_init(struct sv_qp *qp, struct sv_shard *shard, struct sv_device *device, enum ibv_qp_type type,
		struct sv_qp_record *record);
/* All that sv_qp_create() asks of its arguments. */
int sv_qp_check_attr(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr);
/* Checks the parts of `attr` that do not depend on the type. */
int sv_qp_check_extensions(struct sv_adapter *adapter, const struct ibv_qp_init_attr_ex *attr);

sv_noinline void sv_qp_event(struct sv_qp *qp, enum ibv_event_type type);

struct sv_qp_name {
	char text[48];
};
/* "QP 65539 (dest_qp_num 131074)" */
sv_noinline struct sv_qp_name sv_qp_name(const struct sv_qp *qp);
struct sv_qp_name sv_qp_name_of(uint32_t number, uint32_t dest_qp_num);

/* holders.c. If the object is a queue that holds `held`, adds its name to `why`. */
bool sv_queue_name_holder(struct sv_why *why, enum sv_kind kind, struct sv_object *object, const void *held);

/* turns.c. The first gives the QP another turn at sending, soon; the second, once its link may have room. */
void sv_qp_schedule(struct sv_qp *qp);
void sv_qp_block(struct sv_qp *qp);
void sv_qp_unschedule(struct sv_qp *qp);

/* qp_rules.c. Refuses a modification that the QP's type and state do not allow. */
int sv_qp_check_modify(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask);

/* qp_state.c */
int sv_qp_modify(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask);
/* The part of an attr_mask that counts for this type. */
int sv_qp_mask_for(enum ibv_qp_type type, int mask);
/* Copies the attributes in the mask, but for the state. */
void sv_qp_take_attributes(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask);
/* Takes on attributes that were checked already, and enters their state. */
void sv_qp_apply(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask);
/* Moves the expected PSN past the direct copies that the peer has made since the last call. Returns whether it did. */
sv_noinline bool sv_qp_count_copies(struct sv_qp *qp);
void sv_qp_query(struct sv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);
/* Brings the published record up to date, and waits out peers that copy under the old one. */
sv_noinline void sv_qp_publish(struct sv_qp *qp);
/* Completes with IBV_WC_WR_FLUSH_ERR whatever the state no longer allows. */
sv_noinline void sv_qp_flush(struct sv_qp *qp);
/* These report the failure in `why` and stop the QP: on its oldest request, its receive, or with an event. */
sv_cold void sv_qp_fail_send(struct sv_qp *qp, enum ibv_wc_status status);
sv_cold void sv_qp_fail_recv(struct sv_qp *qp, enum ibv_wc_status status);
sv_cold void sv_qp_fail(struct sv_qp *qp, enum ibv_event_type event);

/* wqe.c. Posts a chain up to its first bad request; with `whole`, a bad request undoes all. */
int sv_sq_post(struct sv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool whole);
/* Checks and queues one request. Unlike sv_sq_post(), it does not flush a QP that has failed. */
int sv_sq_append(struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_wqe **made);
/* The opcodes that a type of QP takes on this adapter. */
uint32_t sv_sq_opcodes(const struct sv_adapter *adapter, enum ibv_qp_type type);
/* Ends the oldest request. */
void sv_sq_complete(struct sv_qp *qp, enum ibv_wc_status status);
int sv_qp_post_recv(struct sv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* rendezvous.c */
sv_noinline void sv_rendezvous_start(struct sv_qp *qp, struct sv_tag *tag);
/* One of the device's own requests has ended, and left the send queue. */
sv_noinline void sv_rendezvous_step(struct sv_qp *qp, const struct sv_wqe *wqe, enum ibv_wc_status status);

/* Shows a requester that would copy directly which PSN is expected. Call it after each change. */
static sv_always_inline void sv_qp_publish_psn(const struct sv_qp *qp)
{
	const struct sv_responder *resp = &qp->resp;

	atomic_store_explicit(&qp->record->psn,
			      ((resp->psn - resp->copied) & (SV_IN_MESSAGE - 1)) | (resp->message ? SV_IN_MESSAGE : 0),
			      memory_order_relaxed);
}

/* sv_cq_next() for one of this QP's completions. */
static sv_always_inline struct sv_cqe *sv_qp_next_cqe(struct sv_qp *qp, struct sv_cq *cq)
{
	struct sv_cqe *cqe = sv_cq_next(cq);

	if (sv_unlikely(!cqe) && cq->overrun && sv_qp_receives(qp)) {
		qp->lost_completion = true;
		sv_qp_schedule(qp);
	}
	return cqe;
}
