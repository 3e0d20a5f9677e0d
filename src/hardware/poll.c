/* Polling, while the front watches it. */
#include "hardware/hooks.h"

static void polled(const struct ibv_cq *cq, const struct ibv_wc *wc)
{
	if (!wc->status)
		sv_front_saw_traffic();
	if (sv_front.tracks_requests)
		sv_requests_complete(cq, wc);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	int error = sv_front_admit("ibv_poll_cq", SV_SUBJECT(cq));
	int count = error ? -error : SV_PROVIDER(cq->context)->context.ops.poll_cq(cq, room, wc);

	for (int i = 0; i < count; i++)
		polled(cq, &wc[i]);
	return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	int error = sv_front_admit("ibv_req_notify_cq", SV_SUBJECT(cq));

	return error ? error : SV_PROVIDER(cq->context)->context.ops.req_notify_cq(cq, solicited_only);
}

void sv_hook_polling(struct verbs_context *verbs)
{
	SV_HOOK(&verbs->context.ops, poll_cq);
	SV_HOOK(&verbs->context.ops, req_notify_cq);
}

static int reached(const struct sv_front_cq *record, struct ibv_cq_ex *cq, int error)
{
	if (error)
		return error;
	struct ibv_wc wc = { .wr_id = cq->wr_id, .status = cq->status };

	if (wc.status)
		wc.vendor_err = ibv_wc_read_vendor_err(cq);
	else
		wc.opcode = ibv_wc_read_opcode(cq);
	if (!record->lacks_qp_num)
		wc.qp_num = ibv_wc_read_qp_num(cq);
	polled(ibv_cq_ex_to_cq(cq), &wc);
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	const struct sv_front_cq *record = sv_front_find(SV_SUBJECT(cq));
	int error = sv_front_admit("ibv_start_poll", SV_SUBJECT(cq));

	return error ? error : reached(record, cq, record->start_poll(cq, attr));
}

static int next_poll(struct ibv_cq_ex *cq)
{
	const struct sv_front_cq *record = sv_front_find(SV_SUBJECT(cq));
	int error = sv_front_admit("ibv_next_poll", SV_SUBJECT(cq));

	return error ? error : reached(record, cq, record->next_poll(cq));
}

void sv_hook_extended_cq(struct sv_front_cq *record, struct ibv_cq_ex *cq)
{
	record->start_poll = cq->start_poll;
	record->next_poll = cq->next_poll;
	SV_HOOK(cq, start_poll);
	SV_HOOK(cq, next_poll);
}
