/*
 * Which rules take a frame. Normal rules are tried by priority, and then by age. The first that matches and traps ends
 * the search, but rules that equal it get copies. Default rules take what none trapped, and sniffers take everything.
 */
#include "flow/rule.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct sv_flow_key) == 8 * sizeof(uint64_t), "a key has no padding");

static bool matches(const struct sv_flow_rule *rule, const struct sv_flow_key *key)
{
	uint64_t words[8], mask[8], value[8], differs = 0;

	memcpy(words, key, sizeof(words));
	memcpy(mask, &rule->mask, sizeof(mask));
	memcpy(value, &rule->value, sizeof(value));
	for (size_t i = 0; i < SV_COUNT(words); i++)
		differs |= (words[i] & mask[i]) ^ value[i];
	return !differs;
}

static bool are_equal(const struct sv_flow_rule *a, const struct sv_flow_rule *b)
{
	return a->type == b->type && a->priority == b->priority && memcmp(&a->mask, &b->mask, sizeof(a->mask)) == 0 &&
	       memcmp(&a->value, &b->value, sizeof(a->value)) == 0;
}

/* At one priority, a rule that does not trap must see the frame before one that does. */
static uint32_t rank(const struct sv_flow_rule *rule)
{
	return (uint32_t)(rule->type != IBV_FLOW_ATTR_NORMAL) << 17 | (uint32_t)rule->priority << 1 | !rule->dont_trap;
}

static int compare(const void *first, const void *second)
{
	const struct sv_flow_rule *a = first, *b = second;

	if (rank(a) != rank(b))
		return rank(a) < rank(b) ? -1 : 1;
	return (a->serial > b->serial) - (a->serial < b->serial);
}

void sv_flow_rules_sort(struct sv_flow_rule *rules, size_t count)
{
	if (count)
		qsort(rules, count, sizeof(*rules), compare);
}

size_t sv_flow_steer(const struct sv_flow_rule *rules, size_t count, const struct sv_flow_query *query,
		     const struct sv_flow_rule **taken)
{
	const struct sv_flow_rule *trap = NULL;
	size_t found = 0;

	for (const struct sv_flow_rule *rule = rules; rule < rules + count; rule++) {
		bool sniffs = rule->type == IBV_FLOW_ATTR_SNIFFER;

		if (rule->device != query->device || !rule->egress != !query->egress || !matches(rule, query->key))
			continue;
		if (!sniffs && (rule->qp_num == query->sender || (trap && !are_equal(rule, trap))))
			continue;
		if (rule->type == IBV_FLOW_ATTR_NORMAL && !rule->dont_trap)
			trap = rule;
		taken[found++] = rule;
	}
	return found;
}
