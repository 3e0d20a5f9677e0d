/* Turns ibv_devinfo's names and notes into a profile's. */
#include "diag/devinfo.h"

#include <string.h>

/* Those of its names that a pasted excerpt is likely to begin with, and that are no keys. */
static const char *const own_names[] = {
	"hca_id",
	"transport",
	"fw_ver",
	"node_guid",
	"sys_image_guid",
	"hw_ver",
	"board_id",
	"page_size_cap",
	"device_cap_flags",
	"max_ee_rd_atom",
	"max_res_rd_atom",
	"max_qp_init_rd_atom",
	"atomic_cap",
	"max_ee",
	"max_raw_ipv6_qp",
	"max_total_mcast_qp_attach",
	"max_fmr",
	"max_pkeys",
	"local_ca_ack_delay",
	"max_ops",
	"num_comp_vectors",
	"port",
	"state",
	"active_mtu",
	"sm_lid",
	"link_layer",
	"port_cap_flags",
};

static bool begins(struct sv_slice text, const char *prefix)
{
	return sv_slice_skip(&text, prefix);
}

/* "4096 (5)" and "131072Bytes" become plain numbers. */
static struct sv_slice without_note(struct sv_slice value)
{
	struct sv_slice rest = value, head, number = value;
	uint64_t ignored;

	if (value.size && value.at[value.size - 1] == ')' && sv_slice_cut(&rest, "(", &head))
		return head;
	if (sv_slice_take_number(&number, &ignored) && sv_slice_is(number, "Bytes"))
		value.size -= number.size;
	return value;
}

/* Returns whether the line was one of these. */
static bool read_words(struct sv_devinfo *listing, struct sv_slice name, struct sv_slice value,
		       struct sv_limits *limits)
{
	if (sv_slice_is(name, "atomic_cap")) {
		limits->atomics = !begins(value, "ATOMIC_NONE");
		limits->global_atomics = begins(value, "ATOMIC_GLOB");
	} else if (sv_slice_is(name, "link_layer")) {
		if (listing->port <= 1)
			limits->ethernet = sv_slice_is(value, "Ethernet");
	} else if (sv_slice_is(name, "port")) {
		sv_slice_take_number(&value, &listing->port);
	} else if (sv_slice_is(name, "state")) {
		if (listing->port >= 1 && listing->port <= SV_MAX_PORTS && !begins(value, "PORT_ACTIVE"))
			limits->ports_down |= 1U << (listing->port - 1);
	} else {
		return false;
	}
	return true;
}

enum sv_devinfo_line sv_devinfo_read(struct sv_devinfo *listing, struct sv_slice *name, struct sv_slice *value,
				     struct sv_limits *limits)
{
	bool after_max_ops = listing->in_tag_caps;

	for (size_t i = 0; i < SV_COUNT(own_names); i++)
		listing->begun |= sv_slice_is(*name, own_names[i]);
	*value = without_note(*value);
	listing->in_tag_caps = sv_slice_is(*name, "max_ops");
	if (sv_slice_is(*name, "hca_id")) {
		if (listing->has_device)
			return SV_DEVINFO_SECOND_DEVICE;
		listing->has_device = true;
	}
	if (listing->in_tag_caps)
		*name = sv_slice_of("max_tag_ops");
	else if (after_max_ops && sv_slice_is(*name, "max_sge"))
		*name = sv_slice_of("max_tag_sge");
	else if (sv_slice_is(*name, "maximum available device memory"))
		*name = sv_slice_of("max_dm_size");
	/* An adapter's ids would lead clients into its vendor's calls, and a 0 here means that the driver is silent. */
	else if (listing->begun &&
		 (begins(*name, "vendor_") || (sv_slice_is(*name, "max_sge_rd") && sv_slice_is(*value, "0"))))
		return SV_DEVINFO_DONE;
	return read_words(listing, *name, *value, limits) ? SV_DEVINFO_DONE : SV_DEVINFO_KEY;
}
