/* A treap in order of `start`, whose priorities are hashes of the nodes' own addresses. */
#include "strict/intervals.h"

#include "base/random.h"

/* NOLINTBEGIN(misc-no-recursion): its depth is logarithmic */

static uint64_t priority(const struct sv_interval *interval)
{
	return sv_mix((uintptr_t)interval);
}

static int side_for(const struct sv_interval *interval, const struct sv_interval *node)
{
	return interval->start != node->start ? interval->start > node->start : (uintptr_t)interval > (uintptr_t)node;
}

static struct sv_interval *updated(struct sv_interval *node)
{
	node->furthest = node->end;
	for (int side = 0; side < 2; side++)
		if (node->child[side])
			node->furthest = sv_max(node->furthest, node->child[side]->furthest);
	return node;
}

void sv_intervals_add(struct sv_interval **root, struct sv_interval *interval)
{
	struct sv_interval *node = *root;

	if (!node) {
		interval->child[0] = interval->child[1] = NULL;
		*root = updated(interval);
		return;
	}

	int side = side_for(interval, node);

	sv_intervals_add(&node->child[side], interval);

	struct sv_interval *child = node->child[side];

	if (priority(child) > priority(node)) {
		node->child[side] = child->child[!side];
		child->child[!side] = updated(node);
		node = child;
	}
	*root = updated(node);
}

static struct sv_interval *joined(struct sv_interval *low, struct sv_interval *high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority(low) > priority(high)) {
		low->child[1] = joined(low->child[1], high);
		return updated(low);
	}
	high->child[0] = joined(low, high->child[0]);
	return updated(high);
}

void sv_intervals_remove(struct sv_interval **root, struct sv_interval *interval)
{
	struct sv_interval *node = *root;

	if (node == interval) {
		*root = joined(node->child[0], node->child[1]);
		return;
	}
	sv_intervals_remove(&node->child[side_for(interval, node)], interval);
	updated(node);
}

bool sv_intervals_visit(struct sv_interval *root, uintptr_t start, uintptr_t end,
			void (*visit)(struct sv_interval *interval, void *argument), void *argument)
{
	bool found = false;

	for (struct sv_interval *node = root; node && node->furthest > start; node = node->child[1]) {
		found |= sv_intervals_visit(node->child[0], start, end, visit, argument);
		if (node->start >= end)
			break;
		if (node->end <= start)
			continue;
		found = true;
		if (visit)
			visit(node, argument);
	}
	return found;
}

/* NOLINTEND(misc-no-recursion) */
