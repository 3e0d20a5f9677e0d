/* Event channels, and the work that an event needs in the program's own thread: its device, its QP's state. */
#include "rdmacm/rdmacm.h"

SV_EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct rdma_event_channel *channel = NULL;
	int error = sv_rdmacm_begin(__func__);

	sv_rdmacm_end(__func__, error ? error : sv_rdmacm->create_channel(&channel));
	return channel;
}

SV_EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	sv_rdmacm->enter_to_release();
	sv_rdmacm->destroy_channel(channel);
	sv_rdmacm_end(__func__, 0);
}

static void turn_into_error(struct rdma_cm_event *event, enum rdma_cm_event_type type, int error)
{
	if (!error)
		return;
	event->event = type;
	event->status = -error;
}

/* A request that cannot be given what it needs is rejected, and the program never sees it. */
static bool prepare_request(struct rdma_cm_event *event)
{
	int error = sv_rdmacm_attach_device(event->id);

	if (!error && sv_cma_endpoint_of(event->listen_id)->synchronous)
		error = sv_rdmacm_make_synchronous(event->id);
	if (!error)
		return true;
	sv_rdmacm->explain("accepting a connection request", error);
	sv_rdmacm_destroy_id(event->id);
	return false;
}

/* With a QP of its own the id finishes connecting here; otherwise the program calls rdma_establish. */
static bool prepare_response(struct rdma_cm_event *event)
{
	struct rdma_cm_id *id = event->id;

	if (!id->qp)
		return true;

	int error = sv_rdmacm_start_qp(id);

	if (!error)
		error = sv_rdmacm->establish(id);
	if (error == ECONNRESET)
		return false;
	if (error) {
		sv_rdmacm_fail_qp(id);
		sv_rdmacm->reject(id, NULL, 0, false);
	}
	event->event = RDMA_CM_EVENT_ESTABLISHED;
	turn_into_error(event, RDMA_CM_EVENT_CONNECT_ERROR, error);
	return true;
}

static void prepare_join(struct rdma_cm_event *event)
{
	const struct sv_cma_group *group = sv_rdmacm->group_of_event(event);

	if (event->id->qp && !group->send_only)
		turn_into_error(event, RDMA_CM_EVENT_MULTICAST_ERROR,
				ibv_attach_mcast(event->id->qp, &group->gid, group->lid));
}

/* False if the program is not to see the event. */
static bool prepare(struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		turn_into_error(event, RDMA_CM_EVENT_ADDR_ERROR, sv_rdmacm_attach_device(event->id));
		return true;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		return prepare_request(event);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		return prepare_response(event);
	case RDMA_CM_EVENT_REJECTED:
		sv_rdmacm_fail_qp(event->id);
		return true;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
		prepare_join(event);
		return true;
	default:
		return true;
	}
}

int sv_rdmacm_get_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	struct rdma_cm_event *next;
	int error;

	while (!(error = sv_rdmacm->get_event(channel, &next)) && !prepare(next))
		sv_rdmacm->ack_event(next);
	if (!error)
		*event = next;
	return error;
}

SV_EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int error = sv_rdmacm_begin(__func__);

	if (!error && (!channel || !event))
		error = sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "%s is NULL", channel ? "event" : "channel");
	if (!error)
		error = sv_rdmacm_get_event(channel, event);
	if (!error)
		sv_rdmacm->trace_event(*event, rdma_event_str((*event)->event));
	return sv_rdmacm_end(__func__, error);
}

SV_EXPORT int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	int error = sv_rdmacm_begin(__func__);

	if (!error && !event)
		error = sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "event is NULL");
	if (!error)
		sv_rdmacm->ack_event(event);
	return sv_rdmacm_end(__func__, error);
}

void sv_rdmacm_drop_event(struct rdma_cm_id *id)
{
	if (id->event)
		sv_rdmacm->ack_event(id->event);
	id->event = NULL;
}

int sv_rdmacm_complete(struct rdma_cm_id *id)
{
	if (!sv_cma_endpoint_of(id)->synchronous)
		return 0;
	sv_rdmacm_drop_event(id);
	if (!sv_rdmacm->expects_event(id))
		return 0;

	int error = sv_rdmacm_get_event(id->channel, &id->event);

	if (error)
		return error;
	sv_rdmacm->trace_event(id->event, rdma_event_str(id->event->event));
	/* The event has been explained. A positive status is the peer's reason for refusing. */
	return sv_rdmacm_from_verb(id->event->status > 0 ? ECONNREFUSED : -id->event->status);
}

SV_EXPORT const char *rdma_event_str(enum rdma_cm_event_type event)
{
#define NAME(suffix) [RDMA_CM_EVENT_##suffix] = "RDMA_CM_EVENT_" #suffix
	static const char *const names[] = {
		NAME(ADDR_RESOLVED),
		NAME(ADDR_ERROR),
		NAME(ROUTE_RESOLVED),
		NAME(ROUTE_ERROR),
		NAME(CONNECT_REQUEST),
		NAME(CONNECT_RESPONSE),
		NAME(CONNECT_ERROR),
		NAME(UNREACHABLE),
		NAME(REJECTED),
		NAME(ESTABLISHED),
		NAME(DISCONNECTED),
		NAME(DEVICE_REMOVAL),
		NAME(MULTICAST_JOIN),
		NAME(MULTICAST_ERROR),
		NAME(ADDR_CHANGE),
		NAME(TIMEWAIT_EXIT),
		[SV_CM_EVENT_ADDRINFO_RESOLVED] = "RDMA_CM_EVENT_ADDRINFO_RESOLVED",
		[SV_CM_EVENT_ADDRINFO_ERROR] = "RDMA_CM_EVENT_ADDRINFO_ERROR",
		[SV_CM_EVENT_USER] = "RDMA_CM_EVENT_USER",
	};
#undef NAME

	return (size_t)event < SV_COUNT(names) ? names[event] : "UNKNOWN EVENT";
}
