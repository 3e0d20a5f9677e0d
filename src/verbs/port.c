/* Queries of the port, its GID table and its P_Key table. */
#include "device/port.h"

#include "verbs/call.h"
#include "verbs/ops.h"

#undef ibv_query_port

enum {
	DEFAULT_PKEY = 0xffff,
	SPEED = 1000, /* four lanes of EDR, in units of 100 Mb/s */
	OLD_PORT_ATTR_BYTES = offsetof(struct ibv_port_attr, port_cap_flags2),
};

/* What the private ibv_query_gid_type() gives, as sysfs has it. */
enum {
	SYSFS_IB_OR_ROCE_V1,
	SYSFS_ROCE_V2
};

static int begin(const char *verb, struct ibv_context *context, uint32_t port)
{
	int error = sv_call_begin(verb, context);

	if (error)
		return error;
	sv_ports_refresh(&sv_rt.node);
	return sv_check_port(&sv_rt.node.adapter, "port_num", port);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *out, size_t size)
{
	static const char verb[] = "ibv_query_port";
	const struct sv_device *device = sv_context_of(context)->device;
	struct ibv_port_attr attr;
	int error = begin(verb, context, port);

	sv_port_describe(device, port, &attr);
	if (!error)
		memcpy(memset(out, 0, size), &attr, sv_min(size, sizeof(attr)));
	return sv_call_end(verb, error);
}

SV_EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)port_attr, OLD_PORT_ATTR_BYTES);
}

/* The label stands in for a prototype that only newer headers have. */
SV_EXPORT int query_speed(struct ibv_context *context, uint32_t port, uint64_t *speed) __asm__("ibv_query_port_speed");

int query_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	static const char verb[] = "ibv_query_port_speed";
	int error = begin(verb, context, port);

	if (!error)
		*speed = sv_context_of(context)->device->down ? 0 : SPEED;
	return sv_call_end(verb, error);
}

static void fill_entry(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry)
{
	const struct sv_device *device = sv_context_of(context)->device;

	*entry = (struct ibv_gid_entry){ .gid_index = index, .port_num = port };
	if (sv_gid_in_use(&device->gids[index])) {
		memcpy(entry->gid.raw, device->gids[index].raw, 16);
		entry->gid_type = device->ethernet ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
		entry->ndev_ifindex = device->ethernet ? device->gids[index].ifindex : 0;
	}
}

/* Programs walk the table until a call fails, so its very end is not explained. */
static int check_index(uint32_t index, const char *length_name, uint32_t length)
{
	if (index <= length)
		return index < length ? 0 : EINVAL;
	return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "index is %d; %s is %u", (int)index, length_name, length);
}

static int read_gid(const char *verb, struct ibv_context *context, uint32_t port, uint32_t index,
		    struct ibv_gid_entry *entry)
{
	int error = begin(verb, context, port);

	*entry = (struct ibv_gid_entry){ 0 };
	if (!error && !(error = check_index(index, "gid_tbl_len", SV_MAX_GIDS)))
		fill_entry(context, port, index, entry);
	return sv_call_end(verb, error);
}

static bool is_empty(const struct ibv_gid_entry *entry)
{
	return !entry->gid.global.subnet_prefix && !entry->gid.global.interface_id;
}

SV_EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	if (read_gid(__func__, context, port_num, (uint32_t)index, &entry))
		return -1;
	*gid = entry.gid;
	return 0;
}

SV_EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
				struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry found;
	int error = flags || entry_size < sizeof(found)
			    ? EINVAL
			    : read_gid("ibv_query_gid_ex", context, port_num, gid_index, &found);

	if (error || is_empty(&found))
		return error ? error : ENODATA;
	memcpy(memset(entry, 0, entry_size), &found, sizeof(found));
	return 0;
}

SV_EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries,
				       uint32_t flags, size_t entry_size)
{
	static const char verb[] = "ibv_query_gid_table";
	struct ibv_gid_entry found;
	size_t count = 0;
	int error = begin(verb, context, 1);

	if (!error && !(error = sv_check_mask(&sv_rt.node.adapter, SV_BAD_ARGUMENT, "flags", flags, 0)) &&
	    entry_size < sizeof(found))
		error = EINVAL;
	for (uint32_t i = 0; !error && i < sv_rt.node.adapter.limits.phys_port_cnt * SV_MAX_GIDS; i++) {
		fill_entry(context, i / SV_MAX_GIDS + 1, i % SV_MAX_GIDS, &found);
		if (is_empty(&found))
			continue;
		if (count == max_entries)
			error = sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
					  "max_entries is %zu, and the table has more", max_entries);
		else
			memcpy(memset((char *)entries + count++ * entry_size, 0, entry_size), &found, sizeof(found));
	}
	return sv_call_end(verb, error) ? -error : (ssize_t)count;
}

/* Private in rdma-core, but ibv_devinfo and pyverbs import it. */
SV_EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type);

int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type)
{
	struct ibv_gid_entry entry;

	if (read_gid(__func__, context, port_num, index, &entry))
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? SYSFS_ROCE_V2 : SYSFS_IB_OR_ROCE_V1;
	return 0;
}

SV_EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	int error = begin(__func__, context, port_num);

	/* libibverbs reads the key from a file in sysfs. */
	if (!error && check_index((uint32_t)index, "pkey_tbl_len", 1))
		error = ENOENT;
	if (!error)
		*pkey = DEFAULT_PKEY;
	return sv_call_end(__func__, error) ? -1 : 0;
}

SV_EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	int error = begin(__func__, context, port_num);

	return sv_call_end(__func__, !error && pkey != DEFAULT_PKEY ? ENOENT : error) ? -1 : 0;
}

void sv_port_ops(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_port = query_port;
}
