/* Two adapters and the link between them, in virtual time. The seed decides everything that happens. */
#pragma once

#include "engine/engine.h"
#include "queue/recv.h"

/* Fails with the seed that replays it. */
#define sim_check(holds) ((holds) ? (void)0 : sim_fail(__FILE__, __LINE__, #holds))

/* What fills memory that no request should touch. */
#define SIM_CANARY 0xcd

struct sim_link {
	bool wire;     /* RoCEv2 packets that can vanish; otherwise shared memory's, which cannot */
	bool by_ref;   /* large payloads stay with the sender, on shared memory */
	bool fastpath; /* the hosts use the fast path, on shared memory */
	uint8_t drop, repeat, reorder, full, unfetched, direct; /* how often, in percent */
	uint32_t capacity;                                      /* packets on their way in one direction */
	uint32_t max_window, read_psns;
	sv_time delay;                     /* each way */
	uint32_t ns_per_byte, queue_bytes; /* of a bottleneck that drops what its queue cannot hold; 0 for none */
	int drop_next;                     /* an opcode whose next packet is lost, or -1 */
};

struct sim_packet;

struct sim_node {
	struct sim *sim;
	struct sv_adapter adapter;
	struct sv_shard shard;
	struct sv_device device;
	struct sv_counters counters;
	struct sv_why why;
	struct sv_context context;
	struct ibv_context *verbs;
	struct ibv_pd *pd;
	struct sv_xrcd xrcd;
	struct sv_path from_peer;
	struct sim_packet *arriving; /* in order of arrival */
	uint32_t arriving_count;
	sv_time link_free_at;                      /* when the bottleneck before this node has sent all that it holds */
	struct sv_copied copied[SV_QPS_PER_SHARD]; /* the other node's counts for this one's QPs */
	uint32_t explanations, completion_events, async_events[32];
};

struct sim {
	uint64_t seed;
	struct sv_random random;
	sv_time now;
	struct sim_link link;
	struct sim_node nodes[2];
	struct sim_buffer *buffers;
	/* If set, may put another packet in the place of one that arrives. */
	const struct sv_pkt *(*intercept)(struct sv_qp *qp, const struct sv_pkt *pkt);
	uint64_t fastpath_packets, direct_copies;
};

/* Prints each packet and explanation. */
extern bool sim_verbose;

_Noreturn void sim_fail(const char *file, int line, const char *condition);

/* The link starts without faults. */
struct sim *sim_create(uint64_t seed, bool wire);
/* Destroys every object too. */
void sim_destroy(struct sim *sim);

/* Does one thing that is due, or else moves time on to the next. False when nothing will ever happen. */
bool sim_step(struct sim *sim);
void sim_run_until_idle(struct sim *sim);

static inline uint32_t sim_below(struct sim *sim, uint32_t bound)
{
	return sv_random_below(&sim->random, bound);
}

static inline bool sim_chance(struct sim *sim, unsigned percent)
{
	return percent && sim_below(sim, 100) < percent;
}

static inline struct sim_node *sim_node_of(struct sv_adapter *adapter)
{
	return sv_container_of(adapter, struct sim_node, adapter);
}

static inline struct sim_node *sim_peer_of(struct sim_node *node)
{
	return &node->sim->nodes[node == node->sim->nodes];
}

/* link.c */
void sim_link_choose_faults(struct sim *sim);
int sim_link_send(struct sv_qp *qp, const struct sv_route *route, const struct sv_pkt *pkt);
void sim_link_dropped(struct sv_qp *qp, const struct sv_pkt *pkt);
sv_time sim_link_next_arrival(const struct sim_node *node);
void sim_link_deliver(struct sim_node *node);
void sim_link_clear(struct sim_node *node);

/* direct.c */
enum sv_direct sim_direct_offer(struct sv_qp *qp, struct sv_wqe *wqe, bool idle);
uint32_t sim_direct_copied(const struct sv_qp *qp);

/* objects.c */

/* A region with unregistered bytes on both sides. Its SGEs have gaps between them. */
struct sim_buffer {
	struct sim_buffer *next;
	uint8_t *memory;
	size_t size;
	struct ibv_mr *mr;
	uint32_t length;
	int sge_count;
	struct ibv_sge sge[3];
};

/* It starts as SIM_CANARY throughout. */
struct sim_buffer *sim_buffer(struct sim_node *node, uint32_t length, int sge_count);
void sim_buffer_fill(struct sim_buffer *buffer, const uint8_t *bytes);
/* Whether the SGEs begin with these bytes. */
bool sim_buffer_begins(const struct sim_buffer *buffer, const void *bytes, uint32_t length);
/* Whether all but the SGEs' first `length` bytes is still SIM_CANARY. */
bool sim_buffer_clean_after(const struct sim_buffer *buffer, uint32_t length);
/* Random bytes, which last as long as the world. */
uint8_t *sim_bytes(struct sim *sim, uint32_t length);
/* Mostly short, often at a packet's edge, and sometimes up to `most`. */
uint32_t sim_length(struct sim *sim, enum ibv_mtu mtu, uint32_t most);

struct sv_cq *sim_cq(struct sim_node *node);
struct sv_srq *sim_srq(struct sim_node *node, enum ibv_srq_type type, struct sv_cq *cq, uint32_t depth);
/* With a send CQ and a receive CQ of its own, where its type has them. */
struct sv_qp *sim_qp(struct sim_node *node, enum ibv_qp_type type, struct sv_srq *srq, uint32_t depth);
/* Attributes that retry for as long as verbs allow. */
struct ibv_qp_attr sim_attr(enum ibv_mtu mtu);
/* Takes both QPs from RESET to RTS, with first PSNs that often wrap soon. */
void sim_connect(struct sv_qp *a, struct sv_qp *b, struct ibv_qp_attr attr);

/* To the SRQ, or to the QP if that is NULL. Returns an errno. */
int sim_post_recv(struct sv_qp *qp, struct sv_srq *srq, uint64_t wr_id, struct sim_buffer *buffer);
/* `tag` may be NULL. */
bool sim_poll(struct sv_cq *cq, struct ibv_wc *wc, uint64_t *tag);

/* fastpath.c */

/* Returns an errno. */
int sim_post_send(struct sv_qp *qp, struct ibv_send_wr wr);
/* False leaves the packet for sv_engine_input(). */
bool sim_fastpath_input(struct sv_qp *qp, const struct sv_pkt *pkt);
