/* Looking at a fabric from outside, for ls and top. It reads what processes publish, and asks nothing of them. */
#pragma once

#include "link/fabric.h"
#include "link/public.h"

#define SV_MAX_HOSTS 16

/* Under --roce a fabric has a part for each network namespace. */
struct sv_onlooker {
	unsigned count;
	struct sv_fabric parts[SV_MAX_HOSTS];
};

struct sv_member {
	struct sv_fabric *fabric;
	unsigned part, slot;
	pid_t pid;     /* 0 in a PID namespace that this one cannot see */
	char name[64]; /* printable, with \xNN for every other byte */
	char state;    /* as ps shows it, or '?' */
};

/* `fabric` is the value of --fabric, or NULL. Returns 0 or an exit status. */
int sv_onlooker_open(struct sv_onlooker *onlooker, const char *fabric);
void sv_onlooker_close(struct sv_onlooker *onlooker);

/* Moves to the next process. Start with a zeroed member. */
bool sv_onlooker_next(struct sv_onlooker *onlooker, struct sv_member *member);

/* The process's published records, or NULL if they cannot be read. */
const struct sv_public *sv_member_map(const struct sv_member *member);
void sv_member_unmap(const struct sv_public *public);

/* What the processes of one slot, or with slot 0 of all slots and parts, have counted on all devices. */
void sv_onlooker_count(const struct sv_onlooker *onlooker, unsigned part, unsigned slot,
		       uint64_t counts[SV_COUNTERS_USED]);
