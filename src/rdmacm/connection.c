/* Listening, connecting, accepting and disconnecting, with the id's QP taken through its states on the way. */
#include "rdmacm/rdmacm.h"

/* What a NULL conn_param stands for. */
static const struct rdma_conn_param default_param = {
	.responder_resources = RDMA_MAX_RESP_RES,
	.initiator_depth = RDMA_MAX_INIT_DEPTH,
	.retry_count = 7,
	.rnr_retry_count = 7,
};

static int complete_param(struct rdma_cm_id *id, const struct rdma_conn_param *given, struct rdma_conn_param *param)
{
	*param = given ? *given : default_param;
	if (id->qp) {
		param->qp_num = id->qp->qp_num;
		param->srq = id->qp->srq != NULL;
	} else if (!given && id->ps == RDMA_PS_TCP) {
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT,
				 "the id has no QP, so conn_param must give a qp_num, and it is NULL");
	}
	return 0;
}

SV_EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm->listen(id, backlog));
}

SV_EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	struct rdma_conn_param param;
	int error = sv_rdmacm_begin_on(__func__, id);

	if (!error)
		error = complete_param(id, conn_param, &param);
	if (!error)
		error = sv_rdmacm->connect(id, &param);
	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_complete(id));
}

static int send_reply(struct rdma_cm_id *id, const struct rdma_conn_param *param)
{
	int error = sv_rdmacm->accept(id, param);

	if (error) {
		struct sv_why why = *sv_rdmacm->why();

		sv_rdmacm_fail_qp(id);
		*sv_rdmacm->why() = why;
	}
	return error;
}

SV_EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	struct rdma_conn_param param;
	int error = sv_rdmacm_begin_on(__func__, id);

	if (!error)
		error = complete_param(id, conn_param, &param);
	if (!error)
		error = sv_rdmacm->prepare_accept(id, &param);
	if (!error && id->qp_type != IBV_QPT_UD)
		error = sv_rdmacm_start_qp(id);
	if (!error)
		error = send_reply(id, &param);
	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_complete(id));
}

SV_EXPORT int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm->reject(id, private_data, private_data_len, false));
}

SV_EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm->reject(id, private_data, private_data_len, true));
}

static int begin_without_qp(const char *call, const struct rdma_cm_id *id)
{
	int error = sv_rdmacm_begin_on(call, id);

	if (!error && (!id || id->qp))
		error = sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT,
				  "this is for an id whose QP the program owns, not one made by rdma_create_qp");
	return error;
}

SV_EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	int error = begin_without_qp(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm->establish(id));
}

SV_EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm->notify(id, event));
}

SV_EXPORT int rdma_disconnect(struct rdma_cm_id *id)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	if (!error)
		error = sv_rdmacm_fail_qp(id);
	if (!error)
		error = sv_rdmacm->disconnect(id);
	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm_complete(id));
}

SV_EXPORT int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : sv_rdmacm->init_qp_attr(id, qp_attr, qp_attr_mask));
}

SV_EXPORT int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	int error = begin_without_qp(__func__, id);

	if (!error && (!ece || !ece->vendor_id || ece->comp_mask))
		error = sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "ece needs a vendor_id, and a comp_mask of 0");
	if (!error)
		sv_cma_endpoint_of(id)->local_ece = *ece;
	return sv_rdmacm_end(__func__, error);
}

SV_EXPORT int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	int error = begin_without_qp(__func__, id);

	if (!error && !ece)
		error = sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "ece is NULL");
	if (!error)
		*ece = sv_cma_endpoint_of(id)->remote_ece;
	return sv_rdmacm_end(__func__, error);
}
