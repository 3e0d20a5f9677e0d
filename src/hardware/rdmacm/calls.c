/* The front of librdmacm: --fault and --trace for each call that can fail. The verbs that it calls have their own. */
#include "hardware/system.h"

#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>

#define REAL(function) SV_FUNCTION_OF(SV_SYSTEM_RDMACM, function)

/* The system's library calls its own functions too, and those calls are not the program's. */
static _Thread_local bool inside;

struct call {
	const char *name;
	bool watched, forwarded;
};

static struct call begin(const char *name)
{
	struct call call = { .name = name, .watched = !inside };
	int error = call.watched ? sv_front_cm_begin(name) : 0;

	call.forwarded = !error;
	inside = true;
	if (error)
		errno = error;
	return call;
}

static void step_out(void *call)
{
	inside = !((struct call *)call)->watched;
}

static void end(struct call *call, bool failed)
{
	if (call->watched)
		sv_front_cm_end(call->name, failed ? errno : 0, call->forwarded);
}

/* Gives the function's result, or `failure`. Many of these wait, and the thread may be cancelled there. */
#define PASS_OR(failure, function, ...)                                                                                \
	({                                                                                                             \
		struct call call = begin(#function);                                                                   \
		__typeof__(function(__VA_ARGS__)) volatile result = failure;                                           \
		pthread_cleanup_push(step_out, &call);                                                                 \
		if (call.forwarded)                                                                                    \
			result = REAL(function)(__VA_ARGS__);                                                          \
		pthread_cleanup_pop(true);                                                                             \
		end(&call, result == (failure));                                                                       \
		result;                                                                                                \
	})
#define PASS(function, ...) PASS_OR(-1, function, __VA_ARGS__)

SV_EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	return PASS_OR(NULL, rdma_create_event_channel);
}

SV_EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	return PASS_OR(NULL, rdma_get_devices, num_devices);
}

SV_EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int error = PASS(rdma_get_cm_event, channel, event);

	if (!error)
		sv_front_cm_event(REAL(rdma_event_str)((*event)->event), (*event)->status, (*event)->id);
	return error;
}

SV_EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
			     enum rdma_port_space ps)
{
	return PASS(rdma_create_id, channel, id, context, ps);
}

SV_EXPORT int rdma_destroy_id(struct rdma_cm_id *id)
{
	return PASS(rdma_destroy_id, id);
}

SV_EXPORT int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			     struct ibv_qp_init_attr *qp_init_attr)
{
	return PASS(rdma_create_ep, id, res, pd, qp_init_attr);
}

SV_EXPORT int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
			       struct rdma_addrinfo **res)
{
	return PASS(rdma_getaddrinfo, node, service, hints, res);
}

SV_EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return PASS(rdma_bind_addr, id, addr);
}

SV_EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
				int timeout_ms)
{
	return PASS(rdma_resolve_addr, id, src_addr, dst_addr, timeout_ms);
}

SV_EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	return PASS(rdma_resolve_route, id, timeout_ms);
}

SV_EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return PASS(rdma_create_qp, id, pd, qp_init_attr);
}

SV_EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	return PASS(rdma_create_qp_ex, id, qp_init_attr);
}

SV_EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	return PASS(rdma_create_srq, id, pd, attr);
}

SV_EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	return PASS(rdma_create_srq_ex, id, attr);
}

SV_EXPORT int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	return PASS(rdma_init_qp_attr, id, qp_attr, qp_attr_mask);
}

SV_EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return PASS(rdma_connect, id, conn_param);
}

SV_EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	return PASS(rdma_establish, id);
}

SV_EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return PASS(rdma_listen, id, backlog);
}

SV_EXPORT int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	return PASS(rdma_get_request, listen, id);
}

SV_EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return PASS(rdma_accept, id, conn_param);
}

SV_EXPORT int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return PASS(rdma_reject, id, private_data, private_data_len);
}

SV_EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return PASS(rdma_reject_ece, id, private_data, private_data_len);
}

SV_EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return PASS(rdma_notify, id, event);
}

SV_EXPORT int rdma_disconnect(struct rdma_cm_id *id)
{
	return PASS(rdma_disconnect, id);
}

SV_EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return PASS(rdma_join_multicast, id, addr, context);
}

SV_EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context)
{
	return PASS(rdma_join_multicast_ex, id, mc_join_attr, context);
}

SV_EXPORT int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return PASS(rdma_leave_multicast, id, addr);
}

SV_EXPORT int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	return PASS(rdma_ack_cm_event, event);
}

SV_EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	return PASS(rdma_set_option, id, level, optname, optval, optlen);
}

SV_EXPORT int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	return PASS(rdma_migrate_id, id, channel);
}

SV_EXPORT int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return PASS(rdma_set_local_ece, id, ece);
}

SV_EXPORT int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return PASS(rdma_get_remote_ece, id, ece);
}
