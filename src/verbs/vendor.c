/* What libibverbs does for a vendor's library, and where it tells that library of the program's calls. */
#include "verbs/vendor.h"

#include "datapath/fastpath.h"
#include "datapath/progress.h"
#include "datapath/thread.h"
#include "diag/log.h"
#include "engine/engine.h"
#include "verbs/call.h"

static const struct sv_vendor_hooks *_Atomic attached;

struct hook_call {
	const struct sv_vendor_hooks *hooks;
	struct sv_holds holds;
	bool nested;
	int saved_errno;
};

/* librdmacm calls verbs from inside a control call, and the vendor's lock comes before those. */
static bool begin_hook(struct hook_call *call)
{
	/* Pairs with the release in attach(): the vendor's library is ready for its hooks. */
	call->hooks = atomic_load_explicit(&attached, memory_order_acquire);
	if (sv_likely(!call->hooks))
		return false;
	call->saved_errno = errno;
	call->nested = sv_holds_a_shard(&sv_rt.datapath);
	if (call->nested)
		call->holds = sv_suspend(&sv_rt.datapath);
	return true;
}

static void end_hook(const struct hook_call *call)
{
	if (call->nested)
		sv_resume(&sv_rt.datapath, &call->holds);
	errno = call->saved_errno;
}

void sv_vendor_size_qp(struct ibv_qp_init_attr_ex *attr)
{
	struct hook_call call;

	if (!begin_hook(&call))
		return;
	call.hooks->size_qp(attr, sv_rt.node.adapter.limits.max_sge);
	end_hook(&call);
}

void sv_vendor_hold(const void *object)
{
	struct hook_call call;

	if (!begin_hook(&call))
		return;
	call.hooks->hold(object);
	end_hook(&call);
}

int sv_vendor_release(const void *object, enum sv_vendor_outcome outcome, int error)
{
	struct hook_call call;

	if (!begin_hook(&call))
		return error;
	call.hooks->release(object, error ? SV_VENDOR_KEPT : outcome);
	end_hook(&call);
	return error;
}

void sv_vendor_catch_up(void)
{
	struct hook_call call;

	if (!begin_hook(&call))
		return;
	call.hooks->catch_up();
	end_hook(&call);
}

static bool attach(const struct sv_vendor_hooks *vendor)
{
	sv_runtime_enter();
	bool wanted = !sv_runtime_configure() && sv_rt.node.settings.mlx5;

	sv_runtime_leave();
	if (wanted)
		atomic_store_explicit(&attached, vendor, memory_order_release);
	return wanted;
}

static void set_ticker(bool (*tick)(void))
{
	sv_runtime_enter();
	sv_progress_set_ticker(&sv_rt.datapath, tick);
	sv_runtime_leave();
}

static bool is_strict(void)
{
	return sv_rt.node.settings.strict;
}

static void explain(const char *headline, const struct sv_why *why)
{
	sv_log_explainf(why->reason, "%s\n%s", headline, why->text);
}

/* Every type of QP takes an empty SEND, which so passes the checks of the queue and lends its slot. */
static int post_nop(struct ibv_qp *ibv, uint64_t wr_id, unsigned send_flags, const struct sv_why *failure)
{
	struct sv_qp *qp = sv_qp_of(ibv);
	struct sv_ah nowhere = { .ibv.pd = ibv->pd };
	struct ibv_send_wr wr = {
		.wr_id = wr_id, .opcode = IBV_WR_SEND, .send_flags = send_flags, .wr.ud.ah = &nowhere.ibv
	};
	struct sv_wqe *wqe;
	int error;

	struct sv_io *leader = sv_io_lock(sv_io_of(qp->shard));

	error = sv_sq_append(qp, &wr, &wqe);
	if (!error) {
		wqe->opcode = SV_WR_NOP;
		wqe->flags |= SV_WQE_LOCAL;
		wqe->failure = failure;
		if (qp->state >= IBV_QPS_SQE)
			sv_qp_flush(qp);
		sv_qp_leave_fastpath(qp);
		sv_engine_transmit(qp);
		sv_progress_flush(leader, false);
	}
	sv_unlock(&leader->lock);
	return error;
}

static bool cq_is_empty(const struct ibv_cq *ibv)
{
	const struct sv_cq *cq = (const struct sv_cq *)ibv;

	return !sv_cq_has(cq, sv_cq_oldest(cq));
}

static void expect_reply(void)
{
	for (unsigned i = 0; i < SV_SHARDS; i++)
		sv_fastpath_expect_reply(&sv_rt.datapath.io[i]);
}

static void notify(struct ibv_cq *ibv)
{
	struct sv_cq *cq = sv_cq_of(ibv);
	struct sv_io *leader = sv_binding_lock(&cq->binding);

	if (cq->armed)
		sv_cq_notify(cq, true);
	sv_progress_flush(leader, false); /* it may have started a moderation timer */
	sv_unlock(&leader->lock);
}

static bool ignores_overrun(const struct ibv_cq *cq)
{
	return ((const struct sv_cq *)cq)->ignore_overrun;
}

static void scatter_to_cqe(struct ibv_srq *ibv, struct sv_scatter_to_cqe *scatter)
{
	struct sv_srq *srq = sv_srq_of(ibv);
	struct sv_io *leader = sv_binding_lock(&srq->binding);

	srq->scatter_to_cqe = scatter;
	sv_unlock(&leader->lock);
}

static struct ibv_cq *tag_cq(struct ibv_srq *ibv)
{
	struct sv_srq *srq = sv_srq_of(ibv);

	return srq->tags ? &srq->cq->ibv : NULL;
}

static void describe_ah(struct ibv_ah *ah, struct ibv_ah_attr *attr)
{
	const struct sv_path *path = &sv_ah_of(ah)->route.path;

	*attr = (struct ibv_ah_attr){
		.grh = { .flow_label = path->flow_label,
			 .hop_limit = path->hop_limit,
			 .traffic_class = path->traffic_class },
		.dlid = path->dlid,
		.sl = path->sl,
		.is_global = path->global,
		.port_num = 1,
	};
	memcpy(attr->grh.dgid.raw, path->dgid, sizeof(path->dgid));
	sv_runtime_enter();
	attr->grh.sgid_index = (uint8_t)sv_gid_index(sv_context_of(ah->context)->device, path->sgid);
	sv_runtime_leave();
}

const struct sv_vendor_services *sv_vendor_table(const char *build, size_t size)
{
	static const struct sv_vendor_services services = {
		.attach = attach,
		.set_ticker = set_ticker,
		.is_strict = is_strict,
		.explain = explain,
		.post_nop = post_nop,
		.cq_is_empty = cq_is_empty,
		.expect_reply = expect_reply,
		.notify = notify,
		.scatter_to_cqe = scatter_to_cqe,
		.ignores_overrun = ignores_overrun,
		.tag_cq = tag_cq,
		.describe_ah = describe_ah,
	};

	return size == SV_VENDOR_SIZE && strcmp(build, SOFTVERBS_VERSION) == 0 ? &services : NULL;
}
