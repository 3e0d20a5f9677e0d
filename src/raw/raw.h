/*
 * Raw packet QPs, and the flow rules that feed them. A sender steers each frame by the rules of the whole fabric, and
 * copies it to each process that has one which takes it. That process counts, tags, hashes and stores it.
 *
 * Every raw QP shares the first shard's lock. A function that returns an int gives 0 or an errno, with the facts in
 * sv_thread_why().
 */
#pragma once

#include "core/auxiliary.h"
#include "flow/offload.h"
#include "raw/interface.h"
#include "raw/rules.h"

/* A jumbo frame, with its header and a VLAN tag. */
#define SV_MAX_FRAME 9234
#define SV_MAX_LOG_TABLE_SIZE 11

struct sv_raw {
	struct sv_service service;
	struct sv_datapath *datapath;
	struct sv_rules rules;
	struct sv_table flows;
	uint32_t flow_count, flows_made;
	uint64_t frames_taken;
	struct sv_interface interfaces[SV_MAX_DEVICES];
	uint8_t *frame; /* room for one, and for a VLAN tag before it */
	bool confinement_explained;
};

struct sv_indirection_table {
	struct sv_auxiliary auxiliary;
	uint32_t size;
	struct sv_qp *queues[];
};

/* What a raw QP has besides. A work queue is a raw QP that never sends, and that the program knows only by `wq`. */
struct sv_raw_qp {
	struct ibv_wq wq;
	struct sv_qp *qp;
	uint64_t last_frame; /* `frames_taken` when it last got one */
	bool strips_vlan;

	/* Of an RSS QP, which has no queues of its own. */
	struct sv_indirection_table *table;
	uint64_t hash_fields;
	uint8_t hash_key[SV_RSS_KEY_BYTES];

	/* For `qp->attr.rate_limit`. */
	uint32_t burst_bytes;
	sv_time send_at;
	struct sv_timer pacing;
};

struct sv_flow_counters {
	struct sv_auxiliary auxiliary;
	uint32_t point_count;
	struct sv_counter_point {
		uint32_t index;
		enum ibv_counter_description what;
		uint64_t value;
	} * points;
};

struct sv_flow {
	struct sv_auxiliary auxiliary;
	struct sv_raw *raw;
	struct sv_qp *qp;
	struct sv_flow_counters *counters; /* or NULL */
	struct sv_flow_record *listed;     /* or NULL */
	uint32_t tag;
	struct sv_flow_rule rule;
};

static inline struct sv_raw *sv_raw_of(const struct sv_adapter *adapter)
{
	return sv_container_of(sv_datapath_of(adapter)->services[SV_SERVICE_RAW], struct sv_raw, service);
}

static inline bool sv_has_raw_packets(const struct sv_device *device)
{
	return device->ethernet && device->adapter->limits.raw_packets;
}

/* qp.c */

void sv_raw_init(struct sv_raw *raw, struct sv_datapath *datapath);
/* Refuses a device that has no raw packets. */
int sv_raw_check_device(const struct sv_device *device);
/* Completes a raw QP that sv_qp_create() has made. It may leave the shards' locks meanwhile, as may the next. */
int sv_raw_qp_open(struct sv_qp *qp, const struct ibv_qp_init_attr_ex *attr);
void sv_raw_qp_close(struct sv_qp *qp);
/* The program knows a work queue's QP only as that work queue. */
struct ibv_async_event sv_raw_event_as_shown(const struct ibv_async_event *event);
/* Fills in what ibv_query_device_ex says of raw packets. */
void sv_raw_describe(const struct sv_device *device, struct ibv_device_attr_ex *attr);

/* rss.c */

int sv_indirection_table_create(struct ibv_context *context, const struct ibv_rwq_ind_table_init_attr *attr,
				struct sv_indirection_table **made);
int sv_indirection_table_destroy(struct sv_indirection_table *table);
/* Takes the table and the hash from `attr`, if it has them. */
int sv_rss_configure(struct sv_raw_qp *raw_qp, const struct ibv_qp_init_attr_ex *attr);
int sv_wq_check_flags(struct sv_adapter *adapter, const char *name, uint32_t flags);
int sv_wq_modify(struct sv_raw_qp *queue, const struct ibv_wq_attr *attr);

/* flows.c */

int sv_flow_create(struct sv_qp *qp, const struct ibv_flow_attr *attr, struct sv_flow **made);
/* One of this process's by its rule's id, or NULL. */
struct sv_flow *sv_flow_find(const struct sv_raw *raw, uint32_t id);

/* counters.c */

int sv_flow_counters_create(struct ibv_context *context, const struct ibv_counters_init_attr *attr,
			    struct sv_flow_counters **made);
int sv_flow_counters_destroy(struct sv_flow_counters *counters);
/* `flow` is NULL for a point that counts the rules which will name these counters. */
int sv_flow_counters_attach(struct sv_flow_counters *counters, const struct ibv_counter_attach_attr *attr,
			    struct sv_flow *flow);
void sv_flow_counters_add(struct sv_flow_counters *counters, uint32_t frame_length);
void sv_flow_counters_read(const struct sv_flow_counters *counters, uint64_t *values, uint32_t count);

/* send.c. The adapter's `send_frame`. */
int sv_raw_send(struct sv_qp *qp, const struct sv_wqe *wqe);

/* receive.c */

/* The service's `input`: an SV_NOTE_FRAME, whose payload is `imm` ids of rules and then the frame. */
bool sv_raw_input(struct sv_service *service, const struct sv_pkt *pkt, unsigned slot, bool may_wait);
/* The handler of an interface's socket. */
void sv_raw_interface_ready(struct sv_watch *watch);
