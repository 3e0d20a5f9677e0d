/* Devices, contexts, ports and events. */
#include "base/names.h"
#include "hardware/hooks.h"
#include "hardware/rules.h"

#include <stdlib.h>

#undef ibv_query_port

SV_EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct sv_front_call call = SV_BEGIN(__func__, SV_NO_OBJECT);
	struct ibv_device **list = SV_FORWARD_MAKER(&call, SV_REAL(ibv_get_device_list)(num_devices));

	if (!call.forwarded && num_devices)
		*num_devices = 0;
	return sv_front_end_made(&call, SV_SUBJECT(list));
}

SV_EXPORT int ibv_fork_init(void)
{
	return SV_PASS(sv_front_end, __func__, SV_NO_OBJECT, SV_REAL(ibv_fork_init)());
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	return SV_PASS(sv_front_end, "ibv_query_device_ex", context,
		       SV_PROVIDER(context)->query_device_ex(context, input, attr, size));
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	return SV_PASS(sv_front_end, "ibv_query_rt_values_ex", context,
		       SV_PROVIDER(context)->query_rt_values(context, values));
}

static int end_port_query(struct sv_front_call *call, struct ibv_context *context, uint32_t port)
{
	if (sv_front_wants_reason(call))
		sv_rules_port(context, port);
	return sv_front_end(call);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size)
{
	struct sv_front_call call = SV_BEGIN("ibv_query_port", context);

	SV_FORWARD(&call, SV_PROVIDER(context)->query_port(context, port, attr, size));
	return end_port_query(&call, context, port);
}

SV_EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);

	SV_FORWARD(&call, SV_REAL(ibv_query_port)(context, port_num, port_attr));
	return end_port_query(&call, context, port_num);
}

/* These vendors' libraries make objects of their own: NVIDIA (two ids), Amazon, Microsoft, Huawei and AMD. */
static bool has_direct_verbs(struct ibv_context *context)
{
	static const uint32_t vendors[] = { 0x02c9, 0x15b3, 0x1d0f, 0x1414, 0x19e5, 0x1dd8 };
	struct ibv_device_attr attr;

	if (ibv_query_device(context, &attr))
		return true;
	for (size_t i = 0; i < SV_COUNT(vendors); i++)
		if (attr.vendor_id == vendors[i])
			return true;
	return false;
}

void sv_front_adopt_context(struct ibv_context *context)
{
	static pthread_mutex_t adopting = PTHREAD_MUTEX_INITIALIZER;
	struct verbs_context *verbs = verbs_get_ctx(context);
	struct sv_front_context *record;

	/* The table grows at its front, and the probe admits no library so old as to lack what is hooked. */
	if (sv_front_context_of(context) || !verbs ||
	    !(record = sv_front_record_new(SV_SUBJECT(context), context, sizeof(*record))))
		return;
	size_t size = sv_min(verbs->sz, sizeof(*verbs));

	record->direct_verbs = has_direct_verbs(context);
	pthread_mutex_lock(&adopting);
	memcpy((char *)(&record->provider + 1) - size, (char *)(verbs + 1) - size, size);
	if (sv_front_context_of(context)) {
		free(record);
	} else if (sv_front_record_enter(&record->object)) {
		SV_HOOK(verbs, query_device_ex);
		SV_HOOK(verbs, query_port);
		SV_HOOK(verbs, query_rt_values);
		sv_hook_memory(verbs);
		sv_hook_queues(verbs);
		if (sv_front.watches_data_path) {
			sv_hook_posting(verbs);
			sv_hook_polling(verbs);
		}
	}
	pthread_mutex_unlock(&adopting);
}

static struct ibv_context *end_open(struct sv_front_call *call, struct ibv_context *context)
{
	if (sv_front_succeeded(call))
		sv_front_adopt_context(context);
	return sv_front_end_made(call, SV_SUBJECT(context));
}

SV_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct sv_front_call call = SV_BEGIN(__func__, SV_NO_OBJECT);

	return end_open(&call, SV_FORWARD_MAKER(&call, SV_REAL(ibv_open_device)(device)));
}

SV_EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	struct sv_front_call call = SV_BEGIN(__func__, SV_NO_OBJECT);

	return end_open(&call, SV_FORWARD_MAKER(&call, SV_REAL(ibv_import_device)(cmd_fd)));
}

SV_EXPORT int ibv_close_device(struct ibv_context *context)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);
	void *record = sv_front_context_of(context);

	SV_FORWARD(&call, SV_REAL(ibv_close_device)(context));
	int result = sv_front_end_destroyed(&call, record);

	return call.forwarded ? result : -1;
}

SV_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	return SV_PASS(sv_front_end, __func__, context, SV_REAL(ibv_query_device)(context, device_attr));
}

SV_EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);

	SV_FORWARD(&call, SV_REAL(ibv_query_gid)(context, port_num, index, gid));
	if (sv_front_wants_reason(&call))
		sv_rules_port_entry(context, port_num, index, true);
	return sv_front_end_minus_one(&call);
}

SV_EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
				struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct sv_front_call call = SV_BEGIN("ibv_query_gid_ex", context);

	SV_FORWARD(&call, SV_REAL(_ibv_query_gid_ex)(context, port_num, gid_index, entry, flags, entry_size));
	if (sv_front_wants_reason(&call) && call.error != ENODATA)
		sv_rules_port_entry(context, port_num, gid_index, true);
	return sv_front_end(&call);
}

/* For a verb that returns a count or an index. Returns `failure` if it was not forwarded. */
static ssize_t end_counted(struct sv_front_call *call, ssize_t result, ssize_t failure)
{
	if (!call->error)
		sv_front_took_result(call, result < 0 ? (int)result : 0);
	sv_front_end(call);
	return call->forwarded ? result : failure;
}

SV_EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries,
				       uint32_t flags, size_t entry_size)
{
	struct sv_front_call call = SV_BEGIN("ibv_query_gid_table", context);
	ssize_t count =
		call.error ? 0 : SV_REAL(_ibv_query_gid_table)(context, entries, max_entries, flags, entry_size);

	return end_counted(&call, count, -call.error);
}

SV_EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);

	SV_FORWARD(&call, SV_REAL(ibv_query_pkey)(context, port_num, index, pkey));
	if (sv_front_wants_reason(&call))
		sv_rules_port_entry(context, port_num, index, false);
	return sv_front_end_minus_one(&call);
}

SV_EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);

	return (int)end_counted(&call, call.error ? 0 : SV_REAL(ibv_get_pkey_index)(context, port_num, pkey), -1);
}

/* A wait calls no other verb, and its thread may be cancelled and go on to clean up, so it counts as outside. */
#define WAIT(call, expression) (sv_front_step_out(!(call)->watched), SV_FORWARD(call, expression))

SV_EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);

	WAIT(&call, SV_REAL(ibv_get_async_event)(context, event));
	if (sv_front_succeeded(&call))
		sv_call_note(", gave %s", sv_event_name(event->event_type));
	return sv_front_end_minus_one(&call);
}

SV_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	if (sv_front_admit(__func__, SV_SUBJECT(channel)))
		return -1;
	return SV_REAL(ibv_get_cq_event)(channel, cq, cq_context);
}
