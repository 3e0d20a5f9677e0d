/* The life of an rdma_cm id, and its options. */
#include "cma/cma.h"

#include "os/system.h"

#include <stdlib.h>

#define MAX_ACK_TIMEOUT 31

struct sv_cma_id *sv_cma_id_new(struct sv_cma *cma, enum rdma_port_space space, enum ibv_qp_type qp_type)
{
	struct sv_cma_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->cma = cma;
	id->device = cma->node->devices;
	id->endpoint.id.ps = space;
	id->endpoint.id.qp_type = qp_type;
	TAILQ_INIT(&id->queued);
	TAILQ_INIT(&id->spares);
	TAILQ_INIT(&id->held);
	LIST_INSERT_HEAD(&id->cma->ids, id, in_service);
	return id;
}

int sv_cma_id_create(struct sv_cma *cma, struct rdma_event_channel *channel, enum rdma_port_space space,
		     enum ibv_qp_type qp_type, struct rdma_cm_id **made)
{
	if (!sv_cma_space_name(space))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "ps is %#x, and not RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB or RDMA_PS_IPOIB", space);
	/* Only the IB port space lets the caller choose. */
	if (space != RDMA_PS_IB || !qp_type)
		qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;

	struct sv_cma_id *id = sv_cma_id_new(cma, space, qp_type);

	if (!id)
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "no memory for an id");
	*made = &id->endpoint.id;
	sv_cma_migrate(*made, channel);
	return 0;
}

void sv_cma_id_end_connection(struct sv_cma_id *id)
{
	sv_timer_cancel(&id->cma->cm.timers, &id->grace);
	sv_cma_unwatch(id);
	/* An XRC target may have other holders, so the end of its id is not the end of its connection. */
	if (id->endpoint.id.qp_type == IBV_QPT_XRC_RECV && id->conn->state == SV_CM_ESTABLISHED)
		sv_cm_abandon(id->conn);
	else
		sv_cm_release(id->conn, sv_now());
	id->conn = NULL;
}

void sv_cma_id_close(struct rdma_cm_id *public)
{
	struct sv_cma_id *id = sv_cma_id_of(public);

	sv_timer_cancel(&id->cma->cm.timers, &id->grace);
	sv_cma_listener_close(id);
	while (!TAILQ_EMPTY(&id->queued))
		sv_cma_event_withdraw(TAILQ_FIRST(&id->queued));
	if (id->conn)
		sv_cma_id_end_connection(id);
	sv_cma_request_unname(id);
	sv_cma_port_unbind(id);
	sv_cma_leave_all(id);
	if (id->phase != SV_CMA_ID_INHERITED)
		id->phase = SV_CMA_ID_CLOSED;
}

void sv_cma_id_free(struct rdma_cm_id *public)
{
	struct sv_cma_id *id = sv_cma_id_of(public);

	sv_cma_migrate(public, NULL);
	for (struct sv_cma_event *event = TAILQ_FIRST(&id->spares), *next; event; event = next) {
		next = TAILQ_NEXT(event, in_owner);
		free(event);
	}
	LIST_REMOVE(id, in_service);
	sv_object_free(&id->cma->node->adapter, &id->object, id);
}

/* What stays is memory, which destroying the id frees. An id that was never bound is as good as new. */
void sv_cma_id_forget(struct sv_cma_id *id)
{
	if (id->phase == SV_CMA_ID_IDLE)
		return;
	id->phase = SV_CMA_ID_INHERITED;
	id->conn = NULL;
	id->listed = NULL;
	id->request_name = 0;
	id->grace = (struct sv_timer){ 0 };
	sv_cma_port_unbind(id);
}

static int check_length(const char *name, size_t length, size_t wanted)
{
	if (length == wanted)
		return 0;
	return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "optlen is %zu, and %s takes %zu", length, name, wanted);
}

static int set_flag(struct sv_cma_id *id, int name, const void *value, size_t length)
{
	bool reuse = name == RDMA_OPTION_ID_REUSEADDR;
	int error = check_length(reuse ? "RDMA_OPTION_ID_REUSEADDR" : "RDMA_OPTION_ID_AFONLY", length, sizeof(int));
	int on;

	if (error)
		return error;
	memcpy(&on, value, sizeof(on));
	if (id->phase != SV_CMA_ID_IDLE &&
	    (reuse ? !on || id->phase == SV_CMA_ID_LISTENING : id->phase != SV_CMA_ID_BOUND))
		return sv_cma_refuse_state(id, "not be bound yet");
	*(reuse ? &id->reuse_address : &id->ipv6_only) = on;
	return 0;
}

static int set_ack_timeout(struct sv_cma_id *id, const uint8_t *value, size_t length)
{
	enum ibv_qp_type type = id->endpoint.id.qp_type;
	int error = check_length("RDMA_OPTION_ID_ACK_TIMEOUT", length, sizeof(*value));

	if (error)
		return error;
	if (type != IBV_QPT_RC && type != IBV_QPT_XRC_SEND)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "RDMA_OPTION_ID_ACK_TIMEOUT is only for IBV_QPT_RC and IBV_QPT_XRC_SEND");
	/* Linux does not check it, and an adapter keeps the bits that fit. */
	id->ack_timeout = *value & MAX_ACK_TIMEOUT;
	id->has_ack_timeout = true;
	return 0;
}

static int set_type_of_service(struct sv_cma_id *id, const uint8_t *value, size_t length)
{
	int error = check_length("RDMA_OPTION_ID_TOS", length, sizeof(*value));

	if (!error)
		id->type_of_service = *value;
	return error;
}

int sv_cma_set_option(struct rdma_cm_id *public, int level, int name, const void *value, size_t length)
{
	struct sv_cma_id *id = sv_cma_id_of(public);

	if (!value)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "optval is NULL");
	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return sv_cma_path_set(id, value, length);
	if (level == RDMA_OPTION_ID) {
		switch (name) {
		case RDMA_OPTION_ID_TOS:
			return set_type_of_service(id, value, length);
		case RDMA_OPTION_ID_REUSEADDR:
		case RDMA_OPTION_ID_AFONLY:
			return set_flag(id, name, value, length);
		case RDMA_OPTION_ID_ACK_TIMEOUT:
			return set_ack_timeout(id, value, length);
		}
	}
	sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "there is no option %d at level %d", name, level);
	return ENOSYS;
}
