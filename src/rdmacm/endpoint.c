/* The synchronous short cuts: an id made whole from an rdma_addrinfo, and a listener's next request with its QP. */
#include "rdmacm/rdmacm.h"

#include <stdlib.h>

/* The QP is of the type that was asked for, even where the port space decides the id's. */
static enum ibv_qp_type qp_type_for(const struct rdma_cm_id *id, const struct rdma_addrinfo *info)
{
	return info->ai_qp_type ? (enum ibv_qp_type)info->ai_qp_type : id->qp_type;
}

static int prepare_listener(struct rdma_cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
			    const struct ibv_qp_init_attr *qp_attr)
{
	struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(id);
	int error = sv_rdmacm_bind(id, info->ai_src_addr);

	if (error)
		return error;
	if (pd)
		id->pd = pd;
	if (!qp_attr)
		return 0;
	endpoint->qp_template = malloc(sizeof(*qp_attr));
	if (!endpoint->qp_template)
		return sv_refuse(sv_rdmacm->why(), SV_NO_MEMORY, "no memory for the QP's attributes");
	*endpoint->qp_template = *qp_attr;
	endpoint->qp_template->qp_type = qp_type_for(id, info);
	return 0;
}

static int prepare_client(struct rdma_cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *qp_attr)
{
	int error = sv_rdmacm_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr);

	if (!error && info->ai_route_len) {
		error = sv_rdmacm->set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, info->ai_route,
					      info->ai_route_len);
		error = error ? error : sv_rdmacm_complete(id);
	} else if (!error) {
		error = sv_rdmacm_resolve_route(id);
	}
	if (error || !qp_attr)
		return error;
	qp_attr->qp_type = qp_type_for(id, info);
	return sv_rdmacm_create_qp(id, pd, qp_attr);
}

static int create_ep(struct rdma_cm_id **made, const struct rdma_addrinfo *info, struct ibv_pd *pd,
		     struct ibv_qp_init_attr *qp_attr)
{
	struct rdma_cm_id *id;
	int error = sv_rdmacm_create_id(NULL, NULL, info->ai_port_space, info->ai_qp_type, &id);

	if (error)
		return error;
	error = info->ai_flags & RAI_PASSIVE ? prepare_listener(id, info, pd, qp_attr)
					     : prepare_client(id, info, pd, qp_attr);
	if (error)
		sv_rdmacm_destroy_id(id);
	else
		*made = id;
	return error;
}

SV_EXPORT int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			     struct ibv_qp_init_attr *qp_init_attr)
{
	int error = sv_rdmacm_begin(__func__);

	return sv_rdmacm_end(__func__, error ? error : create_ep(id, res, pd, qp_init_attr));
}

SV_EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	if (id->srq)
		rdma_destroy_srq(id);
	sv_rdmacm->enter_to_release();
	if (!sv_rdmacm->check_use(__func__, id))
		sv_rdmacm_destroy_id(id);
	sv_rdmacm_end(__func__, 0);
}

static int get_request(struct rdma_cm_id *listener, struct rdma_cm_id **id)
{
	const struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(listener);
	struct rdma_cm_event *event;

	if (!endpoint->synchronous)
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT,
				 "the listener has an event channel, so its requests come from rdma_get_cm_event");
	sv_rdmacm_drop_event(listener);

	int error = sv_rdmacm_get_event(listener->channel, &event);

	if (error)
		return error;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		listener->event = event;
		return sv_refuse(sv_rdmacm->why(), SV_CM_STATE, "the id got %s, and is not listening",
				 rdma_event_str(event->event));
	}
	event->id->event = event;
	if (endpoint->qp_template) {
		struct ibv_qp_init_attr attr = *endpoint->qp_template;

		error = sv_rdmacm_create_qp(event->id, listener->pd, &attr);
	}
	if (error)
		sv_rdmacm_destroy_id(event->id);
	else
		*id = event->id;
	return error;
}

SV_EXPORT int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	int error = sv_rdmacm_begin_on(__func__, listen);

	return sv_rdmacm_end(__func__, error ? error : get_request(listen, id));
}
