/*
 * A seeded script of verbs calls between two processes. Both draw the same random numbers, so each knows what the other
 * does. Each writes what it observes to a transcript, which must not depend on the path that the traffic took, nor on
 * timing. paths.sh compares them.
 *
 * The script is a series of episodes. Each begins and ends with the connection working, and with nothing in flight.
 */
#pragma once

#include "api/harness/harness.h"

enum {
	ARENA = 5 << 20,
	ANNEX = 64 << 10,
	WORDS = 128, /* bytes at the start of ARENA_REMOTE that only atomics change */
	MAX_BURST = 48,
	MAX_PIECES = 4,
	DEPTH = 64,
};

enum kind {
	KIND_RC,
	KIND_RC_BUILDER,
	KIND_SRQ,
	KIND_XRC,
	KIND_TAGGED,
	KIND_UC,
	KINDS
};

/* Each has one use, so that both directions can run at once without a race. */
enum arena {
	ARENA_SOURCE,  /* is sent, and never changes */
	ARENA_RESULTS, /* of this side's READs and atomics */
	ARENA_INBOX,   /* receives */
	ARENA_REMOTE,  /* the other side's one-sided requests go here */
	ARENAS
};

struct link {
	enum kind kind;
	struct conn conn;
	struct ibv_cq *send_cq;
	struct ibv_cq_ex *recv_cq;
	enum ibv_mtu mtu;
	unsigned lives;
	uint32_t unexpected; /* tagged messages that matched nothing */
};

/* What one thread owns. */
struct lane {
	struct ibv_mr *arena[ARENAS];
	struct ibv_mr *closed; /* has no remote right */
	uint8_t *annex;        /* for regions that come and go */
	struct target far_source, far_remote, far_closed;
	struct link links[KINDS];
	int sock; /* to the other side */
	FILE *transcript;
	uint64_t random, next_id;
};

extern _Thread_local struct lane lane;

/* A buffer in an arena, cut into SGEs with gaps between them. */
struct buffer {
	uint32_t offset, length, pieces;
};

struct op {
	uint64_t id;
	enum ibv_wr_opcode opcode;
	unsigned flags;
	struct buffer local, receive;
	struct target target;
	uint32_t remote_offset, imm;
	uint64_t compare_add, swap;
	bool bad_lkey, bad_receive_lkey;
	bool has_receive; /* the responder posts one for it */
};

enum pace {
	PACE_LONE, /* each completes before the next is posted */
	PACE_STREAM,
	PACE_CHAIN,
};

/* Requests that one side posts in a row. */
struct burst {
	struct op ops[MAX_BURST + 1];
	unsigned count;
	enum pace pace;
	uint32_t results_used, inbox_used;
};

/* What one end connects with. */
struct terms {
	uint32_t sq_psn, rq_psn;
	enum ibv_mtu mtu;
	struct tuning tuning;
	bool stay_in_rtr;
};

/* draw.c */
uint32_t draw(uint32_t bound);
uint32_t draw_length(const struct link *link);
struct buffer draw_buffer(uint32_t *used, uint32_t length);
void begin_burst(struct burst *burst);
struct op *add_op(struct burst *burst, enum ibv_wr_opcode opcode, uint32_t length);
void add_random_ops(struct burst *burst, const struct link *link, unsigned count);
void end_burst(struct burst *burst, const struct link *link);
bool is_atomic(enum ibv_wr_opcode opcode);
uint32_t extent_of(struct buffer buffer);

/* links.c */
extern const struct tuning steady;
void open_link(struct link *link, enum kind kind);
struct terms fresh_terms(struct link *link);
struct terms current_terms(const struct link *link);
void reset_end(const struct link *link);
void connect_end(const struct link *link, struct terms terms);
void reconnect(struct link *link, struct terms terms);

/* traffic.c */
int sges_of(enum arena arena, struct buffer buffer, struct ibv_sge *sges);
unsigned post_receives(const struct link *link, const struct burst *burst);
enum ibv_wc_status post_burst(const struct link *link, const struct burst *burst);
enum ibv_wc_status finish_burst(const struct link *link, const struct burst *burst);
void take_receives(const struct link *link, unsigned count);
void note_requester_memory(const struct burst *burst);
void note_responder_memory(const struct burst *burst);
enum ibv_wc_status play(const struct link *link, enum role from, const struct burst *burst);

/* transcript.c */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void note_completion(const char *queue, const struct ibv_qp *qp, const struct ibv_wc *wc);
void note_memory(enum arena arena, uint32_t offset, uint32_t length);
void note_burst(enum role from, const struct burst *burst);
void note_state(const struct link *link);

/* Episodes, in episodes.c, failures.c and tagged.c. `from` is the side that makes the requests. */
struct episode {
	const char *name;
	void (*run)(struct link *link, enum role from);
	unsigned kinds; /* a bit for each that it suits */
	unsigned weight;
};

#define ON(kind) (1U << KIND_##kind)
#define ON_RC (ON(RC) | ON(RC_BUILDER) | ON(SRQ))
#define ON_RELIABLE (ON_RC | ON(XRC))

extern const struct episode working_episodes[], failing_episodes[];

void one_way(struct link *link, enum role from);
void tagged_messages(struct link *link, enum role from);
