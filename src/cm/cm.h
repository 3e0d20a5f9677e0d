/*
 * The InfiniBand communication manager of one process: connections (REQ to DREP) and SIDR look-ups, with their
 * retries, timewait and stale detection. It does no I/O and reads no clock. It decides what is sent and when; what the
 * messages say about QPs, paths and services is its user's business.
 */
#pragma once

#include "base/path.h"
#include "base/random.h"
#include "base/timer.h"
#include "packet/mad.h"

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* Exponents, as the messages carry them. */
#define SV_CM_RESPONSE_TIMEOUT 17 /* 0.54 s between tries */
#define SV_CM_SERVICE_TIMEOUT 24  /* 69 s for an application to answer */
#define SV_CM_TIMEWAIT_TIMEOUT 18 /* 1.07 s */
#define SV_CM_MAX_RETRIES 15

static inline sv_time sv_cm_duration(unsigned exponent)
{
	return UINT64_C(4096) << exponent;
}

static inline unsigned sv_cm_slot_of_id(uint32_t id)
{
	return id >> 24;
}

enum sv_cm_state {
	SV_CM_REQ_SENT,
	SV_CM_REQ_RCVD,
	SV_CM_REP_SENT,
	SV_CM_REP_RCVD,
	SV_CM_ESTABLISHED,
	SV_CM_DREQ_SENT,
	SV_CM_TIMEWAIT,
	SV_CM_DISCONNECTED, /* timewait is over */
	SV_CM_SIDR_REQ_SENT,
	SV_CM_SIDR_REQ_RCVD,
	SV_CM_ANSWERED, /* our REJ or SIDR_REP ended the exchange, and is kept in case it was lost */
	SV_CM_CLOSED,   /* ended without ever being established */
	SV_CM_STATE_COUNT
};

enum sv_cm_news {
	SV_CM_NEWS_REPLY,        /* a REP: confirm or reject it */
	SV_CM_NEWS_SIDR_REPLY,   /* a SIDR_REP, good or bad */
	SV_CM_NEWS_ESTABLISHED,  /* on the passive side only */
	SV_CM_NEWS_REJECTED,     /* with the REJ, which is made up if the peer died */
	SV_CM_NEWS_UNREACHABLE,  /* a REQ, REP or SIDR_REQ was never answered */
	SV_CM_NEWS_DISCONNECTED, /* at most once, and only after the connection was accepted */
	SV_CM_NEWS_TIMEWAIT_EXIT,
};

/* What ended a connection or an attempt at one. */
enum sv_cm_cause {
	SV_CM_BY_MESSAGE,
	SV_CM_BY_TIMEOUT,
	SV_CM_BY_DEATH,
	SV_CM_BY_STALENESS, /* the peer's QP turned up in a new connection */
};

struct sv_cm_peer {
	struct sv_path path; /* towards the peer; counts only between hosts */
	uint8_t slot;        /* of a process on this fabric, or 0 for another host */
	/* Messages arrive once and in order, and death is reported, so a silent peer is only stopped. */
	bool lossless;
};

/* Names a connection ID or a QP number of some peer. It has no padding, since it is hashed. */
struct sv_cm_key {
	uint8_t gid[16];
	uint64_t guid;
	uint32_t slot;
	uint32_t number;
};

/* The user may read these fields, and writes only `owner`. */
struct sv_cm_conn {
	struct sv_cm *cm;
	void *owner; /* NULL once released: it then hears no news */
	struct sv_cm_peer peer;
	enum sv_cm_state state;
	enum sv_cm_cause cause;
	bool passive;
	bool acknowledged; /* an MRA has come for the pending message */
	bool heard;        /* and one since the latest try */
	uint8_t response_timeout, max_retries;
	uint32_t retries_left;
	uint32_t local_id, remote_id;
	uint32_t local_qp, remote_qp;
	uint64_t transaction, service_id;
	uint64_t remote_guid;
	struct sv_timer timer;
	struct sv_cm_key request_key, qp_key;
	bool has_request_key, has_qp_key;
	UT_hash_handle by_id, by_request, by_qp;
	uint8_t last_sent[SV_MAD_BYTES];
};

/* From `admit`: say nothing, so that the peer tries again later. */
#define SV_CM_IGNORE (-1)

/* None of these may call back into the CM. */
struct sv_cm_ops {
	/* May lose the message. */
	void (*send)(struct sv_cm *cm, const struct sv_cm_peer *peer, const uint8_t bytes[SV_MAD_BYTES]);
	/* A new REQ or SIDR_REQ. Sets conn->owner and returns 0, or returns a reject reason or SV_CM_IGNORE. */
	int (*admit)(struct sv_cm_conn *conn, const struct sv_mad *request);
	/* `mad` is the message behind the news, if there is one. */
	void (*report)(struct sv_cm_conn *conn, enum sv_cm_news news, const struct sv_mad *mad);
	/* Optional: the connection has changed state, on the named input. */
	void (*trace)(const struct sv_cm_conn *conn, enum sv_cm_state from, const char *input);
};

struct sv_cm {
	const struct sv_cm_ops *ops;
	uint64_t guid;
	uint8_t slot; /* the top byte of our IDs */
	struct sv_random random;
	struct sv_timers timers;
	struct sv_cm_conn *by_id, *by_request, *by_qp;
};

void sv_cm_init(struct sv_cm *cm, const struct sv_cm_ops *ops, uint8_t slot, uint64_t guid, uint64_t seed);

/* Frees every connection, without a message or a report, and forgets every timer. */
void sv_cm_clear(struct sv_cm *cm);

void sv_cm_input(struct sv_cm *cm, const struct sv_cm_peer *from, const struct sv_mad *mad, sv_time now);

/* Fires the timers that are due. Any call may change the next deadline, which is sv_timers_next(&cm->timers). */
void sv_cm_tick(struct sv_cm *cm, sv_time now);

/* Ends each connection with that process as its kernel would have. */
void sv_cm_peer_died(struct sv_cm *cm, unsigned slot, sv_time now);

/* Adds IDs and timeouts to a REQ or SIDR_REQ, and sends it. NULL if memory is short. */
struct sv_cm_conn *sv_cm_connect(struct sv_cm *cm, const struct sv_cm_peer *peer, struct sv_mad *request, void *owner,
				 sv_time now);

/* Each of these returns false, and does nothing, in a state that does not allow it. */
bool sv_cm_accept(struct sv_cm_conn *conn, const struct sv_mad *reply, sv_time now); /* a REP or SIDR_REP */
bool sv_cm_reject(struct sv_cm_conn *conn, enum sv_reject_reason reason, const void *data, size_t length, sv_time now);
bool sv_cm_confirm(struct sv_cm_conn *conn, sv_time now); /* answers a REP */
bool sv_cm_notify(struct sv_cm_conn *conn, sv_time now);  /* data has arrived, so the RTU is not needed */
bool sv_cm_disconnect(struct sv_cm_conn *conn, sv_time now);

/*
 * Asks whether the peer still knows an established connection, with an MRA that acknowledges nothing. Any CM that does
 * ignores it. One of ours that does not answers with a REJ, which ends the connection.
 */
void sv_cm_probe(struct sv_cm_conn *conn);
/* The same message, for the caller to send. */
void sv_cm_write_probe(const struct sv_cm_conn *conn, uint8_t bytes[SV_MAD_BYTES]);
/* Ends the connection as the peer's kernel would have. One that was released may be freed. */
void sv_cm_peer_is_gone(struct sv_cm_conn *conn, sv_time now);

/* Gives the connection up. The CM rejects or disconnects as needed, and frees it in its own time. */
void sv_cm_release(struct sv_cm_conn *conn, sv_time now);
/* Frees it at once, and leaves the peer connected. */
void sv_cm_abandon(struct sv_cm_conn *conn);

bool sv_cm_is_established(struct sv_cm *cm, uint32_t local_id);
/* Whether a message of ours is waiting for its answer, so that news is certain to come. */
bool sv_cm_awaits_peer(const struct sv_cm_conn *conn);

const char *sv_cm_state_name(enum sv_cm_state state);
