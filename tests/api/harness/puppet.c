#include "puppet.h"

#include "peer.h"
#include "work.h"

enum verb {
	STOP,
	MAKE_QP,
	PUT,
	GET,
	POST,
	RECV,
	QUERY,
	POLL,
};

/* Goes to the puppet, and comes back with the results filled in. */
struct order {
	enum verb verb;
	struct puppet_qp qp;
	enum ibv_qp_type type;
	struct tuning tuning;
	struct ibv_send_wr wr;
	size_t offset, length;
	int ms;
	enum ibv_qp_state state;
	struct ibv_wc wc;
	bool polled;
};

static struct puppet_qp make_qp(const struct order *order)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = here.cq,
		.recv_cq = here.cq,
		.qp_type = IBV_QPT_RC,
		.cap = { PUPPET_DEPTH, PUPPET_DEPTH, 1, 1, 0 },
	};
	struct ibv_qp *qp = order->type == IBV_QPT_RC ? MADE(ibv_create_qp(here.pd, &attr)) : xrc_initiator();

	bring_up(qp, order->qp.qp_num, order->tuning);
	return (struct puppet_qp){ qp, qp->qp_num };
}

static void obey(struct order *order)
{
	struct ibv_sge sge = span(here.tx_mr, order->offset, order->length);

	if (order->verb == MAKE_QP)
		order->qp = make_qp(order);
	else if (order->verb == POST)
		OK(post(order->qp.far, order->wr, sge));
	else if (order->verb == RECV)
		post_recv(order->qp.far, order->wr.wr_id, sge);
	else if (order->verb == QUERY)
		order->state = state_of(order->qp.far);
	else if (order->verb == POLL)
		order->polled = poll_for(here.cq, &order->wc, order->ms);
}

/* One round, seen from either side. */
static struct order exchange(struct order order)
{
	SHARE(A, order);
	if ((order.verb == PUT || order.verb == GET) && order.length)
		share(order.verb == PUT ? A : B, here.tx + order.offset, order.length);
	if (am(B))
		obey(&order);
	SHARE(B, order);
	return order;
}

void puppet_play(void (*body)(void))
{
	if (am(A))
		body();
	while (exchange((struct order){ .verb = STOP }).verb != STOP)
		continue;
}

struct puppet_qp puppet_connect(enum ibv_qp_type type, uint32_t peer, struct tuning tuning)
{
	return exchange((struct order){ .verb = MAKE_QP, .qp.qp_num = peer, .type = type, .tuning = tuning }).qp;
}

void puppet_put(size_t offset, size_t length)
{
	exchange((struct order){ .verb = PUT, .offset = offset, .length = length });
}

void puppet_get(size_t offset, size_t length)
{
	exchange((struct order){ .verb = GET, .offset = offset, .length = length });
}

void puppet_post(struct puppet_qp qp, struct ibv_send_wr wr, size_t offset, uint32_t length)
{
	exchange((struct order){ .verb = POST, .qp = qp, .wr = wr, .offset = offset, .length = length });
}

void puppet_recv(struct puppet_qp qp, uint64_t id, size_t offset, uint32_t length)
{
	exchange((struct order){ .verb = RECV, .qp = qp, .wr.wr_id = id, .offset = offset, .length = length });
}

enum ibv_qp_state puppet_state(struct puppet_qp qp)
{
	return exchange((struct order){ .verb = QUERY, .qp = qp }).state;
}

bool puppet_poll(struct ibv_wc *wc, int ms)
{
	struct order order = exchange((struct order){ .verb = POLL, .ms = ms });

	*wc = order.wc;
	return order.polled;
}

struct ibv_wc puppet_expect_at(struct place at, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	if (!puppet_poll(&wc, WAIT_MS))
		fail_at(at, "no completion at the sender");
	equal_at(at, "the sender's wr_id", (long long)wc.wr_id, (long long)id);
	equal_at(at, "the sender's status", wc.status, status);
	return wc;
}
