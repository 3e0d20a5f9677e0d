/*
 * Who has which port. A binding is a name on the fabric, so the kernel frees it when its process dies. The names of
 * one port are laid out so that all those that overlap with an address are consecutive:
 *
 *	| IPv4 addresses | 0.0.0.0 | :: for both families | :: for IPv6 only | IPv6 addresses |
 *
 * Each port has two such rows: one for exclusive bindings, and one for those made with RDMA_OPTION_ID_REUSEADDR.
 * A process takes its name first and looks for overlaps afterwards, so two that race cannot both win.
 *
 * A client, which nobody needs to find, only reserves its port, and takes the ports in order: see sv_name_reserve().
 */
#include "cma/cma.h"

#include <stdlib.h>

/* From the top of a name's 48 bits: a flag, the port space, the port, the row, the cell. */
#define CELL_BITS 28
#define CELLS (UINT64_C(1) << CELL_BITS)
#define SHARED_ROW CELLS
#define PORT_SHIFT (CELL_BITS + 1)
/* With the flag, a name is a request's if the next bit is set too, and otherwise a client's port. */
#define CLIENT_FLAG (UINT64_C(2) << 46)
#define REQUEST_FLAG (UINT64_C(3) << 46)

#define ANY_BOTH (CELLS / 2)
#define ANY_IPV4 (ANY_BOTH - 1)
#define ANY_IPV6 (ANY_BOTH + 1)

/* Linux's default range. */
#define FIRST_EPHEMERAL_PORT 32768
#define EPHEMERAL_PORTS 28232
/* Before a search in order: lock calls in a full range, against walking through a run of taken ports. */
#define RANDOM_TRIES 16

struct sv_cma_binding {
	uint64_t name;
	LIST_HEAD(, sv_cma_id) ids; /* more than one only in the shared row */
	UT_hash_handle hh;
};

static uint64_t hash_of(const uint8_t ip[16])
{
	uint64_t halves[2];

	memcpy(halves, ip, sizeof(halves));
	return sv_mix(sv_mix(halves[0]) ^ halves[1]);
}

static uint32_t number_of(uint16_t space, uint16_t port)
{
	uint32_t index = space == RDMA_PS_TCP ? 0 : space == RDMA_PS_UDP ? 1 : space == RDMA_PS_IB ? 2 : 3;

	return index << 16 | port;
}

/* The first name of the port's exclusive row. */
static uint64_t row_of(uint16_t space, uint16_t port)
{
	return sv_name(SV_NAME_CM, (uint64_t)number_of(space, port) << PORT_SHIFT);
}

static uint64_t client_name(uint16_t space, uint16_t port)
{
	return sv_name(SV_NAME_CM, CLIENT_FLAG | number_of(space, port));
}

static uint64_t cell_of(const uint8_t ip[16], bool ipv6_only)
{
	bool is_ipv4 = sv_gid_is_ipv4(ip);

	if (sv_cma_is_wildcard(ip))
		return is_ipv4 ? ANY_IPV4 : ipv6_only ? ANY_IPV6 : ANY_BOTH;
	return (is_ipv4 ? 0 : ANY_IPV6 + 1) + hash_of(ip) % (ANY_BOTH - 2);
}

uint64_t sv_cma_request_name(const uint8_t requester[16], uint32_t request_id)
{
	return sv_name(SV_NAME_CM, REQUEST_FLAG | sv_mix(hash_of(requester) + request_id));
}

/* A holder of any cell from `first` up to, but not including, `end`. */
static unsigned holder_in(struct sv_cma *cma, uint64_t row, uint64_t first, uint64_t end)
{
	return first < end ? sv_name_holder(&cma->node->fabric, row + first, end - first) : 0;
}

/* A holder of a cell that overlaps with this one, other than the cell itself. */
static unsigned rival_in(struct sv_cma *cma, uint64_t row, uint64_t cell)
{
	uint64_t first = cell == ANY_IPV4 || cell == ANY_BOTH ? 0 : cell < ANY_BOTH ? ANY_IPV4 : ANY_BOTH;
	uint64_t end = cell == ANY_IPV6 || cell == ANY_BOTH ? CELLS : cell > ANY_BOTH ? ANY_IPV6 + 1 : ANY_BOTH + 1;
	unsigned slot = holder_in(cma, row, first, sv_min(cell, end));

	return slot ? slot : holder_in(cma, row, sv_max(cell + 1, first), end);
}

static unsigned holder_or_rival_in(struct sv_cma *cma, uint64_t row, uint64_t cell)
{
	unsigned slot = holder_in(cma, row, cell, cell + 1);

	return slot ? slot : rival_in(cma, row, cell);
}

unsigned sv_cma_port_holder(struct sv_cma *cma, uint16_t space, const uint8_t ip[16], uint16_t port)
{
	uint64_t row = row_of(space, port), cell = cell_of(ip, false);
	unsigned slot = holder_or_rival_in(cma, row, cell);

	return slot ? slot : holder_or_rival_in(cma, row + SHARED_ROW, cell);
}

bool sv_cma_port_is_bound_anywhere(struct sv_cma *cma, uint16_t space, uint16_t port)
{
	return holder_in(cma, row_of(space, port), 0, 2 * CELLS);
}

static struct sv_cma_binding *binding_named(struct sv_cma *cma, uint64_t name)
{
	struct sv_cma_binding *binding;

	HASH_FIND(hh, cma->bindings, &name, sizeof(name), binding);
	return binding;
}

struct sv_cma_id *sv_cma_port_find(struct sv_cma *cma, uint16_t space, const uint8_t ip[16], uint16_t port)
{
	const uint64_t cells[] = { cell_of(ip, false), sv_gid_is_ipv4(ip) ? ANY_IPV4 : ANY_IPV6, ANY_BOTH };

	for (size_t i = 0; i < 2 * SV_COUNT(cells); i++) {
		uint64_t row = row_of(space, port) + i / SV_COUNT(cells) * SHARED_ROW;
		struct sv_cma_binding *binding = binding_named(cma, row + cells[i % SV_COUNT(cells)]);
		struct sv_cma_id *id = binding ? LIST_FIRST(&binding->ids) : NULL;

		if (id && (id->phase == SV_CMA_ID_LISTENING || id->phase == SV_CMA_ID_BOUND))
			return id;
	}
	return NULL;
}

static void leave_binding(struct sv_cma_id *id, bool release_name)
{
	struct sv_cma_binding *binding = id->binding;

	LIST_REMOVE(id, in_binding);
	id->binding = NULL;
	if (!LIST_EMPTY(&binding->ids))
		return;
	if (release_name)
		sv_name_release(&id->cma->node->fabric, binding->name);
	HASH_DEL(id->cma->bindings, binding);
	free(binding);
}

static int reserve(struct sv_cma_id *id, uint16_t port)
{
	uint32_t number = number_of(id->endpoint.id.ps, port);
	int error = id->cma->reserved[number / 8] >> number % 8 & 1
			    ? EADDRINUSE
			    : sv_name_reserve(&id->cma->node->fabric, client_name(id->endpoint.id.ps, port));

	if (error)
		return error;
	id->cma->reserved[number / 8] |= 1U << number % 8;
	id->source.port = port;
	id->port_is_reserved = true;
	return 0;
}

void sv_cma_port_unbind(struct sv_cma_id *id)
{
	uint32_t number = number_of(id->endpoint.id.ps, id->source.port);
	bool held = id->phase != SV_CMA_ID_INHERITED;

	if (id->binding)
		leave_binding(id, held);
	if (!id->port_is_reserved)
		return;
	if (held)
		sv_name_release(&id->cma->node->fabric, client_name(id->endpoint.id.ps, id->source.port));
	id->cma->reserved[number / 8] &= ~(1U << number % 8);
	id->port_is_reserved = false;
}

static int add_binding(struct sv_cma *cma, uint64_t name, struct sv_cma_binding **made)
{
	struct sv_cma_binding *binding = calloc(1, sizeof(*binding));

	if (!binding)
		return ENOMEM;

	int error =
		name & SHARED_ROW ? sv_name_share(&cma->node->fabric, name) : sv_name_claim(&cma->node->fabric, name);

	if (error)
		goto free_binding;
	binding->name = name;
	HASH_ADD(hh, cma->bindings, name, sizeof(binding->name), binding);
	if (binding->hh.tbl) {
		*made = binding;
		return 0;
	}
	error = ENOMEM;
	sv_name_release(&cma->node->fabric, name);
free_binding:
	free(binding);
	return error;
}

/* Leaves `why` alone, since the search for a free port fails often. */
static int try_bind(struct sv_cma_id *id, uint16_t port, bool shared)
{
	uint64_t row = row_of(id->endpoint.id.ps, port), cell = cell_of(id->source.ip, id->ipv6_only);
	uint64_t name = row + (shared ? SHARED_ROW : 0) + cell;
	struct sv_cma_binding *binding = binding_named(id->cma, name);
	int error = !binding ? add_binding(id->cma, name, &binding) : shared ? 0 : EADDRINUSE;

	if (error)
		return error;
	id->binding = binding;
	LIST_INSERT_HEAD(&binding->ids, id, in_binding);
	if ((shared ? holder_or_rival_in(id->cma, row, cell)
		    : rival_in(id->cma, row, cell) || holder_or_rival_in(id->cma, row + SHARED_ROW, cell)) ||
	    sv_name_is_reserved(&id->cma->node->fabric, client_name(id->endpoint.id.ps, port))) {
		leave_binding(id, true);
		return EADDRINUSE;
	}
	id->source.port = port;
	return 0;
}

static int try_free_port(struct sv_cma_id *id, uint16_t port, bool for_client)
{
	uint16_t space = id->endpoint.id.ps;

	if (!for_client)
		return sv_cma_port_is_bound_anywhere(id->cma, space, port) ? EADDRINUSE
									   : try_bind(id, port, id->reuse_address);

	int error = reserve(id, port);

	if (error || !sv_cma_port_is_bound_anywhere(id->cma, space, port))
		return error;
	sv_cma_port_unbind(id);
	return EADDRINUSE;
}

/* Goes on from the last port chosen. If someone else has the next, it jumps, so as not to take turns with them. */
static int bind_any_port(struct sv_cma_id *id, bool for_client)
{
	uint32_t *next = &id->cma->next_port;
	int error = EADDRINUSE;

	for (uint32_t tries = 0; tries < RANDOM_TRIES + EPHEMERAL_PORTS && error == EADDRINUSE; tries++) {
		if (!*next || (tries && tries <= RANDOM_TRIES))
			*next = sv_random_below(&id->cma->cm.random, EPHEMERAL_PORTS);
		error = try_free_port(id, (uint16_t)(FIRST_EPHEMERAL_PORT + (*next)++ % EPHEMERAL_PORTS), for_client);
	}
	id->port_was_chosen = !error;
	if (error)
		id->source.port = 0;
	return error == EADDRINUSE ? EADDRNOTAVAIL : error;
}

/* Linux says EADDRINUSE only where neither of the two addresses is a wildcard. */
static int clash_errno(const struct sv_cma_id *id, uint64_t row, uint64_t cell)
{
	uint64_t first = cell < ANY_BOTH ? ANY_IPV4 : ANY_BOTH;

	return sv_cma_is_wildcard(id->source.ip) || holder_in(id->cma, row, first, first + 2) ||
			       holder_in(id->cma, row + SHARED_ROW, first, first + 2)
		       ? EADDRNOTAVAIL
		       : EADDRINUSE;
}

static int refuse_bind(const struct sv_cma_id *id, int error)
{
	uint16_t space = id->endpoint.id.ps;
	uint64_t row = row_of(space, id->source.port), cell = cell_of(id->source.ip, id->ipv6_only);

	if (error == EADDRINUSE) {
		unsigned slot = holder_or_rival_in(id->cma, row, cell);

		if (!slot)
			slot = holder_or_rival_in(id->cma, row + SHARED_ROW, cell);
		sv_refuse(sv_thread_why(), SV_CM_PORT, "%s in %s overlaps with an id",
			  sv_cma_address_text(&id->source).text, sv_cma_space_name(space));
		if (slot == id->cma->node->fabric.slot)
			sv_why_add(sv_thread_why(), " of this process");
		else if (slot)
			sv_why_add(sv_thread_why(), " of pid %d", sv_fabric_pid(&id->cma->node->fabric, slot));
		else
			sv_why_add(sv_thread_why(), " that was given this port to connect from");
		error = clash_errno(id, row, cell);
	} else if (error == EADDRNOTAVAIL) {
		sv_refuse(sv_thread_why(), SV_EXHAUSTED, "all %d ports from %d on are in use in %s", EPHEMERAL_PORTS,
			  FIRST_EPHEMERAL_PORT, sv_cma_space_name(space));
	} else {
		sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot hold %s: %s", sv_cma_address_text(&id->source).text,
			  strerror(error));
	}
	return error;
}

int sv_cma_port_bind(struct sv_cma_id *id, bool for_client)
{
	int error = id->source.port ? try_bind(id, id->source.port, id->reuse_address) : bind_any_port(id, for_client);

	return error ? refuse_bind(id, error) : 0;
}

void sv_cma_port_make_client(struct sv_cma_id *id)
{
	if (id->binding && id->port_was_chosen && !reserve(id, id->source.port))
		leave_binding(id, true);
}

int sv_cma_port_make_exclusive(struct sv_cma_id *id)
{
	uint64_t exclusive = row_of(id->endpoint.id.ps, id->source.port) + cell_of(id->source.ip, id->ipv6_only);
	bool was_shared = id->binding && (id->binding->name & SHARED_ROW);

	if (id->binding && id->binding->name == exclusive)
		return 0;
	sv_cma_port_unbind(id);

	int error = try_bind(id, id->source.port, false);

	if (!error)
		return 0;
	error = refuse_bind(id, error);
	try_bind(id, id->source.port, was_shared);
	return error;
}
