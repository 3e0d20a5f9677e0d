/* What this end knows of a failed request: its keys and regions, and the QP's peer. */
#include "hardware/failures.h"

#include "base/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_local_key_error(enum ibv_wc_status status)
{
	return status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_LOC_QP_OP_ERR;
}

/* Only a request in the send queue ends like this, and the cause is not at this end. */
static bool is_remote_error(enum ibv_wc_status status)
{
	return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR ||
	       status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR || status == IBV_WC_BAD_RESP_ERR;
}

static enum sv_reason reason_of(enum ibv_wc_status status)
{
	for (enum sv_reason reason = 0; reason < SV_REASON_COUNT; reason++)
		if (sv_reasons[reason].status == status)
			return reason;
	return SV_SYSTEM;
}

static bool find_bad_key(const struct sv_front_queue *queue, const struct sv_request *request)
{
	struct ibv_context *context = (struct ibv_context *)queue->owner->context;

	for (uint32_t i = 0; i < request->kept_sges && sv_request_uses_keys(request); i++) {
		const struct ibv_sge *sge = &request->sge[i];
		const struct sv_key_record *record = sv_front_find_key(context, sge->lkey, false);
		struct sv_key_use use = {
			.key = sge->lkey,
			.pd = queue->pd,
			.access = sv_request_writes_locally(request) ? IBV_ACCESS_LOCAL_WRITE : 0,
			.iova = sge->addr,
			.length = sge->length,
		};

		if (!sge->length || sv_key_check(record, &use, false) == SV_KEY_OK)
			continue;
		sv_key_explain(sv_thread_why(), &use, false, record, sv_front_find_key(context, sge->lkey, true),
			       context->device->name);
		if (!record && queue->owner->vendor_may_reuse)
			sv_why_add(sv_thread_why(), ", unless a vendor's own call made it");
		return true;
	}
	return false;
}

void sv_suspects_add(struct sv_suspects *suspects, struct sv_front_queue *queue, struct sv_request *request,
		     const struct ibv_wc *wc)
{
	if (request->opcode == SV_RECEIVE_OPCODE && is_remote_error(wc->status) && suspects->count)
		return;
	bool bad_key = !suspects->bad_key && is_local_key_error(wc->status) && find_bad_key(queue, request);

	if (bad_key || !suspects->count)
		*suspects = (struct sv_suspects){ suspects->count, queue, request, bad_key };
	suspects->count++;
}

static void add_request(struct sv_why *why, const struct sv_front_qp *qp, const struct sv_request *request)
{
	sv_why_add(why, "%s %" PRIu64 " bytes", request->opcode == SV_RECEIVE_OPCODE ? "it has room for" : "it is of",
		   request->length);
	if (request->kept_sges && sv_request_uses_keys(request))
		sv_why_add(why, "%s at %#" PRIx64 " with lkey %#x", request->kept_sges > 1 ? ", the first" : "",
			   (uint64_t)request->sge->addr, request->sge->lkey);
	if (request->rkey || request->remote_addr)
		sv_why_add(why, ", for remote_addr %#" PRIx64 " with rkey %#x", request->remote_addr, request->rkey);
	if (qp->type == IBV_QPT_UD && request->opcode != SV_RECEIVE_OPCODE)
		sv_why_add(why, ", to QP %u", request->remote_qpn);
}

static void add_peer(struct sv_why *why, const struct ibv_qp_attr *attr, enum ibv_wc_status status)
{
	sv_why_add(why, "\nthe peer is QP %u at ", attr->dest_qp_num);
	if (attr->ah_attr.is_global)
		sv_why_add(why, "%s, from sgid_index %u", sv_gid_text(attr->ah_attr.grh.dgid.raw).text,
			   attr->ah_attr.grh.sgid_index);
	else
		sv_why_add(why, "LID %u", attr->ah_attr.dlid);
	sv_why_add(why, " of port %u", attr->port_num);
	if (status == IBV_WC_RETRY_EXC_ERR)
		sv_why_add(why, "; timeout is %u, retry_cnt %u, and the first sq_psn %#x", attr->timeout,
			   attr->retry_cnt, attr->sq_psn);
	else if (status == IBV_WC_RNR_RETRY_EXC_ERR)
		sv_why_add(why, "; rnr_retry is %u", attr->rnr_retry);
}

static void add_verdict(struct sv_why *why, enum ibv_wc_status status)
{
	if (is_remote_error(status))
		sv_why_add(why, "\nthis end cannot see the cause. %s", sv_reasons[reason_of(status)].advice);
	else if (status == IBV_WC_LOC_LEN_ERR)
		sv_why_add(why, "\n%s", sv_reasons[SV_LOCAL_LENGTH].advice);
	else
		sv_why_add(why, "\nsoftverbs sees no reason for it at this end");
}

static void explain_flush(struct sv_front_qp *qp, const char *name, const struct ibv_wc *wc)
{
	/* The program asked for it; and on iWARP so does every disconnection. */
	if (qp->flush_explained || (!qp->first_error && (qp->iwarp || qp->attr.qp_state == IBV_QPS_ERR)))
		return;
	qp->flush_explained = true;
	sv_log_explainf(SV_FLUSHED, "%s: wr_id %" PRIu64 " and all after it end with IBV_WC_WR_FLUSH_ERR\n%s%s", name,
			wc->wr_id,
			qp->first_error ? "the first error was this: "
					: "no failure of this QP has been polled yet; see its other CQ, and "
					  "ibv_get_async_event",
			qp->first_error ? qp->first_error : "");
}

void sv_failure_explain(struct sv_front_qp *qp, const struct ibv_wc *wc, const struct sv_suspects *suspects)
{
	struct sv_qp_name name = sv_qp_name_of(qp->number, qp->attr.dest_qp_num);
	bool certain = suspects->count == 1 || suspects->bad_key;
	struct sv_why *why = sv_thread_why();
	char what[160];

	if (wc->status == IBV_WC_WR_FLUSH_ERR) {
		explain_flush(qp, name.text, wc);
		return;
	}
	if (!suspects->bad_key) {
		sv_refuse(why, reason_of(wc->status), "%s", "");
		if (certain)
			add_request(why, qp, suspects->request);
		else if (suspects->count)
			sv_why_add(why, "%u posted requests have that wr_id", suspects->count);
		else
			sv_why_add(why, "softverbs did not see it posted");
		if (qp->attr.dest_qp_num)
			add_peer(why, &qp->attr, wc->status);
		add_verdict(why, wc->status);
	}
	snprintf(what, sizeof(what), "%s wr_id %" PRIu64 " failed with %s",
		 certain ? sv_request_name(suspects->request) : "request", wc->wr_id, sv_status_name(wc->status));
	if (wc->vendor_err)
		sv_why_add(why, "\nvendor_err is %#x", wc->vendor_err);
	sv_log_explainf(why->reason, "%s: %s\n%s", name.text, what, why->text);
	if (!qp->first_error)
		qp->first_error = strdup(what);
}

void sv_failure_explain_unknown(const struct ibv_wc *wc)
{
	if (wc->status != IBV_WC_WR_FLUSH_ERR)
		sv_log_explainf(reason_of(wc->status),
				"QP %u: wr_id %" PRIu64 " failed with %s\n"
				"softverbs knows nothing of this QP; vendor_err is %#x",
				wc->qp_num, wc->wr_id, sv_status_name(wc->status), wc->vendor_err);
}
