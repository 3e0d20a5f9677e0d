/* The verbs of raw packets: flow rules, counters, work queues, indirection tables and rate limits. */
#include "raw/raw.h"

#include "datapath/progress.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/ops.h"
#include "verbs/strict.h"

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	static const char verb[] = "ibv_create_flow";
	struct sv_flow *flow = NULL;
	int error = sv_call_begin(verb, qp);

	if (!error)
		error = sv_flow_create(sv_qp_of(qp), attr, &flow);
	sv_call_note(", with priority %u and %u specs", attr->priority, attr->num_of_specs);
	return sv_call_end_with(verb, error, (struct sv_auxiliary *)flow);
}

static int destroy_flow(struct ibv_flow *flow)
{
	static const char verb[] = "ibv_destroy_flow";
	int error = sv_call_begin(verb, (struct sv_auxiliary *)flow);

	if (!error)
		sv_auxiliary_destroy((struct sv_auxiliary *)flow);
	return sv_call_end(verb, error);
}

static struct ibv_counters *create_counters(struct ibv_context *context, struct ibv_counters_init_attr *attr)
{
	static const char verb[] = "ibv_create_counters";
	struct sv_flow_counters *counters = NULL;
	int error = sv_call_begin(verb, context);

	if (!error)
		error = sv_flow_counters_create(context, attr, &counters);
	return sv_call_end_with(verb, error, (struct sv_auxiliary *)counters);
}

static int destroy_counters(struct ibv_counters *counters)
{
	static const char verb[] = "ibv_destroy_counters";
	int error = sv_call_begin(verb, (struct sv_auxiliary *)counters);

	return sv_call_end(verb, error ? error : sv_flow_counters_destroy((struct sv_flow_counters *)counters));
}

static int attach_counters(struct ibv_counters *counters, struct ibv_counter_attach_attr *attr, struct ibv_flow *flow)
{
	static const char verb[] = "ibv_attach_counters_point_flow";
	int error = sv_call_begin(verb, (struct sv_auxiliary *)counters);

	if (!error)
		error = sv_flow_counters_attach((struct sv_flow_counters *)counters, attr, (struct sv_flow *)flow);
	return sv_call_end(verb, error);
}

static int read_counters(struct ibv_counters *counters, uint64_t *values, uint32_t count, uint32_t flags)
{
	static const char verb[] = "ibv_read_counters";
	int error = sv_call_begin(verb, (struct sv_auxiliary *)counters);

	if (!error && !(error = sv_check_mask(&sv_rt.node.adapter, SV_BAD_ARGUMENT, "flags", flags,
					      IBV_READ_COUNTERS_ATTR_PREFER_CACHED))) {
		sv_progress_catch_up_all(&sv_rt.datapath);
		sv_flow_counters_read((struct sv_flow_counters *)counters, values, count);
	}
	return sv_call_end(verb, error);
}

static struct ibv_qp *qp_of(struct ibv_wq *wq)
{
	return &((struct sv_raw_qp *)wq)->qp->ibv;
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return ibv_post_recv(qp_of(wq), wr, bad);
}

static int check_wq(const char *verb, struct ibv_context *context, const struct ibv_wq_init_attr *attr, uint32_t flags)
{
	const struct sv_subject parts[] = { SV_SUBJECT(attr->pd), SV_SUBJECT(attr->cq) };
	struct sv_adapter *adapter = sv_adapter_of(context);
	int error;

	if (!adapter->limits.max_rwq_indirection_tables)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device has no work queues");
	if ((error = sv_strict_check_uses(verb, parts, SV_COUNT(parts))) ||
	    (error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask, IBV_WQ_INIT_ATTR_FLAGS)) ||
	    (error = sv_wq_check_flags(adapter, "create_flags", flags)) ||
	    (error = sv_check_limit(adapter, "max_wr", attr->max_wr, "max_qp_wr", adapter->limits.max_qp_wr)) ||
	    (error = sv_check_limit(adapter, "max_sge", attr->max_sge, "max_sge", adapter->limits.max_sge)))
		return error;
	if (attr->wq_type != IBV_WQT_RQ || !attr->pd || attr->pd->context != context || !attr->cq ||
	    attr->cq->context != context)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "a work queue needs IBV_WQT_RQ, and a pd and a cq of its context");
	return 0;
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	static const char verb[] = "ibv_create_wq";
	uint32_t flags = attr->comp_mask & IBV_WQ_INIT_ATTR_FLAGS ? attr->create_flags : 0;
	struct ibv_qp_init_attr_ex as_qp = {
		.send_cq = attr->cq,
		.recv_cq = attr->cq,
		.cap = { .max_recv_wr = attr->max_wr, .max_recv_sge = attr->max_sge },
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = attr->pd,
		.create_flags = flags ? IBV_QP_CREATE_CVLAN_STRIPPING : 0,
	};
	struct sv_qp *qp = NULL;
	int error = sv_call_begin(verb, context);

	if (!error && !(error = check_wq(verb, context, attr, flags)) &&
	    !(error = sv_verbs_create_qp(context, &as_qp, &qp))) {
		qp->raw->wq = (struct ibv_wq){ .context = context,
					       .wq_context = attr->wq_context,
					       .pd = attr->pd,
					       .cq = attr->cq,
					       .wq_num = qp->ibv.qp_num,
					       .handle = qp->ibv.handle,
					       .post_recv = post_wq_recv };
		attr->max_wr = as_qp.cap.max_recv_wr;
		attr->max_sge = as_qp.cap.max_recv_sge;
	}
	return sv_call_end_with(verb, error, qp) && qp ? &qp->raw->wq : NULL;
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	static const char verb[] = "ibv_modify_wq";
	int error = sv_call_begin(verb, qp_of(wq));

	if (!error) {
		sv_progress_catch_up_all(&sv_rt.datapath);
		if ((attr->attr_mask & IBV_WQ_ATTR_STATE) && attr->wq_state != IBV_WQS_RDY)
			sv_checked_before_stop(sv_qp_of(qp_of(wq)), attr->wq_state == IBV_WQS_RESET);
		error = sv_wq_modify((struct sv_raw_qp *)wq, attr);
	}
	return sv_call_end(verb, error);
}

static int destroy_wq(struct ibv_wq *wq)
{
	return sv_verbs_destroy_qp("ibv_destroy_wq", qp_of(wq));
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context, struct ibv_rwq_ind_table_init_attr *attr)
{
	static const char verb[] = "ibv_create_rwq_ind_table";
	struct sv_indirection_table *table = NULL;
	int error = sv_call_begin(verb, context);

	if (!error)
		error = sv_indirection_table_create(context, attr, &table);
	return sv_call_end_with(verb, error, (struct sv_auxiliary *)table);
}

static int destroy_table(struct ibv_rwq_ind_table *table)
{
	static const char verb[] = "ibv_destroy_rwq_ind_table";
	int error = sv_call_begin(verb, (struct sv_auxiliary *)table);

	return sv_call_end(verb, error ? error : sv_indirection_table_destroy((struct sv_indirection_table *)table));
}

static int limit_rate(struct sv_qp *qp, const struct ibv_qp_rate_limit_attr *attr)
{
	int error = sv_check_mask(qp->adapter, SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask, 0);

	if (!qp->raw)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "only an IBV_QPT_RAW_PACKET has a rate limit");
	if (error || (error = sv_object_check_own(qp->adapter, &qp->object, "QP")) ||
	    (error = sv_qp_modify(qp, &(struct ibv_qp_attr){ .rate_limit = attr->rate_limit }, IBV_QP_RATE_LIMIT)))
		return error;
	qp->raw->burst_bytes = attr->max_burst_sz;
	qp->raw->send_at = 0;
	sv_qp_schedule(qp);
	return 0;
}

static int modify_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
	static const char verb[] = "ibv_modify_qp_rate_limit";
	int error = sv_call_begin(verb, qp);

	return sv_call_end(verb, error ? error : limit_rate(sv_qp_of(qp), attr));
}

void sv_raw_ops(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->ibv_destroy_flow = destroy_flow;
	verbs->create_counters = create_counters;
	verbs->destroy_counters = destroy_counters;
	verbs->attach_counters_point_flow = attach_counters;
	verbs->read_counters = read_counters;
	verbs->create_wq = create_wq;
	verbs->modify_wq = modify_wq;
	verbs->destroy_wq = destroy_wq;
	verbs->create_rwq_ind_table = create_table;
	verbs->destroy_rwq_ind_table = destroy_table;
	verbs->modify_qp_rate_limit = modify_rate_limit;
}
