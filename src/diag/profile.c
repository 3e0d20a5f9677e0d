/* The keys of a profile, and the reading of its lines. */
#include "diag/profile.h"

#include "diag/devinfo.h"
#include "diag/text_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum kind {
	LIMIT,      /* at most the device's own */
	WIDE_LIMIT, /* the same, in 64 bits */
	MTU,
	PORT_COUNT,
	PORTS, /* a list of their numbers */
	MASK,  /* a subset of the device's own */
	VENDOR,
	NUMBER,
	SWITCH,
};

static const struct key {
	const char *name;
	size_t offset;
	enum kind kind;
	unsigned least;
} keys[] = {
#define KEY(field, kind, least)                                                                                        \
	{                                                                                                              \
#field, offsetof(struct sv_limits, field), kind, least                                                 \
	}
	KEY(vendor_id, VENDOR, 1),
	KEY(vendor_part_id, NUMBER, 0),
	KEY(max_qp, LIMIT, 1),
	KEY(max_qp_wr, LIMIT, 1),
	KEY(max_sge, LIMIT, 1),
	KEY(max_sge_rd, LIMIT, 1),
	KEY(max_inline_data, LIMIT, 0),
	KEY(max_inline_data_ud, LIMIT, 0),
	KEY(phys_port_cnt, PORT_COUNT, 1),
	KEY(ports_down, PORTS, 1),
	KEY(max_qp_rd_atom, LIMIT, 1),
	KEY(max_cq, LIMIT, 1),
	KEY(max_cqe, LIMIT, 1),
	KEY(max_pd, LIMIT, 1),
	KEY(max_mr, LIMIT, 1),
	KEY(max_mw, LIMIT, 0),
	KEY(max_ah, LIMIT, 0),
	KEY(max_srq, LIMIT, 0),
	KEY(max_srq_wr, LIMIT, 0),
	KEY(max_srq_sge, LIMIT, 0),
	KEY(max_mcast_grp, LIMIT, 0),
	KEY(max_mcast_qp_attach, LIMIT, 0),
	KEY(max_num_tags, LIMIT, 0),
	KEY(max_tag_ops, LIMIT, 0),
	KEY(max_tag_sge, LIMIT, 0),
	KEY(max_rndv_hdr_size, LIMIT, 0),
	KEY(max_mtu, MTU, 0),
	KEY(max_msg_sz, LIMIT, 1),
	KEY(max_flows, LIMIT, 0),
	KEY(max_rwq_indirection_tables, LIMIT, 0),
	KEY(max_mr_size, WIDE_LIMIT, 1),
	KEY(max_dm_size, WIDE_LIMIT, 0),
	KEY(cq_wc_flags, MASK, 0),
	KEY(uc, SWITCH, 0),
	KEY(xrc, SWITCH, 0),
	KEY(atomics, SWITCH, 0),
	KEY(atomic_write, SWITCH, 0),
	KEY(on_demand_paging, SWITCH, 0),
	KEY(timestamps, SWITCH, 0),
	KEY(extended_cq, SWITCH, 0),
	KEY(extended_qp, SWITCH, 0),
	KEY(cq_ignore_overrun, SWITCH, 0),
	KEY(parent_domains, SWITCH, 0),
	KEY(resize_cq, SWITCH, 0),
	KEY(resize_srq, SWITCH, 0),
	KEY(global_atomics, SWITCH, 0),
	KEY(rereg_mr, SWITCH, 0),
	KEY(null_mr, SWITCH, 0),
	KEY(raw_packets, SWITCH, 0),
	KEY(flow_counters, SWITCH, 0),
	KEY(dmabuf, SWITCH, 0),
	KEY(dma_handles, SWITCH, 0),
	KEY(shared_objects, SWITCH, 0),
	KEY(ethernet, SWITCH, 0),
	KEY(timestamps_exclude_lid, SWITCH, 0),
	KEY(link_local_or_ipv4_peers, SWITCH, 0),
#undef KEY
};

/* Clients that see one of these go on to mlx5dv_* or efadv_*, which no other device serves. */
static bool lures_clients(uint64_t vendor_id)
{
	return vendor_id == 0x02c9 || vendor_id == 0x15b3 || vendor_id == 0x1d0f;
}

/* The setters return NULL, or what the key takes. */

static const char *set_switch(bool *field, struct sv_slice text)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	for (size_t i = 0; i < SV_COUNT(words); i++) {
		if (sv_slice_is(text, words[i])) {
			*field = i % 2;
			return NULL;
		}
	}
	return "yes or no";
}

static const char *set_ports(uint32_t *field, struct sv_slice text)
{
	uint32_t ports = 0;

	while (text.size && !sv_slice_is(text, "none")) {
		struct sv_slice word;
		uint64_t port;

		sv_slice_cut(&text, ", ", &word);
		if (!word.size)
			continue;
		if (!sv_slice_take_number(&word, &port) || word.size || port < 1 || port > SV_MAX_PORTS)
			return "port numbers from 1 to 8 joined by commas, or none";
		ports |= 1U << (port - 1);
	}
	*field = ports;
	return NULL;
}

static const char *set(const struct key *key, struct sv_slice text, struct sv_limits *limits)
{
	const void *own = (const char *)&sv_default_limits + key->offset;
	void *field = (char *)limits + key->offset;
	uint64_t value;

	if (key->kind == SWITCH)
		return set_switch(field, text);
	if (key->kind == PORTS)
		return set_ports(field, text);
	if (!sv_slice_take_number(&text, &value) || text.size || value < key->least)
		return key->least ? "a whole number from 1, in decimal or 0x hex"
				  : "a whole number, in decimal or 0x hex";
	if (key->kind == WIDE_LIMIT) {
		*(uint64_t *)field = sv_min(value, *(const uint64_t *)own);
		return NULL;
	}
	if (value > UINT32_MAX)
		return "a number that fits in 32 bits";
	if (key->kind == MTU && (value < 256 || value > 4096 || (value & (value - 1))))
		return "256, 512, 1024, 2048 or 4096";
	if (key->kind == PORT_COUNT && value > SV_MAX_PORTS)
		return "a number from 1 to 8";
	if (key->kind == VENDOR && lures_clients(value))
		return "an id that does not lead clients into vendor-only calls";
	if (key->kind == LIMIT)
		value = sv_min(value, *(const uint32_t *)own);
	if (key->kind == MASK)
		value &= *(const uint32_t *)own;
	*(uint32_t *)field = (uint32_t)value;
	return NULL;
}

static struct sv_slice unquote(struct sv_slice text)
{
	if (text.size >= 2 && (text.at[0] == '"' || text.at[0] == '\'') && text.at[text.size - 1] == text.at[0])
		return sv_slice_trim((struct sv_slice){ text.at + 1, text.size - 2 });
	return text;
}

static bool read_line(struct sv_slice line, unsigned number, struct sv_devinfo *listing, struct sv_limits *limits,
		      char *error, size_t size)
{
	struct sv_slice value, name;

	sv_slice_cut(&line, "#;", &value);

	/* Among the lines of ibv_devinfo, only those with an equals sign are the user's own. */
	bool has_equals = value.size && memchr(value.at, '=', value.size);
	bool has_value = sv_slice_cut(&value, "=:", &name);

	if (!has_value && (!name.size || listing->begun))
		return true;
	if (!has_value) {
		snprintf(error, size, "line %u: expected 'key = value', not '%s'", number, sv_slice_show(name).text);
		return false;
	}

	enum sv_devinfo_line kind = has_equals ? SV_DEVINFO_KEY : sv_devinfo_read(listing, &name, &value, limits);

	if (kind == SV_DEVINFO_SECOND_DEVICE)
		snprintf(error, size, "line %u: a second device begins; paste only one, from ibv_devinfo -v -d NAME",
			 number);
	if (kind != SV_DEVINFO_KEY)
		return kind == SV_DEVINFO_DONE;
	for (size_t i = 0; i < SV_COUNT(keys); i++) {
		if (!sv_slice_is(unquote(name), keys[i].name))
			continue;
		const char *takes = set(&keys[i], unquote(value), limits);

		if (takes)
			snprintf(error, size, "line %u: bad value '%s': %s takes %s", number, sv_slice_show(value).text,
				 keys[i].name, takes);
		return !takes;
	}
	if (listing->begun && !has_equals)
		return true;
	snprintf(error, size, "line %u: unknown key '%s'", number, sv_slice_show(name).text);
	return false;
}

bool sv_profile_parse(const char *text, size_t length, struct sv_limits *limits, char *error, size_t size)
{
	struct sv_slice rest = { text, length };
	struct sv_limits draft = *limits;
	struct sv_devinfo listing = { 0 };

	for (unsigned number = 1; rest.size; number++)
		if (!read_line(sv_text_take_line(&rest), number, &listing, &draft, error, size))
			return false;
	/* A port that is down is one that the device has. */
	if (draft.ports_down >> draft.phys_port_cnt)
		draft.phys_port_cnt = 32 - (uint32_t)__builtin_clz(draft.ports_down);
	draft.max_sge_rd = (uint32_t)sv_min(draft.max_sge_rd, draft.max_sge);
	*limits = draft;
	return true;
}

static uint64_t value_of(const struct key *key, const struct sv_limits *limits)
{
	const void *field = (const char *)limits + key->offset;

	if (key->kind == SWITCH)
		return *(const bool *)field;
	return key->kind == WIDE_LIMIT ? *(const uint64_t *)field : *(const uint32_t *)field;
}

static void list_ports(const struct sv_limits *limits, char *text, size_t size)
{
	for (unsigned port = 1, used = 0; port <= SV_MAX_PORTS; port++)
		if (sv_port_is_unplugged(limits, port))
			used += (unsigned)snprintf(text + used, size - used, "%s%u", used ? "," : "", port);
}

void sv_profile_write(FILE *out, const struct sv_limits *limits)
{
	for (const struct key *key = keys; key < keys + SV_COUNT(keys); key++) {
		bool hex = key->kind == VENDOR || key->kind == MASK || key->kind == WIDE_LIMIT;
		uint64_t value = value_of(key, limits);
		struct sv_limits trial = sv_default_limits;
		char text[24] = "";

		if (value == value_of(key, &sv_default_limits))
			continue;
		if (key->kind == SWITCH)
			snprintf(text, sizeof(text), "%s", value ? "yes" : "no");
		else if (key->kind == PORTS)
			list_ports(limits, text, sizeof(text));
		else
			snprintf(text, sizeof(text), hex ? "%#" PRIx64 : "%" PRIu64, value);
		const char *takes = set(key, sv_slice_of(text), &trial);

		if (takes)
			fprintf(out, "# %s = %s, but a profile takes %s\n", key->name, text, takes);
		else
			fprintf(out, "%s = %s\n", key->name, text);
	}
}
