/* Reads each kind of record. Their owner may be changing them, and none of their values is trusted. */
#include "cli/ls_rows.h"

#include <infiniband/verbs.h>
#include <inttypes.h>
#include <rdma/rdma_cma.h>

#include "base/names.h"

#define TRIES 100

/* False if the record is unused, or is being changed by a process that has stopped. */
static bool snapshot(void *copy, const void *record, size_t size)
{
	const _Atomic uint32_t *version = record;

	for (int i = 0; i < TRIES; i++) {
		/* Pairs with the release in sv_record_publish(). */
		uint32_t before = atomic_load_explicit(version, memory_order_acquire);

		memcpy(copy, record, size);
		atomic_thread_fence(memory_order_acquire);
		if ((before & 1) && before == atomic_load_explicit(version, memory_order_relaxed))
			return true;
	}
	return false;
}

static uint32_t used(const _Atomic uint32_t *count, uint32_t room)
{
	return (uint32_t)sv_min(atomic_load_explicit(count, memory_order_relaxed), room);
}

static json_int_t fill(const struct sv_gauge *gauge, uint32_t depth)
{
	uint32_t out = atomic_load_explicit(&gauge->out, memory_order_relaxed);
	int32_t held = (int32_t)(atomic_load_explicit(&gauge->in, memory_order_relaxed) - out);

	return held < 0 ? 0 : (json_int_t)sv_min((uint32_t)held, depth);
}

/* "RTS" for "IBV_QPS_RTS". */
static const char *without_prefix(const char *name)
{
	return strncmp(name, "IBV_QP", 6) == 0 ? name + sizeof("IBV_QPS") : name;
}

/* Text, since a JSON number loses bits above 2^53. */
static json_t *hex(uint64_t value)
{
	return json_sprintf("0x%" PRIx64, value);
}

static json_t *number_or_null(bool present, json_int_t value)
{
	return present ? json_integer(value) : json_null();
}

static json_t *device_name(unsigned index)
{
	return json_sprintf("softverbs%u", index);
}

static json_t *address(const uint8_t gid[16])
{
	if (sv_gid_is_ipv4(gid))
		return json_sprintf("%u.%u.%u.%u", gid[12], gid[13], gid[14], gid[15]);
	return json_string(sv_gid_text(gid).text);
}

static json_t *peer_address(const struct sv_qp_record *qp)
{
	if (!sv_gid_equal(qp->dgid, (const uint8_t[16]){ 0 }))
		return address(qp->dgid);
	return json_sprintf("lid %u", qp->dlid);
}

static uint32_t qps_size(const struct sv_public *public)
{
	unsigned shard = SV_SHARDS - 1;

	while (shard && !public->records.qps_used[shard])
		shard--;
	return shard * SV_QPS_PER_SHARD + used(&public->records.qps_used[shard], SV_QPS_PER_SHARD);
}

static json_t *qp_row(const struct sv_public *public, uint32_t index)
{
	static const char *const links[] = { "unreachable", "local", "wire", "multicast" };
	struct sv_qp_record qp;

	/* Reading an unused record would give it a page. */
	if (index % SV_QPS_PER_SHARD >= public->records.qps_used[sv_shard_of(index)] ||
	    !snapshot(&qp, &public->records.qps[index], sizeof(qp)))
		return NULL;
	bool connected = qp.type != IBV_QPT_UD && qp.state >= IBV_QPS_RTR && qp.dest_qp;

	return json_pack("{sI so ss ss sI so so ss? sI sI sI sI so so so}", "qp_num", (json_int_t)qp.qp_num, "device",
			 device_name(qp.device), "type", without_prefix(sv_qp_type_name(qp.type)), "state",
			 without_prefix(sv_qp_state_name(qp.state)), "pd", (json_int_t)qp.pd, "dest_qp_num",
			 number_or_null(connected, qp.dest_qp), "peer", connected ? peer_address(&qp) : json_null(),
			 "link", connected ? links[qp.route % SV_COUNT(links)] : NULL, "sq_used",
			 fill(&qp.sends, qp.send_depth), "sq_depth", (json_int_t)qp.send_depth, "rq_used",
			 fill(&qp.receives, qp.receive_depth), "rq_depth", (json_int_t)qp.receive_depth, "send_cq",
			 number_or_null(qp.send_cq, qp.send_cq), "recv_cq", number_or_null(qp.recv_cq, qp.recv_cq),
			 "srq", number_or_null(qp.srq, qp.srq));
}

static json_t *queue_row(const struct sv_queue_record *queue, const char *key, uint32_t number)
{
	uint32_t depth = queue->depth;

	if (!depth)
		return NULL;
	return json_pack("{sI so sI sI}", key, (json_int_t)number, "device", device_name(queue->device), "used",
			 fill(&queue->fill, depth), "depth", (json_int_t)depth);
}

static uint32_t cqs_size(const struct sv_public *public)
{
	return used(&public->records.cqs_used, SV_NUMBERS_PER_SLOT);
}

static json_t *cq_row(const struct sv_public *public, uint32_t index)
{
	return queue_row(&public->records.cqs[index], "cq", index);
}

static uint32_t srqs_size(const struct sv_public *public)
{
	return used(&public->records.srqs_used, SV_NUMBERS_PER_SLOT);
}

static json_t *srq_row(const struct sv_public *public, uint32_t index)
{
	const struct sv_queue_record *srq = &public->records.srqs[index];
	const char *type = srq->type == IBV_SRQT_XRC ? "XRC" : srq->type == IBV_SRQT_TM ? "TM" : "BASIC";
	json_t *row = queue_row(srq, "srq", srq->number);

	if (row)
		json_object_set_new(row, "type", json_string(type));
	return row;
}

static uint32_t keys_size(const struct sv_public *public)
{
	return used(&public->records.keys_used, SV_MAX_KEYS);
}

static json_t *mr_row(const struct sv_public *public, uint32_t index)
{
	char access[SV_FLAG_NAMES_SIZE];
	struct sv_key_record key;

	if (!snapshot(&key, &public->records.keys[index], sizeof(key)))
		return NULL;
	bool window = key.kind == SV_KEY_WINDOW_1 || key.kind == SV_KEY_WINDOW_2;
	/* An implicit on-demand region is as long as the address space. */
	json_int_t length = (json_int_t)sv_min(key.length, INT64_MAX);

	return json_pack("{so so so ss sI so sI ss}", "lkey", window ? json_null() : hex(key.lkey), "rkey",
			 hex(key.rkey), "device", device_name(key.device), "type", window ? "MW" : "MR", "pd",
			 (json_int_t)key.pd, "addr", hex(key.iova), "length", length, "access",
			 sv_access_names(key.access, access, sizeof(access)));
}

static uint32_t listeners_size(const struct sv_public *public)
{
	return SV_COUNT(public->listeners);
}

static json_t *listener_row(const struct sv_public *public, uint32_t index)
{
	struct sv_listener_record listener = public->listeners[index];
	unsigned space = listener.port_space;

	if (!space)
		return NULL;
	const char *name = space == RDMA_PS_TCP   ? "TCP"
			   : space == RDMA_PS_UDP ? "UDP"
			   : space == RDMA_PS_IB  ? "IB"
						  : "IPOIB";

	return json_pack("{si ss so sI}", "port", listener.port, "port_space", name, "address",
			 address(listener.address), "backlog", (json_int_t)listener.backlog);
}

static uint32_t flows_size(const struct sv_public *public)
{
	return used(&public->flows_used, SV_COUNT(public->flows));
}

static json_t *flow_row(const struct sv_public *public, uint32_t index)
{
	struct sv_flow_record flow;

	if (!snapshot(&flow, &public->flows[index], sizeof(flow)))
		return NULL;
	return json_pack("{sI so si sI ss%}", "qp_num", (json_int_t)flow.qp_num, "device", device_name(flow.device),
			 "priority", flow.priority, "frames", (json_int_t)flow.frames, "rule", flow.text,
			 strnlen(flow.text, sizeof(flow.text)));
}

const struct sv_ls_table sv_ls_tables[SV_LS_TABLES] = {
	{ "qps",
	  "QP",
	  qps_size,
	  qp_row,
	  { { "qp_num", 8, NULL },
	    { "type", 4, NULL },
	    { "state", 5, NULL },
	    { "dest_qp_num", 8, "dest_qp" },
	    { "sq_used", 3, "sq" },
	    { "sq_depth", 4, "max" },
	    { "rq_used", 4, "rq" },
	    { "rq_depth", 4, "max" },
	    { "send_cq", 3, "scq" },
	    { "recv_cq", 3, "rcq" },
	    { "peer_pid", 8, NULL },
	    { "peer", 0, NULL } } },
	{ "cqs", "CQ", cqs_size, cq_row, { { "cq", 8, NULL }, { "used", 8, NULL }, { "depth", 0, NULL } } },
	{ "srqs",
	  "SRQ",
	  srqs_size,
	  srq_row,
	  { { "srq", 8, NULL }, { "type", 8, NULL }, { "used", 8, NULL }, { "depth", 0, NULL } } },
	{ "mrs",
	  "MR",
	  keys_size,
	  mr_row,
	  { { "lkey", 10, NULL },
	    { "rkey", 10, NULL },
	    { "pd", 2, NULL },
	    { "addr", 14, NULL },
	    { "length", 8, NULL },
	    { "access", 0, NULL } } },
	{ "listeners",
	  "LISTEN",
	  listeners_size,
	  listener_row,
	  { { "port", 5, NULL }, { "port_space", 10, NULL }, { "backlog", 7, NULL }, { "address", 0, NULL } } },
	{ "flows",
	  "FLOW",
	  flows_size,
	  flow_row,
	  { { "qp_num", 8, NULL }, { "priority", 8, NULL }, { "frames", 8, NULL }, { "rule", 0, NULL } } },
};
