/*
 * A worker drives one RC connection to each other worker, round after round: a WRITE, a READ of the same bytes, an
 * increment, and a SEND, which the other end checks along with the rest and answers. Lengths and bytes follow from the
 * round's number, so anything lost, repeated, reordered or damaged shows.
 */
#include "soak.h"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/queue.h>

enum {
	FIRST_PORT = 7000,
	LONGEST = 128 * 1024,
	ACK_TIMEOUT = 17, /* half a second, and four with the retries */
	STEP_BITS = 3,
};

/* The low bits of a wr_id; the rest is the link's serial number. */
enum step {
	WRITE,
	READ,
	INCREMENT,
	SEND,
	RECEIVE,
	STEPS
};

struct memory {
	uint64_t counter;
	uint64_t fetched;
	uint8_t written[LONGEST]; /* the source at the driver, the target at the other end */
	uint8_t read_back[LONGEST];
	struct message {
		uint64_t round;
		uint8_t bytes[LONGEST];
	} out, in;
};

struct greeting {
	uint32_t from, from_life, to_life, rkey;
	uint64_t addr, key;
};

struct link {
	LIST_ENTRY(link) entry;
	uint64_t serial;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct memory *memory;
	bool drives;
	unsigned peer;
	uint32_t peer_life;
	uint32_t overstays; /* of both ends, when it was made */
	struct target far;
	uint64_t key;
	uint64_t round;
	enum step next_send;
	unsigned completions; /* of this round */
	long long died_ms;    /* when we first saw on the board that the peer had */
};

static LIST_HEAD(, link) links;
static struct link *driven[WORKERS];
static struct rdma_event_channel *cm_channel;
static struct ibv_cq *link_cq;

static struct sockaddr_in address_of_worker(unsigned worker)
{
	const char *const hosts[] = { board->two_hosts ? "10.77.0.1" : "127.0.0.1", "10.77.0.2" };

	return (struct sockaddr_in){
		AF_INET, htons(FIRST_PORT + worker), { inet_addr(hosts[host_of(worker)]) }, { 0 }
	};
}

/* A stop that is still going on counts as one to come. */
static uint32_t overstays_with(unsigned peer, bool finished_only)
{
	uint32_t mask = finished_only ? ~1U : ~0U;

	return (board->posts[self].overstays & mask) + (board->posts[peer].overstays & mask);
}

static bool is_remote(const struct link *link)
{
	return host_of(link->peer) != host_of(self);
}

static struct link *new_link(unsigned peer, uint32_t peer_life)
{
	static uint64_t serials;
	struct link *link = MADE(malloc(sizeof(*link)));

	*link = (struct link){
		.serial = ++serials, .peer = peer, .peer_life = peer_life, .overstays = overstays_with(peer, true)
	};
	link->memory = mmap(NULL, sizeof(struct memory), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(link->memory != MAP_FAILED);
	link->mr = MADE(ibv_reg_mr(here.pd, link->memory, sizeof(struct memory), ACCESS_ALL));
	LIST_INSERT_HEAD(&links, link, entry);
	return link;
}

static void drop(struct link *link)
{
	if (driven[link->peer] == link)
		driven[link->peer] = NULL;
	if (link->id->qp)
		rdma_destroy_qp(link->id);
	OK(rdma_destroy_id(link->id));
	OK(ibv_dereg_mr(link->mr));
	OK(munmap(link->memory, sizeof(struct memory)));
	LIST_REMOVE(link, entry);
	free(link);
}

/* Only a death may end a link, or between hosts a very long stop. */
static void ended(struct link *link, const char *how, int status)
{
	bool overstayed = is_remote(link) && overstays_with(link->peer, false) != link->overstays;

	if (!has_died(link->peer, link->peer_life) && !overstayed && !has_died(self, own_life))
		FAIL("the link %s living worker %u ended in round %llu: %s (%d)", link->drives ? "to" : "from",
		     link->peer, (unsigned long long)link->round, how, status);
	drop(link);
}

static struct ibv_sge sge_of(const struct link *link, const void *bytes, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)bytes, (uint32_t)length, link->mr->lkey };
}

static uint64_t id_of(const struct link *link, enum step step)
{
	return link->serial << STEP_BITS | step;
}

static void expect_message(const struct link *link)
{
	post_recv(link->id->qp, id_of(link, RECEIVE), sge_of(link, &link->memory->in, sizeof(struct message)));
}

static uint64_t key_of(const struct link *link, enum step step)
{
	return sv_mix(link->key + link->round * STEPS + step);
}

static uint32_t length_of(const struct link *link, enum step step)
{
	return length_for(key_of(link, step), LONGEST);
}

static void start_round(struct link *link)
{
	struct memory *memory = link->memory;
	struct ibv_qp *qp = link->id->qp;
	struct target written = offset_by(link->far, offsetof(struct memory, written));
	uint32_t length = length_of(link, WRITE);

	fill(memory->written, length, (unsigned)key_of(link, WRITE));
	fill(memory->out.bytes, length_of(link, SEND), (unsigned)key_of(link, SEND));
	memory->out.round = link->round;
	link->next_send = WRITE;
	link->completions = 0;
	expect_message(link);
	OK(post(qp, rdma_request(IBV_WR_RDMA_WRITE, id_of(link, WRITE), written),
		sge_of(link, memory->written, length)));
	OK(post(qp, rdma_request(IBV_WR_RDMA_READ, id_of(link, READ), written),
		sge_of(link, memory->read_back, length)));
	OK(post(qp, rdma_request(IBV_WR_ATOMIC_FETCH_AND_ADD, id_of(link, INCREMENT), link->far),
		sge_of(link, &memory->fetched, sizeof(uint64_t))));
	OK(post(qp, request(IBV_WR_SEND, id_of(link, SEND)),
		sge_of(link, &memory->out, sizeof(uint64_t) + length_of(link, SEND))));
}

static void check_as_driver(struct link *link, enum step step)
{
	const struct memory *memory = link->memory;

	if (step != RECEIVE)
		EQ(step, link->next_send++);
	if (step == READ)
		CHECK(filled(memory->read_back, length_of(link, WRITE), (unsigned)key_of(link, WRITE)));
	if (step == INCREMENT)
		EQ(memory->fetched, link->round);
	if (step == RECEIVE)
		EQ(memory->in.round, link->round);
	if (++link->completions < STEPS)
		return;
	board->posts[self].bytes += 2 * length_of(link, WRITE) + length_of(link, SEND);
	board->posts[self].rounds[link->peer]++;
	link->round++;
	start_round(link);
}

static void check_and_answer(struct link *link, uint32_t received)
{
	struct memory *memory = link->memory;
	struct ibv_send_wr answer = request(IBV_WR_SEND, id_of(link, SEND));

	EQ(memory->in.round, link->round);
	EQ(received, sizeof(uint64_t) + length_of(link, SEND));
	CHECK(filled(memory->in.bytes, length_of(link, SEND), (unsigned)key_of(link, SEND)));
	CHECK(filled(memory->written, length_of(link, WRITE), (unsigned)key_of(link, WRITE)));
	EQ(memory->counter, link->round + 1);
	expect_message(link);
	answer.send_flags |= IBV_SEND_INLINE;
	OK(post(link->id->qp, answer, sge_of(link, &link->round, sizeof(uint64_t))));
	link->round++;
}

void links_on_completion(const struct ibv_wc *wc)
{
	enum step step = wc->wr_id % (1 << STEP_BITS);
	struct link *link;

	LIST_FOREACH (link, &links, entry) {
		if (link->serial == wc->wr_id >> STEP_BITS)
			break;
	}
	if (!link)
		return;
	if (wc->status != IBV_WC_SUCCESS) {
		if (wc->status != IBV_WC_RETRY_EXC_ERR && wc->status != IBV_WC_WR_FLUSH_ERR)
			FAIL("step %d with worker %u: %s", step, link->peer, ibv_wc_status_str(wc->status));
		ended(link, ibv_wc_status_str(wc->status), (int)step);
	} else if (link->drives) {
		check_as_driver(link, step);
	} else if (step == RECEIVE) {
		check_and_answer(link, wc->byte_len);
	}
}

static void greet(struct link *link, int (*send)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct ibv_qp_init_attr attr = {
		.send_cq = link_cq, .recv_cq = link_cq, .qp_type = IBV_QPT_RC, .cap = { 64, 2, 1, 1, sizeof(uint64_t) }
	};
	struct greeting greeting = {
		self, own_life, link->peer_life, link->mr->rkey, (uintptr_t)link->memory, link->key
	};
	struct rdma_conn_param param = { &greeting, sizeof(greeting), 2, 2, .retry_count = 7, .rnr_retry_count = 7 };
	uint8_t timeout = ACK_TIMEOUT;

	OK(rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof(timeout)));
	OK(rdma_create_qp(link->id, here.pd, &attr));
	if (!link->drives)
		expect_message(link);
	if (send(link->id, &param) != 0)
		ended(link, "could not greet", errno);
}

static void take_request(struct rdma_cm_id *id, const struct greeting *greeting)
{
	/* A request that was sent again may find a later life at the port. */
	if (greeting->to_life != own_life) {
		rdma_reject(id, NULL, 0);
		OK(rdma_destroy_id(id));
		return;
	}
	struct link *link = new_link(greeting->from, greeting->from_life);

	link->id = id;
	link->key = greeting->key;
	id->context = link;
	greet(link, rdma_accept);
}

void links_on_event(struct rdma_cm_event *event)
{
	struct rdma_cm_event copy = *event;
	struct link *link = event->id->context;
	struct greeting greeting = { 0 };

	if (copy.param.conn.private_data && copy.param.conn.private_data_len >= sizeof(greeting))
		memcpy(&greeting, copy.param.conn.private_data, sizeof(greeting));
	OK(rdma_ack_cm_event(event));
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_request(copy.id, &greeting);
	} else if (copy.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		OK(rdma_resolve_route(link->id, HANG_MS));
	} else if (copy.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		greet(link, rdma_connect);
	} else if (copy.event != RDMA_CM_EVENT_ESTABLISHED) {
		ended(link, rdma_event_str(copy.event), copy.status);
	} else if (link->drives) {
		link->far = (struct target){ greeting.addr, greeting.rkey };
		start_round(link);
	}
}

static void connect_to(unsigned peer, uint32_t life)
{
	struct sockaddr_in address = address_of_worker(peer);
	struct link *link = new_link(peer, life);

	driven[peer] = link;
	link->drives = true;
	link->key = sv_mix(board->seed + sv_mix((uint64_t)own_life << 32 | life) + self * WORKERS + peer);
	OK(rdma_create_id(cm_channel, &link->id, link, RDMA_PS_TCP));
	OK(rdma_resolve_addr(link->id, NULL, (struct sockaddr *)&address, HANG_MS));
}

/* From another host, as with hardware, only a request that goes unanswered tells of a death. */
static void await_news_of_death(struct link *link)
{
	bool has_request = link->drives && link->far.addr && link->next_send <= SEND;

	if (driven[link->peer] == link)
		driven[link->peer] = NULL;
	if (!link->died_ms)
		link->died_ms = now_ms();
	if (is_remote(link) && !has_request)
		drop(link);
	else if (now_ms() - link->died_ms > HANG_MS / 2)
		FAIL("nothing told of the death of worker %u, in round %llu of a link %s it", link->peer,
		     (unsigned long long)link->round, link->drives ? "to" : "from");
}

void links_tend(void)
{
	for (struct link *link = LIST_FIRST(&links), *next; link; link = next) {
		next = LIST_NEXT(link, entry);
		if (has_died(link->peer, link->peer_life))
			await_news_of_death(link);
	}
	for (unsigned peer = 0; peer < WORKERS; peer++) {
		uint32_t life = board->posts[peer].listening;

		if (peer != self && !driven[peer] && !has_died(peer, life))
			connect_to(peer, life);
	}
}

void links_open(struct rdma_event_channel *channel, struct ibv_cq *cq)
{
	struct sockaddr_in address = address_of_worker(self);
	struct rdma_cm_id *listener;

	cm_channel = channel;
	link_cq = cq;
	OK(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(listener, (struct sockaddr *)&address));
	OK(rdma_listen(listener, 1024));
	board->posts[self].listening = own_life;
}
