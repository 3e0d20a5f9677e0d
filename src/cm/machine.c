/* The state machine of one connection or SIDR exchange (IBA 12.9.7 and 12.11), and its timer. */
#include "cm/internal.h"
#include "packet/wire_order.h"

/* An action runs before the state changes. `mad` is the message received, or the one that the user wants sent. */
typedef void action(struct sv_cm_conn *conn, const struct sv_mad *mad);

static void tell(struct sv_cm_conn *conn, enum sv_cm_news news, const struct sv_mad *mad)
{
	if (conn->owner)
		conn->cm->ops->report(conn, news, mad);
}

static void nothing(struct sv_cm_conn *conn sv_unused, const struct sv_mad *mad sv_unused)
{
}

static void repeat(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	sv_cm_resend(conn);
}

/* ---- Setting up ---- */

static void send_reply(struct sv_cm_conn *conn, const struct sv_mad *mad)
{
	struct sv_mad reply = *mad;

	conn->local_qp = sv_mad_qp(mad);
	sv_cm_send_and_keep(conn, &reply);
}

static void take_rep(struct sv_cm_conn *conn, const struct sv_mad *rep)
{
	conn->remote_id = rep->local_id;
	conn->remote_qp = sv_mad_qp(rep);
	sv_cm_index_qp(conn, rep->guid);
	tell(conn, SV_CM_NEWS_REPLY, rep);
}

static void take_sidr_rep(struct sv_cm_conn *conn, const struct sv_mad *rep)
{
	tell(conn, SV_CM_NEWS_SIDR_REPLY, rep);
}

static void send_rtu(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	sv_cm_send(conn, &(struct sv_mad){ .kind = SV_MAD_RTU });
}

static void report_established(struct sv_cm_conn *conn, const struct sv_mad *mad)
{
	tell(conn, SV_CM_NEWS_ESTABLISHED, mad);
}

static uint8_t subject_of_our_answer(const struct sv_cm_conn *conn)
{
	switch (conn->state) {
	case SV_CM_REQ_RCVD:
		return SV_MAD_ABOUT_REQ;
	case SV_CM_REP_RCVD:
		return SV_MAD_ABOUT_REP;
	default:
		return SV_MAD_ABOUT_OTHER;
	}
}

/* The peer has asked again, and our application is still thinking. */
static void send_mra(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	sv_cm_send(conn, &(struct sv_mad){ .kind = SV_MAD_MRA,
					   .subject = subject_of_our_answer(conn),
					   .service_timeout = SV_CM_SERVICE_TIMEOUT });
}

/* The peer has our message. We go on asking at the same pace, so that a lost REJ is made good, but for longer. */
static void allow_time(struct sv_cm_conn *conn, unsigned exponent)
{
	conn->retries_left += (uint32_t)(sv_cm_duration(exponent) / sv_cm_duration(conn->response_timeout));
	conn->acknowledged = true;
}

static void take_mra(struct sv_cm_conn *conn, const struct sv_mad *mra)
{
	if (mra->subject != (conn->passive ? SV_MAD_ABOUT_REP : SV_MAD_ABOUT_REQ))
		return;
	/* The field can ask for hours. */
	if (!conn->acknowledged)
		allow_time(conn, (unsigned)sv_min(mra->service_timeout, SV_CM_SERVICE_TIMEOUT));
	conn->heard = true;
}

/* ---- Refusing, and being refused ---- */

static void send_rej(struct sv_cm_conn *conn, const struct sv_mad *mad)
{
	struct sv_mad rej = *mad;

	rej.kind = SV_MAD_REJ;
	rej.subject = subject_of_our_answer(conn);
	if (rej.reason == SV_REJECT_TIMEOUT) {
		/* We may not know the peer's ID, so it finds the connection by ours and our GUID. */
		sv_put64(&(uint8_t *){ rej.info }, conn->cm->guid);
		rej.info_length = sizeof(conn->cm->guid);
	}
	sv_cm_send_and_keep(conn, &rej);
}

static void send_sidr_refusal(struct sv_cm_conn *conn, const struct sv_mad *mad)
{
	struct sv_mad rep = { .kind = SV_MAD_SIDR_REP, .reason = SV_SIDR_REJECTED };

	if (mad) {
		rep.reason = (uint16_t)sv_cm_sidr_status(mad->reason);
		memcpy(rep.private_data, mad->private_data, sizeof(rep.private_data));
	}
	sv_cm_send_and_keep(conn, &rep);
}

/* The reason that a CM gives when its side of an unfinished connection is destroyed. */
static uint16_t reason_for_leaving(enum sv_cm_state state)
{
	return state == SV_CM_REQ_SENT ? SV_REJECT_TIMEOUT : SV_REJECT_CONSUMER;
}

static void withdraw(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	send_rej(conn, &(struct sv_mad){ .reason = reason_for_leaving(conn->state) });
}

static void report_rejected(struct sv_cm_conn *conn, const struct sv_mad *rej)
{
	tell(conn, SV_CM_NEWS_REJECTED, rej);
}

/* Says for a peer that is gone what its kernel would have said. */
static void report_abandoned(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	enum sv_cm_state peer_state = conn->state == SV_CM_REQ_RCVD ? SV_CM_REQ_SENT : SV_CM_REP_SENT;

	report_rejected(conn, &(struct sv_mad){ .kind = SV_MAD_REJ, .reason = reason_for_leaving(peer_state) });
}

static void report_sidr_abandoned(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	take_sidr_rep(conn, &(struct sv_mad){ .kind = SV_MAD_SIDR_REP, .reason = SV_SIDR_REJECTED });
}

static void reject_stale(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	struct sv_mad rej = { .kind = SV_MAD_REJ, .reason = SV_REJECT_STALE };

	send_rej(conn, &rej);
	report_rejected(conn, &rej);
}

static void report_unreachable(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	tell(conn, SV_CM_NEWS_UNREACHABLE, NULL);
}

static void give_up(struct sv_cm_conn *conn, const struct sv_mad *mad)
{
	send_rej(conn, &(struct sv_mad){ .reason = SV_REJECT_TIMEOUT });
	report_unreachable(conn, mad);
}

/* ---- Disconnecting ---- */

static void send_dreq(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	sv_cm_send_and_keep(conn, &(struct sv_mad){ .kind = SV_MAD_DREQ, .qp_num = conn->remote_qp });
}

static void send_drep(struct sv_cm_conn *conn, const struct sv_mad *dreq)
{
	sv_cm_answer(conn->cm, &conn->peer, dreq, &(struct sv_mad){ .kind = SV_MAD_DREP });
}

static void report_disconnected(struct sv_cm_conn *conn, const struct sv_mad *mad)
{
	tell(conn, SV_CM_NEWS_DISCONNECTED, mad);
}

/* The DREP goes at once. Linux waits for the application's own rdma_disconnect, and its peer for over a minute. */
static void take_dreq(struct sv_cm_conn *conn, const struct sv_mad *dreq)
{
	send_drep(conn, dreq);
	report_disconnected(conn, dreq);
}

/* Only a peer that confirmed can disconnect, so its RTU was lost or overtaken. */
static void take_early_dreq(struct sv_cm_conn *conn, const struct sv_mad *dreq)
{
	report_established(conn, NULL);
	take_dreq(conn, dreq);
}

/* The peer accepted and left again before we saw its REP. */
static void take_dreq_for_rep(struct sv_cm_conn *conn, const struct sv_mad *dreq)
{
	send_drep(conn, dreq);
	report_abandoned(conn, NULL);
}

static void drop_stale(struct sv_cm_conn *conn, const struct sv_mad *mad)
{
	send_dreq(conn, mad);
	report_disconnected(conn, NULL);
}

static void report_timewait_exit(struct sv_cm_conn *conn, const struct sv_mad *mad sv_unused)
{
	tell(conn, SV_CM_NEWS_TIMEWAIT_EXIT, NULL);
}

/* clang-format off */
/* An empty cell ignores a message, and refuses a call. */
static const struct rule {
	action *act;
	enum sv_cm_state next;
} rules[SV_CM_STATE_COUNT][SV_CM_INPUT_COUNT] = {
	[SV_CM_REQ_SENT] = {
		[SV_CM_GOT_MRA]       = { take_mra,              SV_CM_REQ_SENT },
		[SV_CM_GOT_REP]       = { take_rep,              SV_CM_REP_RCVD },
		[SV_CM_GOT_REJ]       = { report_rejected,       SV_CM_CLOSED },
		[SV_CM_GOT_DREQ]      = { take_dreq_for_rep,     SV_CM_CLOSED },
		[SV_CM_DO_RELEASE]    = { withdraw,              SV_CM_CLOSED },
		[SV_CM_EXPIRED]       = { give_up,               SV_CM_CLOSED },
		[SV_CM_PEER_DIED]     = { report_abandoned,      SV_CM_CLOSED },
		[SV_CM_FOUND_STALE]   = { reject_stale,          SV_CM_ANSWERED },
	},
	[SV_CM_REQ_RCVD] = {
		[SV_CM_GOT_REQ]       = { send_mra,              SV_CM_REQ_RCVD },
		[SV_CM_GOT_REJ]       = { report_rejected,       SV_CM_CLOSED },
		[SV_CM_DO_ACCEPT]     = { send_reply,            SV_CM_REP_SENT },
		[SV_CM_DO_REJECT]     = { send_rej,              SV_CM_ANSWERED },
		[SV_CM_DO_RELEASE]    = { withdraw,              SV_CM_ANSWERED },
		[SV_CM_PEER_DIED]     = { report_abandoned,      SV_CM_CLOSED },
		[SV_CM_FOUND_STALE]   = { reject_stale,          SV_CM_ANSWERED },
	},
	[SV_CM_REP_SENT] = {
		[SV_CM_GOT_REQ]       = { repeat,                SV_CM_REP_SENT }, /* our REP was lost */
		[SV_CM_GOT_MRA]       = { take_mra,              SV_CM_REP_SENT },
		[SV_CM_GOT_RTU]       = { report_established,    SV_CM_ESTABLISHED },
		[SV_CM_GOT_REJ]       = { report_rejected,       SV_CM_CLOSED },
		[SV_CM_GOT_DREQ]      = { take_early_dreq,       SV_CM_TIMEWAIT },
		[SV_CM_DO_NOTIFY]     = { report_established,    SV_CM_ESTABLISHED },
		[SV_CM_DO_REJECT]     = { send_rej,              SV_CM_ANSWERED },
		[SV_CM_DO_DISCONNECT] = { send_dreq,             SV_CM_DREQ_SENT },
		[SV_CM_DO_RELEASE]    = { withdraw,              SV_CM_ANSWERED },
		[SV_CM_EXPIRED]       = { give_up,               SV_CM_ANSWERED },
		[SV_CM_PEER_DIED]     = { report_abandoned,      SV_CM_CLOSED },
		[SV_CM_FOUND_STALE]   = { reject_stale,          SV_CM_ANSWERED },
	},
	[SV_CM_REP_RCVD] = {
		[SV_CM_GOT_REP]       = { send_mra,              SV_CM_REP_RCVD },
		[SV_CM_GOT_REJ]       = { report_rejected,       SV_CM_CLOSED },
		[SV_CM_GOT_DREQ]      = { take_dreq,             SV_CM_TIMEWAIT },
		[SV_CM_DO_CONFIRM]    = { send_rtu,              SV_CM_ESTABLISHED },
		[SV_CM_DO_REJECT]     = { send_rej,              SV_CM_ANSWERED },
		[SV_CM_DO_DISCONNECT] = { send_dreq,             SV_CM_DREQ_SENT },
		[SV_CM_DO_RELEASE]    = { withdraw,              SV_CM_ANSWERED },
		[SV_CM_PEER_DIED]     = { report_abandoned,      SV_CM_CLOSED },
		[SV_CM_FOUND_STALE]   = { reject_stale,          SV_CM_ANSWERED },
	},
	[SV_CM_ESTABLISHED] = {
		[SV_CM_GOT_REQ]       = { repeat,                SV_CM_ESTABLISHED }, /* notified too soon */
		[SV_CM_GOT_REP]       = { send_rtu,              SV_CM_ESTABLISHED }, /* our RTU was lost */
		[SV_CM_GOT_REJ]       = { report_disconnected,   SV_CM_TIMEWAIT }, /* and the peer gave up */
		[SV_CM_GOT_DREQ]      = { take_dreq,             SV_CM_TIMEWAIT },
		[SV_CM_DO_DISCONNECT] = { send_dreq,             SV_CM_DREQ_SENT },
		[SV_CM_DO_RELEASE]    = { send_dreq,             SV_CM_DREQ_SENT },
		[SV_CM_PEER_DIED]     = { report_disconnected,   SV_CM_TIMEWAIT },
		[SV_CM_FOUND_STALE]   = { drop_stale,            SV_CM_TIMEWAIT },
	},
	[SV_CM_DREQ_SENT] = {
		[SV_CM_GOT_DREP]      = { report_disconnected,   SV_CM_TIMEWAIT },
		[SV_CM_GOT_DREQ]      = { take_dreq,             SV_CM_TIMEWAIT }, /* the two crossed */
		[SV_CM_GOT_REJ]       = { report_disconnected,   SV_CM_TIMEWAIT },
		[SV_CM_DO_DISCONNECT] = { nothing,               SV_CM_DREQ_SENT },
		[SV_CM_EXPIRED]       = { report_disconnected,   SV_CM_TIMEWAIT },
		[SV_CM_PEER_DIED]     = { report_disconnected,   SV_CM_TIMEWAIT },
	},
	[SV_CM_TIMEWAIT] = {
		[SV_CM_GOT_DREQ]      = { send_drep,             SV_CM_TIMEWAIT }, /* our DREP was lost */
		[SV_CM_DO_CONFIRM]    = { nothing,               SV_CM_TIMEWAIT }, /* the peer was quicker */
		[SV_CM_DO_DISCONNECT] = { nothing,               SV_CM_TIMEWAIT },
		[SV_CM_EXPIRED]       = { report_timewait_exit,  SV_CM_DISCONNECTED },
	},
	[SV_CM_DISCONNECTED] = {
		[SV_CM_GOT_DREQ]      = { send_drep,             SV_CM_DISCONNECTED },
		[SV_CM_DO_CONFIRM]    = { nothing,               SV_CM_DISCONNECTED },
		[SV_CM_DO_DISCONNECT] = { nothing,               SV_CM_DISCONNECTED },
	},
	[SV_CM_SIDR_REQ_SENT] = {
		[SV_CM_GOT_SIDR_REP]  = { take_sidr_rep,         SV_CM_CLOSED },
		[SV_CM_DO_RELEASE]    = { nothing,               SV_CM_CLOSED },
		[SV_CM_EXPIRED]       = { report_unreachable,    SV_CM_CLOSED },
		[SV_CM_PEER_DIED]     = { report_sidr_abandoned, SV_CM_CLOSED },
	},
	[SV_CM_SIDR_REQ_RCVD] = {
		[SV_CM_DO_ACCEPT]     = { send_reply,            SV_CM_ANSWERED },
		[SV_CM_DO_REJECT]     = { send_sidr_refusal,     SV_CM_ANSWERED },
		[SV_CM_DO_RELEASE]    = { send_sidr_refusal,     SV_CM_ANSWERED },
	},
	[SV_CM_ANSWERED] = {
		[SV_CM_GOT_REQ]       = { repeat,                SV_CM_ANSWERED },
		[SV_CM_GOT_REP]       = { repeat,                SV_CM_ANSWERED },
		[SV_CM_GOT_MRA]       = { repeat,                SV_CM_ANSWERED },
		[SV_CM_GOT_RTU]       = { repeat,                SV_CM_ANSWERED },
		[SV_CM_GOT_SIDR_REQ]  = { repeat,                SV_CM_ANSWERED },
		[SV_CM_GOT_DREQ]      = { send_drep,             SV_CM_ANSWERED },
		[SV_CM_DO_DISCONNECT] = { nothing,               SV_CM_ANSWERED },
		[SV_CM_EXPIRED]       = { nothing,               SV_CM_ANSWERED },
	},
	[SV_CM_CLOSED] = {
		[SV_CM_GOT_DREQ]      = { send_drep,             SV_CM_CLOSED },
		[SV_CM_DO_DISCONNECT] = { nothing,               SV_CM_CLOSED },
	},
};

enum waiting { FOR_USER, FOR_PEER, FOR_STRAYS, FOR_RELEASE };

static const struct state_info {
	const char *name;
	enum waiting waiting;
	bool holds_qp; /* the peer's QP is spoken for */
} states[SV_CM_STATE_COUNT] = {
	[SV_CM_REQ_SENT]       = { "REQ_SENT",      FOR_PEER,    false },
	[SV_CM_REQ_RCVD]       = { "REQ_RCVD",      FOR_USER,    true },
	[SV_CM_REP_SENT]       = { "REP_SENT",      FOR_PEER,    true },
	[SV_CM_REP_RCVD]       = { "REP_RCVD",      FOR_USER,    true },
	[SV_CM_ESTABLISHED]    = { "ESTABLISHED",   FOR_USER,    true },
	[SV_CM_DREQ_SENT]      = { "DREQ_SENT",     FOR_PEER,    false },
	[SV_CM_TIMEWAIT]       = { "TIMEWAIT",      FOR_STRAYS,  false },
	[SV_CM_DISCONNECTED]   = { "DISCONNECTED",  FOR_RELEASE, false },
	[SV_CM_SIDR_REQ_SENT]  = { "SIDR_REQ_SENT", FOR_PEER,    false },
	[SV_CM_SIDR_REQ_RCVD]  = { "SIDR_REQ_RCVD", FOR_USER,    false },
	[SV_CM_ANSWERED]       = { "ANSWERED",      FOR_STRAYS,  false },
	[SV_CM_CLOSED]         = { "CLOSED",        FOR_RELEASE, false },
};

static const char *const input_names[SV_CM_INPUT_COUNT] = {
	"REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP",
	"accept", "reject", "establish", "notify", "disconnect", "destroy",
	"timeout", "the peer's death", "a stale QP",
};
/* clang-format on */

const char *sv_cm_state_name(enum sv_cm_state state)
{
	return states[state].name;
}

bool sv_cm_awaits_peer(const struct sv_cm_conn *conn)
{
	return states[conn->state].waiting == FOR_PEER;
}

static void wait_for(struct sv_cm_conn *conn, unsigned exponent, sv_time now)
{
	sv_timer_arm(&conn->cm->timers, &conn->timer, now + sv_cm_duration(exponent));
}

static void timer_fired(struct sv_timer *timer, sv_time now)
{
	struct sv_cm_conn *conn = sv_container_of(timer, struct sv_cm_conn, timer);
	/* A running peer acknowledges each repeated REQ or REP. A stopped one is waited for, but not to say goodbye. */
	bool connecting = conn->state == SV_CM_REQ_SENT || conn->state == SV_CM_REP_SENT;
	bool peer_is_stopped = connecting && conn->peer.lossless && !conn->heard;

	if (!sv_cm_awaits_peer(conn) || (!conn->retries_left && !peer_is_stopped)) {
		sv_cm_step(conn, SV_CM_EXPIRED, NULL, now);
		return;
	}
	wait_for(conn, conn->response_timeout, now);
	if (!peer_is_stopped)
		conn->retries_left--;
	conn->heard = false;
	sv_cm_resend(conn);
}

static void enter(struct sv_cm_conn *conn, enum sv_cm_state state, sv_time now)
{
	conn->state = state;
	if (!states[state].holds_qp)
		sv_cm_unindex_qp(conn);
	if (states[state].waiting == FOR_PEER) {
		conn->retries_left = conn->max_retries;
		conn->acknowledged = conn->heard = false;
		wait_for(conn, conn->response_timeout, now);
	} else if (states[state].waiting == FOR_STRAYS) {
		wait_for(conn, SV_CM_TIMEWAIT_TIMEOUT, now);
	} else {
		sv_timer_cancel(&conn->cm->timers, &conn->timer);
	}
}

void sv_cm_start(struct sv_cm_conn *conn, enum sv_cm_state state, sv_time now)
{
	conn->timer.fire = timer_fired;
	enter(conn, state, now);
	if (state == SV_CM_SIDR_REQ_SENT && conn->peer.lossless)
		allow_time(conn, SV_CM_SERVICE_TIMEOUT);
	if (conn->cm->ops->trace)
		conn->cm->ops->trace(conn, SV_CM_CLOSED, conn->passive ? "a request" : "connect");
}

static enum sv_cm_cause cause_of(enum sv_cm_input input)
{
	switch (input) {
	case SV_CM_EXPIRED:
		return SV_CM_BY_TIMEOUT;
	case SV_CM_PEER_DIED:
		return SV_CM_BY_DEATH;
	case SV_CM_FOUND_STALE:
		return SV_CM_BY_STALENESS;
	default:
		return SV_CM_BY_MESSAGE;
	}
}

/* Over a lossless link no repeat can follow a DREQ or DREP, so memory need not grow with the rate of connections. */
static bool is_finished(const struct sv_cm_conn *conn)
{
	if (states[conn->state].waiting == FOR_STRAYS)
		return !conn->timer.armed || (conn->state == SV_CM_TIMEWAIT && conn->peer.lossless);
	return states[conn->state].waiting == FOR_RELEASE;
}

bool sv_cm_step(struct sv_cm_conn *conn, enum sv_cm_input input, const struct sv_mad *mad, sv_time now)
{
	enum sv_cm_state from = conn->state;
	const struct rule *rule = &rules[from][input];

	if (rule->act) {
		conn->cause = cause_of(input);
		rule->act(conn, mad);
		if (rule->next != from) {
			enter(conn, rule->next, now);
			if (conn->cm->ops->trace)
				conn->cm->ops->trace(conn, from, input_names[input]);
		}
	}
	if (!conn->owner && is_finished(conn))
		sv_cm_conn_free(conn);
	return rule->act != NULL;
}
