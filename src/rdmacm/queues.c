/* The QP, SRQ and CQs that an id makes for the program, and the QP's moves from state to state. */
#include "rdmacm/rdmacm.h"

#include <string.h>

static bool is_in_use(struct ibv_cq *cq)
{
	sv_rdmacm->enter_to_release();

	bool in_use = sv_rdmacm->cq_in_use(cq);

	sv_rdmacm->leave(NULL, 0);
	return in_use;
}

/* A program that reuses its attributes, as cmtime does, has given this CQ to other QPs. It is then the program's. */
static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	bool gone = !*cq || (!is_in_use(*cq) && !ibv_destroy_cq(*cq));

	if (gone && *channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

static void destroy_cqs(struct rdma_cm_id *id)
{
	/* An XRC target's CQ is its SRQ's, and goes with that. */
	if (id->qp_type == IBV_QPT_XRC_RECV && id->srq)
		return;
	/* Programs may put one CQ or channel of their own in both places. */
	if (id->send_cq == id->recv_cq)
		id->send_cq = NULL;
	if (id->send_cq_channel == id->recv_cq_channel)
		id->send_cq_channel = NULL;
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

static int create_cq(struct rdma_cm_id *id, uint32_t size, struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, (int)size, id, *channel, 0) : NULL;
	if (*cq)
		return 0;

	int error = errno;

	destroy_cq(cq, channel);
	return sv_rdmacm_from_verb(error);
}

/* A CQ and its channel, while it is not certain that the id will keep them. */
struct new_cq {
	struct ibv_cq *cq;
	struct ibv_comp_channel *channel;
};

/* Leaves in *chosen the program's CQ, or else the id's, or else a new one if the queue has any depth. */
static int choose_cq(struct rdma_cm_id *id, struct ibv_cq **chosen, struct ibv_cq *own, uint32_t depth,
		     struct new_cq *made)
{
	int error = *chosen || own || !depth ? 0 : create_cq(id, depth, &made->cq, &made->channel);

	if (!*chosen)
		*chosen = own ? own : made->cq;
	return error;
}

/* Gives a new CQ to the id, or on failure destroys it and takes it out of the program's attributes again. */
static void keep_or_destroy_cq(struct new_cq *made, int error, struct ibv_cq **chosen, struct ibv_cq **cq,
			       struct ibv_comp_channel **channel)
{
	if (!made->cq)
		return;
	if (error) {
		destroy_cq(&made->cq, &made->channel);
		*chosen = NULL;
	} else {
		*cq = made->cq;
		*channel = made->channel;
	}
}

static int move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;
	int error = sv_rdmacm->init_qp_attr(id, &attr, &mask);

	return error ? error : sv_rdmacm_from_verb(ibv_modify_qp(qp, &attr, mask));
}

static int move_qp_up_to(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state last)
{
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; !error && state <= last; state++)
		error = move_qp(id, qp, state);
	return error;
}

/* INIT is entered a second time, since the rights depend on what the peer asked for. */
int sv_rdmacm_start_qp(struct rdma_cm_id *id)
{
	return id->qp ? move_qp_up_to(id, id->qp, IBV_QPS_RTS) : 0;
}

int sv_rdmacm_fail_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	return id->qp ? sv_rdmacm_from_verb(ibv_modify_qp(id->qp, &attr, IBV_QP_STATE)) : 0;
}

static int complete_qp_attr(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	if (id->qp)
		return sv_refuse(sv_rdmacm->why(), SV_CM_STATE, "id %p has QP %u already", (void *)id, id->qp->qp_num);
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (attr->pd && attr->pd->context->device != id->verbs->device)
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT,
				 "the PD is %s's, but the id's address belongs to %s; allocate the PD from id->verbs",
				 attr->pd->context->device->name, id->verbs->device->name);
	if (attr->pd && attr->pd->context != id->verbs)
		return sv_refuse(
			sv_rdmacm->why(), SV_BAD_ARGUMENT,
			"the PD is from another context of %s, and must be from id->verbs, and not from the program's "
			"own ibv_open_device",
			id->verbs->device->name);
	if ((id->send_cq && attr->send_cq && id->send_cq != attr->send_cq) ||
	    (id->recv_cq && attr->recv_cq && id->recv_cq != attr->recv_cq))
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT,
				 "send_cq or recv_cq differs from the one that the id has");
	if (!attr->srq)
		attr->srq = id->srq;
	if (id->qp_type != IBV_QPT_XRC_RECV || ((attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) && attr->xrcd))
		return 0;

	int error = sv_rdmacm_shared_xrcd(id, &attr->xrcd);

	if (!error)
		attr->comp_mask |= IBV_QP_INIT_ATTR_XRCD;
	return error;
}

static void destroy_qp(void *qp)
{
	ibv_destroy_qp(qp);
}

static int create_ready_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = ibv_create_qp_ex(id->verbs, attr);

	if (!qp)
		return sv_rdmacm_from_verb(errno);

	int error = move_qp_up_to(id, qp, id->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT);

	if (error) {
		struct sv_why why = *sv_rdmacm->why();

		sv_rdmacm->unlocked(destroy_qp, qp);
		*sv_rdmacm->why() = why;
		return error;
	}
	id->qp = qp;
	id->pd = attr->pd;
	return 0;
}

static int create_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct new_cq send = { 0 }, recv = { 0 };
	int error = sv_rdmacm_need_device(id);

	if (!error)
		error = complete_qp_attr(id, attr);
	if (!error)
		error = choose_cq(id, &attr->recv_cq, id->recv_cq, attr->cap.max_recv_wr, &recv);
	if (!error)
		error = choose_cq(id, &attr->send_cq, id->send_cq, attr->cap.max_send_wr, &send);
	if (!error)
		error = create_ready_qp(id, attr);
	keep_or_destroy_cq(&recv, error, &attr->recv_cq, &id->recv_cq, &id->recv_cq_channel);
	keep_or_destroy_cq(&send, error, &attr->send_cq, &id->send_cq, &id->send_cq_channel);
	return error;
}

/* The extended attributes begin with the plain ones, though its padding is their comp_mask. */
#define PLAIN_QP_ATTR_BYTES offsetof(struct ibv_qp_init_attr_ex, comp_mask)

int sv_rdmacm_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	memcpy(&extended, attr, PLAIN_QP_ATTR_BYTES);

	int error = create_qp(id, &extended);

	memcpy(attr, &extended, PLAIN_QP_ATTR_BYTES);
	return error;
}

SV_EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_create_qp(id, pd, qp_init_attr));
}

SV_EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : create_qp(id, qp_init_attr));
}

/* Destroying a queue waits for its events to be acknowledged, so these two run without the lock. */
SV_EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	sv_rdmacm->enter_to_release();

	/* From here on no event handled in another thread touches it. */
	struct ibv_qp *qp = id->qp;

	id->qp = NULL;
	sv_rdmacm_end(__func__, 0);
	if (qp)
		ibv_destroy_qp(qp);
	destroy_cqs(id);
}

SV_EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
	/* A QP that uses the id's CQs takes them along when it goes. */
	if (!id->qp || id->qp_type == IBV_QPT_XRC_RECV)
		destroy_cqs(id);
}

static int complete_xrc_srq_attr(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr, struct new_cq *made)
{
	int error = 0;

	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD) || !attr->xrcd)
		error = sv_rdmacm_shared_xrcd(id, &attr->xrcd);
	if (error)
		return error;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ))
		attr->cq = NULL;
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	return choose_cq(id, &attr->cq, NULL, attr->attr.max_wr, made);
}

static int create_srq(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	struct new_cq made = { 0 };
	struct ibv_srq *srq = NULL;

	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "comp_mask lacks IBV_SRQ_INIT_ATTR_TYPE");

	int error = sv_rdmacm_need_device(id);

	if (error)
		return error;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
	if (attr->srq_type == IBV_SRQT_XRC)
		error = complete_xrc_srq_attr(id, attr, &made);
	if (!error && !(srq = ibv_create_srq_ex(id->verbs, attr)))
		error = sv_rdmacm_from_verb(errno);
	/* An XRC target that was made with a receive depth has a CQ that nothing uses, and this one replaces it. */
	if (!error && made.cq && id->qp_type == IBV_QPT_XRC_RECV && !id->srq)
		destroy_cq(&id->recv_cq, &id->recv_cq_channel);
	keep_or_destroy_cq(&made, error, &attr->cq, &id->recv_cq, &id->recv_cq_channel);
	if (!error)
		id->srq = srq;
	return error;
}

SV_EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {
		.srq_context = attr->srq_context,
		.attr = attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
		.pd = pd,
	};
	int error = sv_rdmacm_begin_on(__func__, id);

	if (!error)
		error = create_srq(id, &extended);
	attr->attr = extended.attr;
	return sv_rdmacm_end(__func__, error);
}

SV_EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : create_srq(id, attr));
}
