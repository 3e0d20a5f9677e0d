/*
 * The flow rules of the whole fabric. A process that has any holds a name, and keeps them in a file of the fabric's
 * directory. The others read those files again when the fabric's count of changes has moved, or a holder has died.
 */
#pragma once

#include "datapath/datapath.h"
#include "flow/rule.h"

struct sv_rules {
	struct sv_datapath *datapath;
	int fd; /* of this process's file, or -1 */
	bool current;
	uint32_t changes;
	size_t count, room;
	struct sv_flow_rule *sorted;
	/* For the user, each with room for every rule. */
	const struct sv_flow_rule **taken;
	uint32_t *ids;
};

/* The low bits of a rule's id are its place in its owner's table and file. */
static inline uint32_t sv_rule_place(uint32_t id)
{
	return id & 0xffff;
}

/* These three are for a control call, and leave the shards' locks meanwhile. */
int sv_rules_publish(struct sv_rules *rules, const struct sv_flow_rule *rule);
void sv_rules_withdraw(struct sv_rules *rules, uint32_t id);
/* This process has no rules left. */
void sv_rules_leave(struct sv_rules *rules);
/* Frees everything, and changes nothing that others share. */
void sv_rules_forget(struct sv_rules *rules);

/* Brings `sorted` up to date. It costs one load unless something has changed. */
void sv_rules_refresh(struct sv_rules *rules);
/* Of the first `count` rules in `taken`, puts the ids of one process's into `ids`, and returns how many. */
uint32_t sv_rules_ids_of(struct sv_rules *rules, size_t count, unsigned slot);
