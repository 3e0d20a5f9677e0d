/* Recognises the refusals that working programs provoke. */
#include "quirks/probes.h"

/* One QP at the limit and one past it is a test of the limit, not yet a search for it. */
#define STEPS_OF_A_SEARCH 2

/* No attribute gives the inline limit, so libfabric and others create the same QP with ever more until one fails. */
bool sv_probes_inline_limit(const struct sv_node *node, const struct ibv_qp_init_attr_ex *attr)
{
	static struct {
		const struct ibv_cq *cq;
		uint32_t depth, inline_data;
		unsigned accepted;
	} search;
	const struct ibv_qp_cap *cap = &attr->cap;
	bool too_much = cap->max_inline_data > node->adapter.limits.max_inline_data;

	if (attr->send_cq != search.cq || cap->max_send_wr != search.depth ||
	    cap->max_inline_data == search.inline_data)
		search.accepted = 0;
	search.cq = attr->send_cq;
	search.depth = cap->max_send_wr;
	search.inline_data = cap->max_inline_data;
	search.accepted += !too_much;
	return !node->settings.strict && too_much && search.accepted >= STEPS_OF_A_SEARCH;
}
