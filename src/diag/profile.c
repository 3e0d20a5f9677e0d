/* The keys of a profile, and the reading of its lines. */
#include "diag/profile.h"

#include "diag/scan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum kind {
	LIMIT,      /* at most the device's own */
	WIDE_LIMIT, /* the same, in 64 bits */
	MTU,
	MASK, /* a subset of the device's own */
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

static const char *set(const struct key *key, struct sv_slice text, struct sv_limits *limits)
{
	const void *own = (const char *)&sv_default_limits + key->offset;
	void *field = (char *)limits + key->offset;
	uint64_t value;

	if (key->kind == SWITCH)
		return set_switch(field, text);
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

static bool read_line(struct sv_slice line, unsigned number, struct sv_limits *limits, char *error, size_t size)
{
	struct sv_slice value, name;

	sv_slice_skip(&line, "\xef\xbb\xbf"); /* a byte order mark, also where files were joined */
	sv_slice_cut(&line, "#;", &value);
	if (value.size == 0)
		return true;
	if (!sv_slice_cut(&value, "=:", &name)) {
		snprintf(error, size, "line %u: expected 'key = value', not '%s'", number, sv_slice_show(name).text);
		return false;
	}
	for (size_t i = 0; i < SV_COUNT(keys); i++) {
		if (!sv_slice_is(unquote(name), keys[i].name))
			continue;
		const char *takes = set(&keys[i], unquote(value), limits);

		if (takes)
			snprintf(error, size, "line %u: bad value '%s': %s takes %s", number, sv_slice_show(value).text,
				 keys[i].name, takes);
		return !takes;
	}
	snprintf(error, size, "line %u: unknown key '%s'", number, sv_slice_show(name).text);
	return false;
}

/* A line ends in LF, CRLF or CR. */
static struct sv_slice take_line(struct sv_slice *rest)
{
	struct sv_slice line = { rest->at, 0 };

	while (line.size < rest->size && line.at[line.size] != '\n' && line.at[line.size] != '\r')
		line.size++;
	*rest = (struct sv_slice){ line.at + line.size, rest->size - line.size };
	sv_slice_skip(rest, "\r");
	sv_slice_skip(rest, "\n");
	return line;
}

bool sv_profile_parse(const char *text, size_t length, struct sv_limits *limits, char *error, size_t size)
{
	struct sv_slice rest = { text, length };
	struct sv_limits draft = *limits;

	for (unsigned number = 1; rest.size; number++)
		if (!read_line(take_line(&rest), number, &draft, error, size))
			return false;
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

void sv_profile_write(FILE *out, const struct sv_limits *limits)
{
	for (const struct key *key = keys; key < keys + SV_COUNT(keys); key++) {
		bool hex = key->kind == VENDOR || key->kind == MASK || key->kind == WIDE_LIMIT;
		uint64_t value = value_of(key, limits);
		struct sv_limits trial = sv_default_limits;
		char text[24];

		if (value == value_of(key, &sv_default_limits))
			continue;
		if (key->kind == SWITCH)
			snprintf(text, sizeof(text), "%s", value ? "yes" : "no");
		else
			snprintf(text, sizeof(text), hex ? "%#" PRIx64 : "%" PRIu64, value);
		const char *takes = set(key, sv_slice_of(text), &trial);

		if (takes)
			fprintf(out, "# %s = %s, but a profile takes %s\n", key->name, text, takes);
		else
			fprintf(out, "%s = %s\n", key->name, text);
	}
}
