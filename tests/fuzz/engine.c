/*
 * The engine, under a script of verbs calls, forged packets, losses and time steps. Whatever happens, nothing is stored
 * outside a live key, and each request completes at most once, sends in order.
 */
#include "fuzz.h"
#include "sim/world.h"

#include <endian.h>

#define BUFFER_BYTES 8192
#define MOST_ACTIONS 200

struct end {
	struct sim_node *node;
	struct sv_qp *qp;
	struct sv_srq *srq;
	struct sv_mw *window;
	struct sim_buffer *buffer, *doomed;
	uint32_t lkeys[2], rkeys[3];
	uint8_t *left_behind; /* the doomed buffer's bytes, once it is deregistered */
	uint64_t last_send;
};

static struct fuzz_input input;
static struct sim *sim;
static struct end ends[2];
static struct ibv_ah *ah;
static uint64_t next_wr_id;
static bool completed[MOST_ACTIONS + 1];

static uint32_t take(unsigned bytes)
{
	return (uint32_t)fuzz_take(&input, bytes);
}

/* Usually one of the right values, since chance would never find a key. */
static uint32_t one_of(const uint32_t *values, size_t count)
{
	uint32_t choice = take(1);

	return choice < 240 ? values[choice % count] : take(4);
}

static uint32_t take_length(void)
{
	uint32_t code = take(1);

	return code < 128 ? code : code < 160 ? (code - 128) * 256 : code < 250 ? take(2) % 9000 : take(4);
}

static uint64_t take_address(const struct end *end)
{
	uint32_t code = take(1);
	uint64_t base = (code & 1 ? end->doomed : end->buffer)->sge[0].addr;

	return code < 128 ? base + (code & ~7U) : code < 250 ? base - 64 + take(2) % 9000 : fuzz_take(&input, 8);
}

static int take_sges(const struct end *end, struct ibv_sge *sge)
{
	int count = (int)((take(1) + 1) % 4);

	for (int i = 0; i < count; i++) {
		sge[i].addr = take_address(end);
		sge[i].length = take_length();
		sge[i].lkey = one_of(end->lkeys, SV_COUNT(end->lkeys));
	}
	return count;
}

static void post_send(struct end *end, struct end *peer)
{
	struct ibv_sge sge[3];
	struct ibv_send_wr wr = { .wr_id = ++next_wr_id, .sg_list = sge, .opcode = take(1) % 16 };
	uint32_t rkey = one_of(peer->rkeys, SV_COUNT(peer->rkeys));

	wr.send_flags = take(1) % 16;
	wr.num_sge = take_sges(end, sge);
	/* Inline data needs no key, so its address must be a true one. */
	for (int i = 0; (wr.send_flags & IBV_SEND_INLINE) && i < wr.num_sge; i++)
		sge[i].addr = end->buffer->sge[0].addr;
	wr.invalidate_rkey = (wr.opcode == IBV_WR_LOCAL_INV ? end : peer)->rkeys[2];
	wr.wr.atomic.remote_addr = take_address(peer);
	wr.wr.atomic.rkey = wr.wr.rdma.rkey = rkey;
	wr.qp_type.xrc.remote_srqn = peer->srq ? one_of(&peer->srq->ibv.handle, 1) : 0;
	if (end->qp->ibv.qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = ah;
		wr.wr.ud.remote_qpn = peer->qp->ibv.qp_num;
		wr.wr.ud.remote_qkey = take(1) / 200;
	} else if (wr.opcode == IBV_WR_BIND_MW) {
		wr.bind_mw.mw = &end->window->ibv;
		wr.bind_mw.rkey = end->rkeys[2];
		wr.bind_mw.bind_info.mr = end->buffer->mr;
		wr.bind_mw.bind_info.addr = take_address(end);
		wr.bind_mw.bind_info.length = take_length();
		wr.bind_mw.bind_info.mw_access_flags = take(1);
	}
	sim_post_send(end->qp, wr);
}

static void post_receive(struct end *end, sv_unused struct end *peer)
{
	struct sim_buffer list;

	list.sge_count = take_sges(end, list.sge);
	sim_post_recv(end->qp, end->srq, ++next_wr_id, &list);
}

static void operate_on_tags(struct end *end, sv_unused struct end *peer)
{
	struct ibv_sge sge[3];
	struct ibv_ops_wr wr = { .opcode = take(1) % 3 }, *bad;

	wr.flags = take(1) & IBV_OPS_TM_SYNC;
	wr.tm.unexpected_cnt = take(1) % 4;
	wr.tm.handle = take(1);
	wr.tm.add.recv_wr_id = ++next_wr_id;
	wr.tm.add.sg_list = sge;
	wr.tm.add.num_sge = take_sges(end, sge);
	wr.tm.add.tag = take(1);
	wr.tm.add.mask = take(1);
	if (end->srq)
		sv_tags_post(end->srq, &wr, &bad);
}

static void write_headers(const struct end *source, void *to)
{
	struct sv_rendezvous_headers headers = { .tmh.opcode = (uint8_t)(take(1) % 5) };

	headers.tmh.tag = htobe64(take(1));
	headers.rvh.va = htobe64(take_address(source));
	headers.rvh.rkey = htobe32(one_of(source->rkeys, SV_COUNT(source->rkeys)));
	headers.rvh.len = htobe32(take_length());
	memcpy(to, &headers, sizeof(headers));
}

static void prepare_tagged_message(struct end *end, sv_unused struct end *peer)
{
	write_headers(end, (void *)end->buffer->sge[0].addr);
}

static bool fetch_zeros(sv_unused const struct sv_pkt *pkt, sv_unused uint32_t offset, const struct iovec *to,
			unsigned count)
{
	if (take(1) > 200)
		return false;
	for (unsigned i = 0; i < count; i++)
		memset(to[i].iov_base, 0, to[i].iov_len);
	return true;
}

static void forge_packet(struct end *end, struct end *peer)
{
	struct sv_qp *qp = end->qp;
	struct sv_pkt pkt = { .opcode = (uint8_t)take(1), .src_qp = peer->qp->ibv.qp_num, .fetch = fetch_zeros };
	uint32_t traits = sv_traits[pkt.opcode];

	pkt.psn = sv_psn_add(traits & SV_IS_RESPONSE ? qp->req.unacked : qp->resp.psn, (uint32_t)(int8_t)take(1));
	pkt.flags = take(1) & (SV_PKT_ACK_REQUEST | SV_PKT_SOLICITED | (sim->link.wire ? 0 : SV_PKT_BY_REF));
	pkt.flags |= sim->link.wire ? SV_PKT_FROM_WIRE : 0;
	pkt.path = sim->link.wire || (traits & SV_HAS_DETH) ? &end->node->from_peer : NULL;
	pkt.mtu = sim->link.wire ? 0 : (uint8_t)take(1);
	pkt.syndrome = (uint8_t)take(1);
	pkt.length = take_length() % (BUFFER_BYTES + 1);
	pkt.imm = one_of(&end->rkeys[2], 1);
	pkt.srq = end->srq ? one_of(&end->srq->ibv.handle, 1) : 0;
	pkt.rkey = one_of(end->rkeys, SV_COUNT(end->rkeys));
	pkt.va = take_address(end);
	pkt.dma_length = take_length();

	uint8_t *payload = calloc(1, sv_max(pkt.length, 1));

	if (end->srq && pkt.length >= sizeof(struct sv_rendezvous_headers))
		write_headers(peer, payload);
	pkt.data = pkt.flags & SV_PKT_BY_REF ? NULL : payload;
	if (!sim_fastpath_input(qp, &pkt))
		sv_engine_input(qp, &pkt);
	sv_qp_schedule(qp);
	free(payload);
}

static void change_state(struct end *end, struct end *peer)
{
	struct ibv_qp_attr attr = { .qp_state = take(1) % (IBV_QPS_ERR + 1) };

	if (!sv_qp_modify(end->qp, &attr, IBV_QP_STATE))
		sv_engine_transmit(end->qp);
	if (end->qp->state == IBV_QPS_RESET && peer->qp->state == IBV_QPS_RESET)
		sim_connect(end->qp, peer->qp, sim_attr(IBV_MTU_256));
}

static void deregister(struct end *end, sv_unused struct end *peer)
{
	if (end->left_behind)
		return;
	fuzz_check(!sv_mr_destroy(sv_mr_of(end->doomed->mr)));
	end->left_behind = memcpy(sim_bytes(sim, BUFFER_BYTES), (void *)end->doomed->sge[0].addr, BUFFER_BYTES);
}

static void disturb_link(sv_unused struct end *end, sv_unused struct end *peer)
{
	sim->link.capacity = take(1);
	if (sim->link.wire)
		sim->link.drop_next = (int)take(1);
}

static void run_world(sv_unused struct end *end, sv_unused struct end *peer)
{
	sim->now += take(1) > 200 ? SV_SEC : 0;
	for (uint32_t steps = 1 + take(1); steps && sim_step(sim); steps--)
		;
}

static void check_completions(struct end *end)
{
	struct sv_cq *recv_cq = end->srq && end->srq->cq ? end->srq->cq : end->qp->recv_cq;
	struct ibv_wc wc;

	for (; end->qp->send_cq && sim_poll(end->qp->send_cq, &wc, NULL); end->last_send = wc.wr_id)
		fuzz_check(wc.wr_id > end->last_send && wc.wr_id <= next_wr_id);
	while (recv_cq && sim_poll(recv_cq, &wc, NULL)) {
		fuzz_check(wc.wr_id && wc.wr_id <= next_wr_id && !completed[wc.wr_id]);
		completed[wc.wr_id] = (wc.wc_flags & (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)) != IBV_WC_TM_MATCH;
	}
}

static void set_up_end(struct end *end, struct sim_node *node, enum ibv_qp_type type, int srq_type)
{
	*end = (struct end){ .node = node };
	if (srq_type >= 0)
		end->srq = sim_srq(node, (enum ibv_srq_type)srq_type, sim_cq(node), 8);
	end->qp = sim_qp(node, type, end->srq, 8);
	end->buffer = sim_buffer(node, BUFFER_BYTES, 1);
	end->doomed = sim_buffer(node, BUFFER_BYTES, 1);
	/* Unlike the canary around them, so that a store outside them shows. */
	memset((void *)end->buffer->sge[0].addr, 0, BUFFER_BYTES);
	memset((void *)end->doomed->sge[0].addr, 1, BUFFER_BYTES);
	fuzz_check(!sv_mw_create(node->pd, IBV_MW_TYPE_2, &end->window));
	end->lkeys[0] = end->buffer->mr->lkey;
	end->lkeys[1] = end->doomed->mr->lkey;
	end->rkeys[0] = end->buffer->mr->rkey;
	end->rkeys[1] = end->doomed->mr->rkey;
	end->rkeys[2] = end->window->ibv.rkey;
}

static void set_up(void)
{
	static const struct {
		enum ibv_qp_type first, second;
		int srq_type;
	} kinds[] = {
		{ IBV_QPT_RC, IBV_QPT_RC, -1 },          { IBV_QPT_RC, IBV_QPT_RC, IBV_SRQT_BASIC },
		{ IBV_QPT_RC, IBV_QPT_RC, IBV_SRQT_TM }, { IBV_QPT_UC, IBV_QPT_UC, -1 },
		{ IBV_QPT_UD, IBV_QPT_UD, -1 },          { IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, IBV_SRQT_XRC },
	};
	uint32_t kind = take(1) % SV_COUNT(kinds), link = take(1);
	struct ibv_qp_attr attr = sim_attr(IBV_MTU_256 + take(1) % 5);
	struct sv_ah *made;

	sim = sim_create(link / 4, link & 1);
	if (link & 2)
		sim_link_choose_faults(sim);
	attr.retry_cnt -= take(1) % 8;
	attr.rnr_retry -= take(1) % 8;
	attr.timeout -= take(1) % 15;
	attr.max_rd_atomic -= take(1) % 17;
	attr.max_dest_rd_atomic -= take(1) % 17;
	set_up_end(&ends[0], &sim->nodes[0], kinds[kind].first, -1);
	set_up_end(&ends[1], &sim->nodes[1], kinds[kind].second, kinds[kind].srq_type);
	sim_connect(ends[0].qp, ends[1].qp, attr);
	attr.ah_attr.grh.dgid.raw[0] = 0xfe;
	fuzz_check(!sv_ah_create(sim->nodes[0].pd, &attr.ah_attr, &made));
	ah = &made->ibv;
	next_wr_id = 0;
	memset(completed, 0, sizeof(completed));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(struct end * end, struct end * peer) = {
		run_world,    post_send,  post_receive, forge_packet, operate_on_tags, prepare_tagged_message,
		change_state, deregister, disturb_link, run_world,    post_send,
	};

	input = (struct fuzz_input){ data, size };
	set_up();
	for (unsigned count = 0; input.size && count < MOST_ACTIONS; count++) {
		uint32_t code = take(1);

		actions[code / 2 % SV_COUNT(actions)](&ends[code & 1], &ends[!(code & 1)]);
		check_completions(&ends[0]);
		check_completions(&ends[1]);
	}
	for (const struct end *end = ends; end < ends + 2; end++) {
		fuzz_check(sim_buffer_clean_after(end->buffer, BUFFER_BYTES));
		fuzz_check(sim_buffer_clean_after(end->doomed, BUFFER_BYTES));
		fuzz_check(!end->left_behind || sim_buffer_begins(end->doomed, end->left_behind, BUFFER_BYTES));
	}
	sim_destroy(sim);
	return 0;
}
