/* The ports follow the host's interfaces: their GID tables, their MTU and, under --roce, their state. */
#pragma once

#include "device/node.h"
#include "os/netif.h"

#define SV_SURVEY_ROOM (SV_MAX_DEVICES * SV_MAX_GIDS)

/* The interfaces at one moment. */
struct sv_survey {
	uint32_t changes; /* how many had been announced before it was taken */
	int count;        /* or a negative errno */
	struct sv_netif_addr addresses[SV_SURVEY_ROOM];
};

/* Chooses the interfaces, and with --device-per-interface the number of devices. Returns an errno, with the facts in
 * sv_thread_why(). */
int sv_ports_choose(struct sv_node *node);

/* Asks the kernel, so no shard's lock may be held. */
void sv_ports_survey(struct sv_node *node, struct sv_survey *survey);
/*
 * Under every shard's lock. An address keeps its index, and gets it back if it returns. An InfiniBand port has fe80::
 * and its GUID at index 0 and the host's addresses after it; an Ethernet port has only the addresses.
 */
void sv_ports_follow(struct sv_node *node, const struct sv_survey *survey);

/* Under --roce, has the poller hear of changes from rtnetlink. Where that is refused they are found when asked for. */
void sv_ports_watch(struct sv_node *node, struct sv_poller *poller);
/* The poller is being closed too. */
void sv_ports_unwatch(struct sv_node *node);

/* Needs no lock. The progress thread then takes a survey, and follows it. */
static inline bool sv_ports_are_stale(const struct sv_node *node)
{
	return atomic_load_explicit(&node->ports.changes, memory_order_relaxed) !=
	       atomic_load_explicit(&node->ports.followed, memory_order_relaxed);
}
