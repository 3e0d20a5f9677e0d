/* Polling under --strict, --chaos, a sanitizer or --fault. A misused CQ is reported, and then comes to no harm. */
#include "core/diagnostics.h"
#include "diag/findings.h"
#include "diag/sanitizers.h"
#include "strict/posted_wrs.h"
#include "strict/reads.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/strict.h"

static int (*plain_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
static int (*plain_req_notify_cq)(struct ibv_cq *, int);
/* The ordinary routines of an extended CQ, with the consumer's lock and without. */
static struct ibv_cq_ex plain[2];

static const struct ibv_cq_ex *plain_of(struct ibv_cq_ex *cq)
{
	return &plain[sv_cq_of(cq)->single_threaded];
}

static bool is_strict(void)
{
	return sv_rt.node.settings.strict;
}

/* Only under --strict. */
static struct sv_cq_diagnostics *state_of(const struct sv_cq *cq)
{
	return &cq->object.diagnostics->cq;
}

static bool is_in_my_batch(struct sv_cq *cq)
{
	uintptr_t owner = atomic_load_explicit(&state_of(cq)->batch_owner, memory_order_relaxed);

	return owner && (cq->single_threaded || owner == sv_thread_self());
}

static int check(const char *verb, struct sv_cq *cq, bool needs_batch)
{
	int error = sv_strict_check_use(verb, SV_SUBJECT(cq));

	if (error || !is_strict() || is_in_my_batch(cq) == needs_batch)
		return error;
	sv_finding_report(SV_FINDING_BATCH, verb, NULL, "%s: %s %s", sv_subject_name(SV_SUBJECT(cq)).text, verb,
			  needs_batch ? "outside a batch\nonly an ibv_start_poll that returns 0 opens one"
				      : "inside a batch\nthe earlier ibv_start_poll lacks its ibv_end_poll");
	return EINVAL;
}

static int begin(const char *verb, struct sv_cq *cq, bool needs_batch)
{
	int error = check(verb, cq, needs_batch);

	return error ? error : sv_call_fault_on(verb, SV_SUBJECT(cq));
}

/* False if another thread is polling this CQ, which has no lock. Threads that take turns are not reported. */
static bool enter(const char *verb, struct sv_cq *cq)
{
	uintptr_t other = 0;

	if (!is_strict() || !cq->single_threaded ||
	    atomic_compare_exchange_strong(&state_of(cq)->poller, &other, sv_thread_self()) ||
	    other == sv_thread_self())
		return true;
	sv_finding_report(SV_FINDING_LOCKLESS_CQ, verb, NULL,
			  "%s: %s while another thread polls it\n%s, so it has no lock",
			  sv_subject_name(SV_SUBJECT(cq)).text, verb,
			  sv_pd_binding(cq->parent_domain) ? "it is in a thread domain"
							   : "it was made with IBV_CREATE_CQ_ATTR_SINGLE_THREADED");
	return false;
}

static void leave(struct sv_cq *cq)
{
	if (is_strict() && cq->single_threaded && !is_in_my_batch(cq))
		atomic_store(&state_of(cq)->poller, 0);
}

static void note_wait(const struct sv_cq *cq)
{
	if (!sv_chaos_awaits_poll(&sv_rt.inject.chaos))
		return;
	sv_checked_lock();
	sv_chaos_note_wait(&sv_rt.inject.chaos, cq);
	sv_checked_unlock();
}

static void note_empty(const struct sv_cq *cq)
{
	if (is_strict())
		atomic_fetch_add_explicit(&state_of(cq)->vain_polls, 1, memory_order_relaxed);
	note_wait(cq);
}

/* Whoever made the completion holds the lock until the sanitizer knows of its data. */
static void note_polled(struct ibv_wc *wc, int count)
{
	if (sv_rt.inject.observes) {
		sv_sanitizer_define((uintptr_t)wc, (size_t)count * sizeof(*wc));
		sv_checked_lock();
		for (int i = 0; i < count && is_strict(); i++) {
			struct sv_qp *qp = sv_qp_find(&sv_rt.node.adapter, wc[i].qp_num);

			if (!qp)
				continue;
			sv_posted_wrs_polled(qp, wc[i].status);
			sv_reads_polled(qp, wc[i].status);
		}
		sv_checked_unlock();
	}
	for (int i = 0; i < count; i++)
		sv_chaos_poison_wc(&sv_rt.inject.chaos, &wc[i]);
}

static int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	static const char verb[] = "ibv_poll_cq";
	struct sv_cq *cq = sv_cq_of(ibv);

	if (!enter(verb, cq))
		return 0;

	int error = begin(verb, cq, false), count = error ? -(errno = error) : plain_poll_cq(ibv, most, wc);

	if (count > 0)
		note_polled(wc, count);
	else if (!count)
		note_empty(cq);
	leave(cq);
	return count;
}

/* The ordinary routine comes last, so that it finds the program as its caller. */
static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	note_wait(sv_cq_of(cq));
	return plain_req_notify_cq(cq, solicited_only);
}

static int moved(struct sv_cq *cq, int error)
{
	if (is_strict())
		state_of(cq)->on_completion = !error;
	if (!error)
		note_polled(&cq->entries[cq->cursor & cq->mask].wc, 1);
	else if (error == ENOENT)
		note_wait(cq);
	return error;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	static const char verb[] = "ibv_start_poll";
	struct sv_cq *cq = sv_cq_of(ex);

	if (!enter(verb, cq))
		return ENOENT;

	int error = begin(verb, cq, false);

	if (!error && (error = plain_of(ex)->start_poll(ex, attr)) == ENOENT)
		note_empty(cq);
	if (error) {
		leave(cq);
		return error;
	}
	if (is_strict())
		atomic_store_explicit(&state_of(cq)->batch_owner, sv_thread_self(), memory_order_relaxed);
	return moved(cq, 0);
}

static int next_poll(struct ibv_cq_ex *cq)
{
	int error = begin("ibv_next_poll", sv_cq_of(cq), true);

	return error ? error : moved(sv_cq_of(cq), plain_of(cq)->next_poll(cq));
}

static void end_poll(struct ibv_cq_ex *cq)
{
	if (check("ibv_end_poll", sv_cq_of(cq), true))
		return;
	if (is_strict())
		atomic_store_explicit(&state_of(sv_cq_of(cq))->batch_owner, 0, memory_order_relaxed);
	plain_of(cq)->end_poll(cq);
	leave(sv_cq_of(cq));
}

/* False if there is nothing to read. */
static bool check_reader(const char *verb, struct sv_cq *cq, uint64_t flag, const char *flag_name)
{
	if (sv_strict_check_use(verb, SV_SUBJECT(cq)))
		return false;
	if (!is_in_my_batch(cq) || !state_of(cq)->on_completion)
		sv_finding_report(SV_FINDING_BATCH, verb, NULL,
				  "%s: %s with no current completion\nread only after ibv_start_poll or ibv_next_poll "
				  "has returned 0, and before ibv_end_poll",
				  sv_subject_name(SV_SUBJECT(cq)).text, verb);
	else if (flag & ~cq->wc_flags)
		sv_finding_report(
			SV_FINDING_READER, verb, NULL,
			"%s: %s needs %s, which wc_flags did not ask for\non hardware the reader is a NULL pointer",
			sv_subject_name(SV_SUBJECT(cq)).text, verb, flag_name);
	return true;
}

/* X(type, member of ibv_cq_ex, the flag that it needs) */
#define READERS(X)                                                                                                     \
	X(enum ibv_wc_opcode, read_opcode, 0)                                                                          \
	X(uint32_t, read_vendor_err, 0)                                                                                \
	X(unsigned, read_wc_flags, 0)                                                                                  \
	X(uint32_t, read_byte_len, IBV_WC_EX_WITH_BYTE_LEN)                                                            \
	X(__be32, read_imm_data, IBV_WC_EX_WITH_IMM)                                                                   \
	X(uint32_t, read_qp_num, IBV_WC_EX_WITH_QP_NUM)                                                                \
	X(uint32_t, read_src_qp, IBV_WC_EX_WITH_SRC_QP)                                                                \
	X(uint32_t, read_slid, IBV_WC_EX_WITH_SLID)                                                                    \
	X(uint8_t, read_sl, IBV_WC_EX_WITH_SL)                                                                         \
	X(uint8_t, read_dlid_path_bits, IBV_WC_EX_WITH_DLID_PATH_BITS)                                                 \
	X(uint16_t, read_cvlan, IBV_WC_EX_WITH_CVLAN)                                                                  \
	X(uint32_t, read_flow_tag, IBV_WC_EX_WITH_FLOW_TAG)                                                            \
	X(uint64_t, read_completion_ts, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)                                           \
	X(uint64_t, read_completion_wallclock_ns, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

#define DEFINE_READER(type, member, flag)                                                                              \
	static type member(struct ibv_cq_ex *cq)                                                                       \
	{                                                                                                              \
		return check_reader("ibv_wc_" #member, sv_cq_of(cq), flag, #flag) ? plain_of(cq)->member(cq) : 0;      \
	}
READERS(DEFINE_READER)

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *info)
{
	*info = (struct ibv_wc_tm_info){ 0 };
	if (check_reader("ibv_wc_read_tm_info", sv_cq_of(cq), IBV_WC_EX_WITH_TM_INFO, "IBV_WC_EX_WITH_TM_INFO"))
		plain_of(cq)->read_tm_info(cq, info);
}

void sv_checked_poll_install(struct sv_cq *cq)
{
	struct ibv_cq_ex *ex = &cq->ex;

	if (!plain_of(ex)->start_poll)
		plain[cq->single_threaded] = *ex;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	if (!sv_rt.node.settings.strict)
		return;
#define INSTALL_READER(type, member, flag) ex->member = member;
	READERS(INSTALL_READER)
	ex->read_tm_info = read_tm_info;
}

void sv_checked_poll_ops(struct verbs_context *verbs)
{
	if (!plain_poll_cq) {
		plain_poll_cq = verbs->context.ops.poll_cq;
		plain_req_notify_cq = verbs->context.ops.req_notify_cq;
	}
	verbs->context.ops.req_notify_cq = req_notify_cq;
	verbs->context.ops.poll_cq = poll_cq;
}
