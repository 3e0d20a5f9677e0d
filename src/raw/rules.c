/* Writing this process's rules, and reading everyone's. */
#include "raw/rules.h"

#include "datapath/locks.h"
#include "link/shm/peer.h"
#include "os/descriptor.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HOLDERS sv_name(SV_NAME_FLOW_RULES, 0)

/* A reader may meet a record that is half written. Its owner counts a change once it is whole. */
struct record {
	struct sv_flow_rule rule;
	uint64_t checksum;
};

struct file_name {
	char text[16];
};

static struct file_name file_of(unsigned slot)
{
	struct file_name name;

	snprintf(name.text, sizeof(name.text), "flows.%u", slot);
	return name;
}

static uint64_t checksum_of(const struct sv_flow_rule *rule)
{
	uint64_t words[sizeof(*rule) / sizeof(uint64_t)], sum = 0;

	memcpy(words, rule, sizeof(words));
	for (size_t i = 0; i < SV_COUNT(words); i++)
		sum = sv_mix(sum ^ words[i]);
	return sum;
}

static struct sv_fabric *fabric_of(const struct sv_rules *rules)
{
	return &rules->datapath->node->fabric;
}

static int open_own(struct sv_rules *rules)
{
	struct sv_fabric *fabric = fabric_of(rules);
	struct file_name name = file_of(fabric->slot);
	int error;

	unlinkat(fabric->directory, name.text, 0); /* one that a killed process left */
	rules->fd = sv_open_at(fabric->directory, name.text);
	if (rules->fd < 0)
		return errno;
	if ((error = sv_name_share(fabric, HOLDERS))) {
		close(rules->fd);
		rules->fd = -1;
	}
	return error;
}

static int store(struct sv_rules *rules, uint32_t id, const struct record *record)
{
	struct sv_holds holds = sv_unlock_shards(rules->datapath);
	int error = rules->fd < 0 ? open_own(rules) : 0;

	errno = ENOSPC; /* for a short write */
	if (!error && pwrite(rules->fd, record, sizeof(*record), (off_t)(sv_rule_place(id) * sizeof(*record))) !=
			      (ssize_t)sizeof(*record))
		error = errno;
	atomic_fetch_add(&fabric_of(rules)->page->group_changes, 1);
	sv_relock_shards(rules->datapath, &holds);
	return error;
}

int sv_rules_publish(struct sv_rules *rules, const struct sv_flow_rule *rule)
{
	int error = store(rules, rule->id, &(struct record){ *rule, checksum_of(rule) });

	return error ? sv_refuse_system(error, "keep the rule in the fabric's directory") : 0;
}

void sv_rules_withdraw(struct sv_rules *rules, uint32_t id)
{
	store(rules, id, &(struct record){ 0 });
}

void sv_rules_leave(struct sv_rules *rules)
{
	struct sv_fabric *fabric = fabric_of(rules);

	if (rules->fd < 0)
		return;
	struct sv_holds holds = sv_unlock_shards(rules->datapath);

	sv_name_release(fabric, HOLDERS);
	unlinkat(fabric->directory, file_of(fabric->slot).text, 0);
	close(rules->fd);
	rules->fd = -1;
	sv_relock_shards(rules->datapath, &holds);
}

void sv_rules_forget(struct sv_rules *rules)
{
	if (rules->fd >= 0)
		close(rules->fd);
	free(rules->sorted);
	free(rules->taken);
	free(rules->ids);
	*rules = (struct sv_rules){ .datapath = rules->datapath, .fd = -1 };
}

static bool grow(struct sv_rules *rules)
{
	size_t room = 2 * rules->room + 16;
	void *larger;

	if (!(larger = realloc(rules->sorted, room * sizeof(struct sv_flow_rule))))
		return false;
	rules->sorted = larger;
	if (!(larger = realloc(rules->taken, room * sizeof(struct sv_flow_rule *))))
		return false;
	rules->taken = larger;
	if (!(larger = realloc(rules->ids, room * sizeof(uint32_t))))
		return false;
	rules->ids = larger;
	rules->room = room;
	return true;
}

/* False if that is worth another try. */
static bool read_file(struct sv_rules *rules, unsigned slot)
{
	int fd = openat(fabric_of(rules)->directory, file_of(slot).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct record records[16];
	bool whole = true;
	ssize_t size;

	if (fd < 0)
		return errno == ENOENT;
	for (size_t seen = 0; whole && seen <= SV_MAX_FLOWS && (size = read(fd, records, sizeof(records))) > 0;) {
		for (size_t i = 0; i < (size_t)size / sizeof(*records) && seen <= SV_MAX_FLOWS; i++, seen++) {
			if (!records[i].rule.id || records[i].checksum != checksum_of(&records[i].rule))
				continue;
			if (!(whole = rules->count < rules->room || grow(rules)))
				break;
			records[i].rule.slot = (uint8_t)slot;
			rules->sorted[rules->count++] = records[i].rule;
		}
	}
	close(fd);
	return whole;
}

void sv_rules_refresh(struct sv_rules *rules)
{
	uint32_t changes = atomic_load(&fabric_of(rules)->page->group_changes);
	struct sv_slot_set holders;
	int cancel_state;

	if (sv_likely(rules->current && rules->changes == changes))
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	rules->changes = changes;
	rules->current = true;
	rules->count = 0;
	sv_name_holders(fabric_of(rules), HOLDERS, &holders);
	/* The link to a holder also brings the news of its death. */
	for (unsigned slot = 1; slot < SV_SLOTS; slot++)
		if (sv_slot_set_has(&holders, slot) &&
		    !(sv_shm_peer(&rules->datapath->io->shm, sv_endpoint(slot, 0)) && read_file(rules, slot)))
			rules->current = false;
	sv_flow_rules_sort(rules->sorted, rules->count);
	pthread_setcancelstate(cancel_state, NULL);
}

uint32_t sv_rules_ids_of(struct sv_rules *rules, size_t count, unsigned slot)
{
	uint32_t found = 0;

	for (size_t i = 0; i < count && found < SV_MAX_FLOWS; i++)
		if (rules->taken[i]->slot == slot)
			rules->ids[found++] = rules->taken[i]->id;
	return found;
}
