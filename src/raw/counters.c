/* Flow counters. Each point adds the packets or the bytes of some rules to one index. */
#include "raw/raw.h"

#include <stdlib.h>

enum {
	MAX_POINTS = 64, /* every frame visits each */
};

static void release(struct sv_auxiliary *auxiliary)
{
	free(((struct sv_flow_counters *)auxiliary)->points);
}

int sv_flow_counters_create(struct ibv_context *context, const struct ibv_counters_init_attr *attr,
			    struct sv_flow_counters **made)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	int error;

	if (!sv_has_raw_packets(sv_context_of(context)->device) || !adapter->limits.flow_counters)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device has no flow counters");
	if ((error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask, 0)) ||
	    !(*made = sv_auxiliary_create(context, "counters", sizeof(**made), &error)))
		return error;
	(*made)->auxiliary.ibv.counters.context = context;
	(*made)->auxiliary.release = release;
	return 0;
}

static int check_unbound(const struct sv_flow_counters *counters)
{
	if (!counters->auxiliary.object.users)
		return 0;
	return sv_refuse(sv_thread_why(), SV_IN_USE, "counters %u are still held by %u flow rules",
			 counters->auxiliary.number, counters->auxiliary.object.users);
}

int sv_flow_counters_destroy(struct sv_flow_counters *counters)
{
	int error = check_unbound(counters);

	if (!error)
		sv_auxiliary_destroy(&counters->auxiliary);
	return error;
}

int sv_flow_counters_attach(struct sv_flow_counters *counters, const struct ibv_counter_attach_attr *attr,
			    struct sv_flow *flow)
{
	struct sv_adapter *adapter = sv_adapter_of(counters->auxiliary.context);
	struct sv_counter_point *points;
	int error;

	if (flow || (attr->counter_desc != IBV_COUNTER_PACKETS && attr->counter_desc != IBV_COUNTER_BYTES))
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED,
				 "the device counts only packets and bytes, and only of rules that are created later");
	if ((error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask, 0)) ||
	    (error = check_unbound(counters)))
		return error;
	if (counters->point_count == MAX_POINTS)
		return sv_refuse(sv_thread_why(), SV_EXHAUSTED, "the counters have %d points, which is the most",
				 MAX_POINTS);
	if (!(points = realloc(counters->points, (counters->point_count + 1) * sizeof(*points))))
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot allocate the point");
	counters->points = points;
	points[counters->point_count++] = (struct sv_counter_point){ .index = attr->index, .what = attr->counter_desc };
	return 0;
}

void sv_flow_counters_add(struct sv_flow_counters *counters, uint32_t frame_length)
{
	for (uint32_t i = 0; i < counters->point_count; i++)
		counters->points[i].value += counters->points[i].what == IBV_COUNTER_BYTES ? frame_length : 1;
}

void sv_flow_counters_read(const struct sv_flow_counters *counters, uint64_t *values, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		values[i] = 0;
	for (uint32_t i = 0; i < counters->point_count; i++)
		if (counters->points[i].index < count)
			values[counters->points[i].index] += counters->points[i].value;
}
