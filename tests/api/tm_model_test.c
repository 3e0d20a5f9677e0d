/*
 * Tag matching under races. B sends from several QPs while A posts, cancels and syncs as an MPI library would. Every
 * list operation is signaled, so the CQ shows the order in which the device took its decisions. Two judges read it: a
 * plain list that repeats each decision, and MPI's rules for who gets which message. API_SEED replays the choices.
 */
#include "tm.h"

#include "base/random.h"

enum {
	QPS = 3,
	MESSAGES = 1500,
	RECEIVES = 4 * MESSAGES,
	OPERATIONS = 8 * RECEIVES,
	LIST_SIZE = 24,
	WINDOW = 8, /* unfinished sends of one QP */
	TAGS = 8,
	PAYLOAD = 24,
	BUFFER = 64, /* message n is sent from, and read at, n * BUFFER */
	NONE = -1,
};

struct receive {
	uint64_t tag, mask;
	uint32_t handle;
	bool wanted;       /* MPI: neither satisfied nor cancelled */
	bool listed, held; /* the model of the device */
	int message;       /* that the device matched */
};

struct operation {
	enum ibv_ops_wr_opcode opcode;
	int receive;
	uint32_t count;
};

static struct {
	struct sv_random random;
	struct ibv_mr *buffers;
	struct receive receives[RECEIVES];
	struct operation operations[OPERATIONS];
	uint64_t tags[MESSAGES];
	bool waiting[MESSAGES], delivered[MESSAGES];
	int arrivals[MESSAGES], last_of_qp[QPS];
	int receive_count, arrival_count, posted_operations, seen_operations;
	int oldest_receive, oldest_arrival;
	int occupied, delivered_count, in_flight;
	int by_device, by_software, cancelled;
	uint32_t arrived, reported, handled;
} a;

static bool fits(const struct receive *receive, uint64_t tag)
{
	return !((receive->tag ^ tag) & receive->mask);
}

/* ---- The plain list ---- */

static void model_release_if_even(void)
{
	for (int i = a.oldest_receive; a.arrived == a.reported && i < a.receive_count; i++)
		a.receives[i].held = false;
}

static int model_match(uint64_t tag)
{
	for (int i = a.oldest_receive; i < a.receive_count; i++) {
		if (a.receives[i].listed && !a.receives[i].held && fits(&a.receives[i], tag)) {
			a.receives[i].listed = false;
			return i;
		}
	}
	a.arrived++;
	model_release_if_even();
	return NONE;
}

static void model_operation(const struct tm_wc *wc)
{
	const struct operation *operation = &a.operations[a.seen_operations];
	struct receive *receive = &a.receives[operation->receive];
	bool too_late = operation->opcode == IBV_WR_TAG_DEL && !receive->listed;

	EQ(wc->id, OP + a.seen_operations++);
	a.reported = operation->count;
	if (operation->opcode == IBV_WR_TAG_ADD)
		receive->listed = receive->held = true;
	model_release_if_even();
	EQ(wc->status, too_late ? IBV_WC_TM_ERR : IBV_WC_SUCCESS);
	if (too_late)
		return;
	EQ(wc->opcode, IBV_WC_TM_ADD + operation->opcode);
	EQ(wc->flags, a.arrived == a.reported ? 0 : SYNC_REQ);
	if (operation->opcode == IBV_WR_TAG_DEL) {
		receive->listed = false;
		a.occupied--;
	}
}

/* ---- MPI's rules ---- */

static int oldest_receive_for(uint64_t tag)
{
	for (int i = a.oldest_receive; i < a.receive_count; i++)
		if (a.receives[i].wanted && fits(&a.receives[i], tag))
			return i;
	return NONE;
}

static int oldest_message_for(const struct receive *receive)
{
	while (a.oldest_arrival < a.arrival_count && !a.waiting[a.arrivals[a.oldest_arrival]])
		a.oldest_arrival++;
	for (int i = a.oldest_arrival; i < a.arrival_count; i++)
		if (a.waiting[a.arrivals[i]] && fits(receive, a.tags[a.arrivals[i]]))
			return a.arrivals[i];
	return NONE;
}

/* Message n goes by QP n % QPS. */
static void note_arrival(uint32_t message, uint64_t tag)
{
	CHECK(message < MESSAGES);
	EQ(message / QPS, a.last_of_qp[message % QPS]++);
	a.tags[message] = tag;
	a.arrivals[a.arrival_count++] = (int)message;
}

static void deliver(int message, int receive)
{
	int older = oldest_receive_for(a.tags[message]);

	CHECK(!a.delivered[message]);
	CHECK(older == NONE || older >= receive);
	a.delivered[message] = true;
	a.waiting[message] = false;
	a.receives[receive].wanted = false;
	a.delivered_count++;
}

/* ---- The receiver ---- */

static void operate(enum ibv_ops_wr_opcode opcode, int index)
{
	struct receive *receive = &a.receives[index];
	struct ibv_sge sge = span(a.buffers, (size_t)index * BUFFER, BUFFER);
	struct ibv_ops_wr wr = tm_add_op(index, &sge, receive->tag, receive->mask, a.handled);

	CHECK(a.posted_operations < OPERATIONS);
	wr.opcode = opcode;
	wr.wr_id = OP + a.posted_operations;
	wr.tm.handle = receive->handle;
	a.operations[a.posted_operations++] = (struct operation){ opcode, index, a.handled };
	OK(tm_post(tm.srq, &wr));
	if (opcode == IBV_WR_TAG_ADD)
		receive->handle = wr.tm.handle;
}

static void post_receive(void)
{
	static const uint64_t masks[] = { EXACT, EXACT, EXACT, 6, 1, 0 };
	int index = a.receive_count++, message;
	struct receive *receive = &a.receives[index];

	*receive = (struct receive){
		.tag = sv_random_below(&a.random, TAGS),
		.mask = masks[sv_random_below(&a.random, COUNT(masks))],
		.wanted = true,
	};
	if (a.arrival_count == MESSAGES)
		receive->mask = 0; /* mop up */
	message = oldest_message_for(receive);
	if (message != NONE) {
		deliver(message, index);
		return;
	}
	a.occupied++;
	operate(IBV_WR_TAG_ADD, index);
}

static void cancel_receive(void)
{
	int index = oldest_receive_for(sv_random_below(&a.random, TAGS));

	if (index == NONE || a.cancelled == MESSAGES)
		return;
	a.cancelled++;
	a.receives[index].wanted = false;
	operate(IBV_WR_TAG_DEL, index);
}

static void on_unexpected(const struct tm_wc *wc)
{
	struct ibv_tmh header;
	int message, receive;

	memcpy(&header, tm_spare_bytes(wc->id), TMH);
	tm_post_spare((int)(wc->id - SPARE));
	message = (int)be32toh(header.app_ctx);
	note_arrival(message, be64toh(header.tag));
	EQ(model_match(a.tags[message]), NONE);
	a.handled++;
	a.waiting[message] = true;
	receive = oldest_receive_for(a.tags[message]);
	if (receive == NONE)
		return;
	deliver(message, receive);
	a.by_software++;
	operate(IBV_WR_TAG_DEL, receive);
}

static void on_tagged(const struct tm_wc *wc)
{
	struct receive *receive = &a.receives[wc->id];

	if (wc->flags & MATCH) {
		note_arrival(wc->info.priv, wc->info.tag);
		EQ(wc->id, model_match(wc->info.tag));
		EQ(oldest_message_for(receive), NONE);
		receive->message = (int)wc->info.priv;
		deliver(receive->message, (int)wc->id);
		a.by_device++;
		a.in_flight++;
	}
	if (wc->flags & VALID) {
		EQ(wc->length, PAYLOAD);
		CHECK(filled((uint8_t *)a.buffers->addr + wc->id * BUFFER, PAYLOAD, receive->message));
		a.occupied--;
		a.in_flight--;
	}
}

static void on_completion(const struct tm_wc *wc)
{
	if (wc->id >= OP) {
		model_operation(wc);
		return;
	}
	EQ(wc->status, IBV_WC_SUCCESS);
	EQ(wc->opcode, IBV_WC_TM_RECV);
	if (wc->id >= SPARE)
		on_unexpected(wc);
	else
		on_tagged(wc);
}

static void take_a_step(void)
{
	/* Now the receives run ahead of the messages, and now they lag. */
	uint32_t eagerness = a.arrival_count % 200 < 160 ? 10 : 2, choice = sv_random_below(&a.random, 16);
	bool may_operate = a.posted_operations - a.seen_operations < 64;
	struct tm_wc wc;

	if (choice < eagerness && may_operate && a.occupied < LIST_SIZE && a.receive_count < RECEIVES)
		post_receive();
	else if (choice == 10 && may_operate)
		cancel_receive();
	else if (choice == 11 && may_operate && a.handled != a.reported)
		operate(IBV_WR_TAG_SYNC, 0);
	else if (tm_poll(&wc, 0))
		on_completion(&wc);
	else if (a.arrival_count < MESSAGES && tm_poll(&wc, 1))
		on_completion(&wc);
}

static void receive_all(void)
{
	a.buffers = region((size_t)RECEIVES * BUFFER, IBV_ACCESS_LOCAL_WRITE);
	while (a.delivered_count < MESSAGES || a.in_flight || a.seen_operations < a.posted_operations) {
		const struct receive *oldest = &a.receives[a.oldest_receive];

		if (a.seen_operations == a.posted_operations && a.oldest_receive < a.receive_count && !oldest->wanted &&
		    !oldest->listed)
			a.oldest_receive++;
		take_a_step();
	}
	fprintf(stderr, "matched by the device: %d, by software: %d; cancelled: %d\n", a.by_device, a.by_software,
		a.cancelled);
	CHECK(a.by_device > 50 && a.by_software > 10 && a.cancelled > 50); /* every path was taken */
}

/* ---- The sender ---- */

static void send_all(const struct conn *conns, struct sv_random *random)
{
	int unfinished[QPS] = { 0 };

	for (size_t message = 0; message < MESSAGES; message++) {
		const struct conn *conn = &conns[message % QPS];
		uint8_t *bytes = here.tx + message * BUFFER;
		bool eager = sv_random_below(random, 4);

		tm_write_header(bytes, eager ? IBV_TMH_EAGER : IBV_TMH_RNDV, sv_random_below(random, TAGS), message);
		fill(bytes + (eager ? TMH : RNDV_HEADERS), PAYLOAD, message);
		if (!eager) {
			tm_write_range(bytes + TMH, target_in(here.tx_mr, message * BUFFER + RNDV_HEADERS), PAYLOAD);
			conn_recv(conn, FIN, rx_slot(0));
		}
		OK(conn_post(conn, request(IBV_WR_SEND, message % QPS),
			     span(here.tx_mr, message * BUFFER, eager ? TMH + PAYLOAD : RNDV_HEADERS)));
		for (unfinished[message % QPS]++; unfinished[message % QPS] == WINDOW;) {
			struct ibv_wc wc = NEXT(here.cq);

			EQ(wc.status, IBV_WC_SUCCESS);
			unfinished[wc.wr_id]--;
		}
		if (!sv_random_below(random, 8))
			usleep(sv_random_below(random, 100));
	}
}

PAIR_TEST(tm_races_agree_with_a_plain_list)
{
	const char *setting = getenv("API_SEED");
	uint64_t seed = setting ? strtoull(setting, NULL, 0) : 1;
	struct sv_random random = { seed + am(B) };
	struct ibv_cq *fin_cq = plain_cq(MESSAGES);
	struct tuning brisk = patient;
	struct conn conns[QPS];

	trying("API_SEED=%llu", (unsigned long long)seed);
	brisk.min_rnr_timer = 7;
	if (am(A))
		tm_open(LIST_SIZE, 16);
	for (int i = 0; i < QPS; i++)
		conns[i] = CONNECT(.srq = tm.srq, .tuning = &brisk, .recv_cq = fin_cq, .depth = MESSAGES / QPS);
	if (am(B)) {
		send_all(conns, &random);
		return;
	}
	a.random = random;
	receive_all();
}
