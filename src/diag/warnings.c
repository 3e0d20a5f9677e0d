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

void sv_warn_left_over(const unsigned counts[SV_KINDS])
{
	static const char *const names[SV_KINDS] = { "QP", "SRQ", "MW", "MR", "AH", "CQ", "XRCD", "DM", "PD", "TD" };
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
