/* The texts of the warnings about objects. */
#include "diag/warnings.h"

#include "diag/findings.h"
#include "diag/subject.h"

#include <inttypes.h>
#include <stdio.h>

void sv_warn_small_cq(const char *verb, const struct ibv_cq *cq, uint64_t requests)
{
	sv_finding_report(SV_WARNING_SMALL_CQ, verb, NULL,
			  "CQ %u has cqe %d, but the queues that feed it hold %" PRIu64 " requests\n"
			  "it overruns if they all complete unpolled, as they do in a flush",
			  cq->handle, cq->cqe, requests);
}

void sv_warn_empty_region(const char *verb, struct ibv_mr *mr)
{
	sv_finding_report(SV_WARNING_EMPTY_REGION, verb, NULL, "%s has length 0, which most adapters refuse",
			  sv_subject_name(SV_SUBJECT(mr)).text);
}

void sv_warn_wide_values(const char *verb, const struct ibv_qp_attr *attr, int mask)
{
	const struct {
		int bit;
		const char *name;
		unsigned value, most;
	} fields[] = {
		{ IBV_QP_RETRY_CNT, "retry_cnt", attr->retry_cnt, SV_MAX_RETRY_COUNT },
		{ IBV_QP_RNR_RETRY, "rnr_retry", attr->rnr_retry, SV_MAX_RETRY_COUNT },
		{ IBV_QP_TIMEOUT, "timeout", attr->timeout, SV_MAX_TIMER },
		{ IBV_QP_ALT_PATH, "alt_timeout", attr->alt_timeout, SV_MAX_TIMER },
		{ IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, SV_MAX_TIMER },
	};

	for (size_t i = 0; i < SV_COUNT(fields); i++)
		if ((mask & fields[i].bit) && fields[i].value > fields[i].most)
			sv_finding_report(
				SV_WARNING_WIDE_VALUE, verb, NULL,
				"%s is %u, but its range is 0 to %u; an adapter keeps the low bits, so it counts as %u",
				fields[i].name, fields[i].value, fields[i].most, fields[i].value & fields[i].most);
}

void sv_warn_left_over(const unsigned counts[SV_KINDS])
{
	static const char *const names[SV_KINDS] = {
		"auxiliary object", "QP", "SRQ", "MW", "MR", "AH", "CQ", "XRCD", "DM", "PD", "TD"
	};
	char text[256];
	int used = 0;

	for (enum sv_kind kind = 0; kind < SV_KINDS; kind++) {
		unsigned count = counts[kind];

		if (count)
			used += snprintf(text + used, sizeof(text) - (size_t)used, "%s %u %s%s", used ? "," : "", count,
					 names[kind], count == 1 ? "" : "s");
	}
	if (used)
		sv_finding_report(SV_WARNING_LEFT_OVER, NULL, NULL, "objects were left at exit:%s", text);
}
