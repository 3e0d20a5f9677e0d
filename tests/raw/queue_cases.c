/* What a raw QP or a work queue does with a frame: offloads, RSS, pacing and failures. */
#include "raw/frames.h"

TEST(completions_have_the_stripped_vlan_and_the_rules_tag)
{
	struct ibv_cq_ex *cq = extended_cq(IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG, 0);
	struct ibv_qp *sender = raw_qp(NULL, 0), *strips = receiver(ibv_cq_ex_to_cq(cq), IBV_QP_CREATE_CVLAN_STRIPPING),
		      *keeps = receiver(NULL, 0);

	RULE(strips, .vlan = 5, .tag = 0xabcdef);
	RULE(keeps, .vlan = 5);
	SEND(sender, .vlan = 6);
	SEND(sender, .port = 0);
	SEND(sender, .vlan = 0x6005);
	EQ(DONE(keeps->recv_cq, RAW_DEPTH).byte_len, FRAME + 4);
	CHECK(!memcmp(here.rx + (size_t)RAW_DEPTH * SLOT, here.tx, FRAME + 4));
	CHECK(start_batch(cq, WAIT_MS));
	EQ(ibv_wc_read_cvlan(cq), 0x6005);
	EQ(ibv_wc_read_flow_tag(cq), 0xabcdef);
	EQ(ibv_wc_read_byte_len(cq), FRAME);
	EQ(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	CHECK(!memcmp(here.rx, here.tx, 12) && !memcmp(here.rx + 12, here.tx + 16, FRAME - 12));
}

TEST(checksums_are_filled_in_on_request_and_checked)
{
	struct ibv_qp *sender = raw_qp(NULL, 0), *qp = receiver(NULL, 0);
	uint32_t length = write_frame((struct shape_of_frame){ .tcp = true });

	RULE(qp, .port = 0);
	send_written(sender, length, 0);
	EQ(DONE(qp->recv_cq, 0).wc_flags, 0);
	send_written(sender, length, IBV_SEND_IP_CSUM | IBV_SEND_INLINE);
	EQ(DONE(qp->recv_cq, 1).wc_flags, IBV_WC_IP_CSUM_OK);
	CHECK(!memcmp(here.rx, here.tx, length)); /* the program's buffer is as it was */
	memcpy(here.tx, here.rx + SLOT, length);
	send_written(sender, length, 0);
	EQ(DONE(qp->recv_cq, 2).wc_flags, IBV_WC_IP_CSUM_OK);
	here.tx[length - 1] ^= 1;
	send_written(sender, length, 0);
	EQ(DONE(qp->recv_cq, 3).wc_flags, 0);
}

TEST(a_frame_of_the_wrong_length_fails_its_request_or_its_receive)
{
	struct ibv_qp *sender = raw_qp(NULL, 0), *qp = raw_qp(NULL, 0);

	RULE(qp, .port = 0);
	post_recv(qp, 1, span(here.rx_mr, 0, FRAME - 1));
	post_recv(qp, 2, rx_slot(1));
	SEND(sender, .port = 1);
	EXPECT(qp->recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	FLUSHED(qp->recv_cq, 2);
	EQ(post(sender, request(IBV_WR_RDMA_WRITE, 3), tx_span(FRAME)), EINVAL);
	OK(post(sender, request(IBV_WR_SEND, 4), tx_span(13)));
	EXPECT(here.cq, 4, IBV_WC_LOC_LEN_ERR);
	SAID("the frame has 13 bytes");
	EQ(state_of(sender), IBV_QPS_SQE);
}

PAIR_TEST(a_stream_arrives_whole_and_in_order)
{
	enum {
		FRAMES = 20000
	};
	struct ibv_qp *qp = receiver(NULL, 0);

	if (am(B))
		RULE(qp, .port = 0);
	meet();
	for (unsigned port = 1; port <= FRAMES; port++) {
		if (am(A)) {
			SEND(qp, .port = (uint16_t)port);
		} else {
			EQ(next_port(qp), port);
			post_recv(qp, (port - 1) % RAW_DEPTH, rx_slot((port - 1) % RAW_DEPTH));
		}
		if (port % RAW_DEPTH == 0)
			meet();
	}
	meet();
}

TEST(a_rate_limit_holds_frames_back)
{
	struct ibv_qp *qp = raw_qp(NULL, 0);
	struct ibv_qp_attr attr;

	OK(ibv_modify_qp_rate_limit(qp, &(struct ibv_qp_rate_limit_attr){ .rate_limit = 80 })); /* a frame in 10 ms */
	OK(ibv_query_qp(qp, &attr, IBV_QP_RATE_LIMIT, &(struct ibv_qp_init_attr){ 0 }));
	EQ(attr.rate_limit, 80);
	long long start = now_ms();

	for (unsigned i = 0; i < 21; i++)
		SEND(qp, .port = 1);
	CHECK(now_ms() - start >= 195);
}

static struct ibv_wq *work_queue(struct ibv_cq *cq)
{
	struct ibv_wq_init_attr attr = { .max_wr = RAW_DEPTH, .max_sge = 1, .pd = here.pd, .cq = cq };
	struct ibv_wq *wq = MADE(ibv_create_wq(here.ctx, &attr));
	struct ibv_sge sge = rx_slot(0);
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	OK(ibv_modify_wq(wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY }));
	for (unsigned i = 0; i < RAW_DEPTH; i++)
		OK(ibv_post_wq_recv(wq, &wr, &bad));
	return wq;
}

static struct ibv_qp *rss_qp(struct ibv_rwq_ind_table *table, uint8_t key_length)
{
	uint8_t key[40] = { [7] = 0x02 }; /* so the hash is odd exactly if the source address is */
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = here.pd,
		.rwq_ind_tbl = table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, key_length, key, IBV_RX_HASH_SRC_IPV4 },
	};

	return ibv_create_qp_ex(here.ctx, &attr);
}

TEST(rss_spreads_frames_over_work_queues)
{
	struct ibv_cq *cq = plain_cq(4 * RAW_DEPTH);
	struct ibv_wq *queues[] = { work_queue(cq), work_queue(cq) };
	struct ibv_rwq_ind_table *table =
		MADE(ibv_create_rwq_ind_table(here.ctx, &(struct ibv_rwq_ind_table_init_attr){ 1, queues, 0 }));
	struct ibv_qp *sender = raw_qp(NULL, 0), *qp = MADE(rss_qp(table, 40));
	struct ibv_flow *flow = RULE(qp, .port = 0);

	REFUSED(rss_qp(table, 39), EINVAL);
	for (uint8_t host = 0; host < 8; host++) {
		SEND(sender, .host = host);
		EQ(DONE(cq, 0).qp_num, queues[host & 1]->wq_num);
	}
	SEND(sender, .host = 1, .ipv6 = true);
	EQ(DONE(cq, 0).qp_num, queues[0]->wq_num);
	EQ(try_recv(qp, 1, rx_slot(0)), EINVAL);

	OK(ibv_modify_wq(queues[1], &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_ERR }));
	EQ(FLUSHED(cq, 0).qp_num, queues[1]->wq_num);
	EQ(ibv_modify_wq(queues[1], &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY }),
	   EINVAL);
	EQ(ibv_destroy_wq(queues[0]), EBUSY);
	EQ(ibv_destroy_rwq_ind_table(table), EBUSY);
	OK(ibv_destroy_flow(flow));
	OK(ibv_destroy_qp(qp));
	OK(ibv_destroy_rwq_ind_table(table));
	OK(ibv_destroy_wq(queues[0]));
	OK(ibv_destroy_wq(queues[1]));
	OK(ibv_destroy_cq(cq));
}

TEST(a_work_queue_that_loses_a_completion_says_so_and_all_goes_with_the_context)
{
	struct ibv_wq *wq = work_queue(plain_cq(1));
	struct ibv_rwq_ind_table *table =
		MADE(ibv_create_rwq_ind_table(here.ctx, &(struct ibv_rwq_ind_table_init_attr){ 0, &wq, 0 }));
	struct ibv_qp *sender = raw_qp(NULL, 0);

	RULE(MADE(rss_qp(table, 40)), .port = 0);
	for (int i = 0; i <= wq->cq->cqe; i++)
		SEND(sender, .port = 1);
	expect_event(IBV_EVENT_CQ_ERR);
	CHECK(expect_event(IBV_EVENT_WQ_FATAL).element.wq == wq);
	OK(ibv_close_device(here.ctx));
}
