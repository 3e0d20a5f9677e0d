/* The life of a raw QP, and of the service. */
#include "raw/raw.h"

#include "datapath/locks.h"
#include "device/events.h"
#include "diag/log.h"

#include <stdlib.h>
#include <unistd.h>

int sv_raw_check_device(const struct sv_device *device)
{
	if (!device->adapter->limits.raw_packets)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device has no raw packets");
	if (device->ethernet)
		return 0;
	sv_refuse(sv_thread_why(), SV_NOT_ETHERNET, "raw packets need an Ethernet port, and that of %s is InfiniBand",
		  device->ibv.name);
	return EOPNOTSUPP;
}

static void open_interface(struct sv_raw *raw, struct sv_device *device)
{
	struct sv_interface *interface = &raw->interfaces[device->index], opened = *interface;
	int error = 0;

	if (raw->datapath->node->settings.roce) {
		struct sv_holds holds = sv_unlock_shards(raw->datapath);

		error = sv_interface_open(&opened, device);
		sv_relock_shards(raw->datapath, &holds);
		*interface = opened;
	}
	if (interface->watch.fd >= 0 || raw->confinement_explained)
		return;
	raw->confinement_explained = true;
	sv_log_explainf(SV_LOG_SETUP, "raw packets pass only between the processes of this fabric\n%s",
			error ? sv_thread_why()->text : "they reach a network interface only with --roce");
	sv_thread_why()->text[0] = 0;
}

static void close_interface(struct sv_raw *raw, struct sv_interface *interface)
{
	int fd = interface->watch.fd;

	if (fd < 0)
		return;
	if (interface->listening)
		sv_poller_remove(&raw->datapath->io->poller, &interface->watch);
	interface->listening = false;
	interface->watch.fd = -1;
	struct sv_holds holds = sv_unlock_shards(raw->datapath); /* the kernel waits for its readers */

	close(fd);
	sv_relock_shards(raw->datapath, &holds);
}

static void resume_sending(struct sv_timer *timer, sv_unused sv_time now)
{
	sv_qp_schedule(sv_container_of(timer, struct sv_raw_qp, pacing)->qp);
}

int sv_raw_qp_open(struct sv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct sv_raw *raw = sv_raw_of(qp->adapter);
	struct sv_raw_qp *raw_qp = calloc(1, sizeof(*raw_qp));
	int error;

	if (!raw->frame)
		raw->frame = malloc(SV_VLAN_BYTES + SV_MAX_FRAME);
	if (!raw_qp || !raw->frame) {
		free(raw_qp);
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot allocate a raw QP");
	}
	raw_qp->qp = qp;
	raw_qp->pacing.fire = resume_sending;
	raw_qp->strips_vlan = (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) &&
			      (attr->create_flags & IBV_QP_CREATE_CVLAN_STRIPPING);
	if ((error = sv_rss_configure(raw_qp, attr))) {
		free(raw_qp);
		return error;
	}
	qp->raw = raw_qp;
	qp->adapter->ops->join_shards(qp->adapter->shards[0], qp->shard);
	if (!raw->interfaces[qp->device->index].users++)
		open_interface(raw, qp->device);
	return 0;
}

void sv_raw_qp_close(struct sv_qp *qp)
{
	struct sv_raw *raw = sv_raw_of(qp->adapter);
	struct sv_interface *interface = &raw->interfaces[qp->device->index];

	if (!sv_object_is_inherited(qp->adapter, &qp->object)) {
		/* Closing a context finds a QP with requests that wait, and they must not be sent from here on. */
		sv_qp_apply(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
		sv_timer_cancel(&qp->shard->timers, &qp->raw->pacing);
		if (!--interface->users)
			close_interface(raw, interface);
	}
	sv_async_events_withdraw(qp->ibv.context, &qp->raw->wq);
	/* Under --strict a late use of a work queue must get as far as its QP, which reports it. */
	sv_object_free(qp->adapter, &(struct sv_object){ 0 }, qp->raw);
	qp->raw = NULL;
}

struct ibv_async_event sv_raw_event_as_shown(const struct ibv_async_event *event)
{
	struct sv_raw_qp *raw_qp = event->event_type == IBV_EVENT_QP_FATAL ? sv_qp_of(event->element.qp)->raw : NULL;

	if (!raw_qp || !raw_qp->wq.context)
		return *event;
	return (struct ibv_async_event){ .element.wq = &raw_qp->wq, .event_type = IBV_EVENT_WQ_FATAL };
}

void sv_raw_describe(const struct sv_device *device, struct ibv_device_attr_ex *attr)
{
	const struct sv_limits *limits = &device->adapter->limits;
	const uint32_t types = 1U << IBV_QPT_RAW_PACKET;

	if (!sv_has_raw_packets(device))
		return;
	attr->raw_packet_caps = IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_IP_CSUM;
	attr->packet_pacing_caps = (struct ibv_packet_pacing_caps){ 1, SV_MAX_RATE_KBPS, types };
	if (!limits->max_rwq_indirection_tables)
		return;
	attr->max_wq_type_rq = limits->max_qp;
	attr->rss_caps = (struct ibv_rss_caps){
		.supported_qpts = types,
		.max_rwq_indirection_tables = limits->max_rwq_indirection_tables,
		.max_rwq_indirection_table_size = 1U << SV_MAX_LOG_TABLE_SIZE,
		.rx_hash_fields_mask = SV_RSS_FIELDS,
		.rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ,
	};
}

static void peer_died(struct sv_service *service, sv_unused unsigned slot)
{
	sv_container_of(service, struct sv_raw, service)->rules.current = false;
}

static void forget(struct sv_service *service, sv_unused bool forked)
{
	struct sv_raw *raw = sv_container_of(service, struct sv_raw, service);

	for (struct sv_interface *interface = raw->interfaces; interface < raw->interfaces + SV_MAX_DEVICES;
	     interface++) {
		if (interface->users && interface->watch.fd >= 0)
			close(interface->watch.fd);
		*interface = (struct sv_interface){ .watch = { .fd = -1, .ready = sv_raw_interface_ready } };
	}
	sv_rules_forget(&raw->rules);
	sv_table_clear(&raw->flows);
	free(raw->frame);
	raw->frame = NULL;
	raw->flow_count = 0;
}

void sv_raw_init(struct sv_raw *raw, struct sv_datapath *datapath)
{
	raw->service = (struct sv_service){ .input = sv_raw_input, .peer_died = peer_died, .close = forget };
	raw->datapath = datapath;
	raw->rules = (struct sv_rules){ .datapath = datapath, .fd = -1 };
	forget(&raw->service, false);
	datapath->services[SV_SERVICE_RAW] = &raw->service;
}
