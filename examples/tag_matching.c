/* Tag matching: an eager message, a rendezvous, and a message that comes before its receive. */
#include "loopback.h"

#include <endian.h>
#include <infiniband/tm_types.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
	TEXT = 64,
};

struct message {
	struct ibv_tmh tmh;
	union {
		char text[TEXT];    /* eager */
		struct ibv_rvh rvh; /* rendezvous */
	};
};

/* One region covers every buffer. */
static struct {
	struct message outgoing, fin; /* the sender's */
	char offered[TEXT];
	struct message unexpected; /* the receiver's */
	char tagged[TEXT];
} memory;

static struct ibv_mr *mr;
static struct ibv_qp *sender;
static struct ibv_srq *srq;
static struct ibv_cq_ex *tag_cq;
static uint32_t unexpected_count; /* how many unexpected messages software has dealt with */

static struct ibv_sge piece(void *bytes, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)bytes, length, mr->lkey };
}

static void set_up(void)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = 16, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO };
	struct ibv_srq_init_attr_ex srq_attr = {
		.attr = { .max_wr = 64, .max_sge = 1 },
		.comp_mask =
			IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = pd,
		.tm_cap = { .max_num_tags = 16, .max_ops = 16 },
	};
	struct ibv_qp_init_attr qp_attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct ibv_qp *receiver;

	mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	tag_cq = ibv_create_cq_ex(pd->context, &cq_attr);
	require(mr && tag_cq, "making the region and the CQ");
	srq_attr.cq = ibv_cq_ex_to_cq(tag_cq);
	srq = ibv_create_srq_ex(pd->context, &srq_attr);
	require(srq, "ibv_create_srq_ex");

	/* The sender is an ordinary RC QP. The receiver needs no queues of its own. */
	qp_attr.send_cq = qp_attr.recv_cq = ibv_create_cq(pd->context, 16, NULL, NULL, 0);
	sender = ibv_create_qp(pd, &qp_attr);
	qp_attr = (struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_RC, .send_cq = srq_attr.cq, .recv_cq = srq_attr.cq, .srq = srq
	};
	receiver = ibv_create_qp(pd, &qp_attr);
	require(sender && receiver, "ibv_create_qp");
	connect_qp(sender, receiver->qp_num);
	connect_qp(receiver, sender->qp_num);
}

/* ---- The sender: the headers are just payload ---- */

static void send_message(enum ibv_tmh_op opcode, uint64_t tag, size_t body)
{
	struct ibv_sge sge = piece(&memory.outgoing, sizeof(struct ibv_tmh) + body);
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 }, *bad;

	memory.outgoing.tmh = (struct ibv_tmh){ .opcode = opcode, .tag = htobe64(tag) };
	require(!ibv_post_send(sender, &wr, &bad), "ibv_post_send");
	wait_for(sender->send_cq);
}

static void send_eager(uint64_t tag, const char *text)
{
	snprintf(memory.outgoing.text, TEXT, "%s", text);
	send_message(IBV_TMH_EAGER, tag, strlen(memory.outgoing.text) + 1);
}

/* Says where the data is, and waits for the FIN that says it has been read. */
static void send_by_rendezvous(uint64_t tag, const char *text)
{
	struct ibv_sge sge = piece(&memory.fin, sizeof(memory.fin));
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	require(!ibv_post_recv(sender, &wr, &bad), "ibv_post_recv");
	snprintf(memory.offered, TEXT, "%s", text);
	memory.outgoing.rvh = (struct ibv_rvh){ htobe64((uintptr_t)memory.offered), htobe32(mr->rkey), htobe32(TEXT) };
	send_message(IBV_TMH_RNDV, tag, sizeof(struct ibv_rvh));
	wait_for(sender->recv_cq);
	require(memory.fin.tmh.opcode == IBV_TMH_FIN, "getting a FIN");
}

/* ---- The receiver ---- */

/* Every operation reports the count, which tells the device whether software has caught up. */
static void post_operation(struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad;

	wr->flags = IBV_OPS_TM_SYNC;
	wr->tm.unexpected_cnt = unexpected_count;
	require(!ibv_post_srq_ops(srq, wr, &bad), "ibv_post_srq_ops");
}

static uint32_t expect_tag(uint64_t tag)
{
	struct ibv_sge sge = piece(memory.tagged, TEXT);
	struct ibv_ops_wr add = {
		.opcode = IBV_WR_TAG_ADD,
		.tm.add = { .sg_list = &sge, .num_sge = 1, .tag = tag, .mask = UINT64_MAX },
	};

	post_operation(&add);
	return add.tm.handle;
}

static void post_untagged_buffer(void)
{
	struct ibv_sge sge = piece(&memory.unexpected, sizeof(memory.unexpected));
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	require(!ibv_post_srq_recv(srq, &wr, &bad), "ibv_post_srq_recv");
}

/*
 * The message passed the list before the entry was added, so the device holds the entry back and software must match
 * it. With no entry for it, a real program would keep the message for a later receive and post a SYNC.
 */
static void match_in_software(uint64_t tag, uint32_t handle)
{
	struct ibv_ops_wr del = { .opcode = IBV_WR_TAG_DEL, .tm.handle = handle };

	require(be64toh(memory.unexpected.tmh.tag) == tag, "finding the entry for an unexpected message");
	memcpy(memory.tagged, memory.unexpected.text, TEXT);
	unexpected_count++;
	post_operation(&del);
	post_untagged_buffer();
	printf("software matched tag %" PRIu64 "\n", tag);
}

/* Takes completions until the entry's data is in its buffer. */
static void receive(uint64_t tag, uint32_t handle)
{
	unsigned flags;

	do {
		struct ibv_wc_tm_info info;

		while (ibv_start_poll(tag_cq, &(struct ibv_poll_cq_attr){ 0 }))
			continue;
		require(tag_cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(tag_cq) == IBV_WC_TM_RECV, "receiving");
		flags = ibv_wc_read_wc_flags(tag_cq) & (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID);
		ibv_wc_read_tm_info(tag_cq, &info);
		ibv_end_poll(tag_cq);
		if (flags & IBV_WC_TM_MATCH)
			printf("the device matched tag %" PRIu64 "\n", info.tag);
		if (!flags)
			match_in_software(tag, handle);
	} while (flags == IBV_WC_TM_MATCH); /* a rendezvous reports the match first, and the data later */
	printf("  %s\n", memory.tagged);
}

int main(void)
{
	uint32_t handle;

	set_up();
	post_untagged_buffer();

	handle = expect_tag(1);
	send_eager(1, "eager: straight into the tagged buffer");
	receive(1, handle);

	send_eager(2, "unexpected: copied from an untagged buffer");
	handle = expect_tag(2);
	receive(2, handle);

	handle = expect_tag(3);
	send_by_rendezvous(3, "rendezvous: read by the device");
	receive(3, handle);
	return 0;
}
