/*
 * The calls of RDMACM_1.4. The headers that we build with may or may not declare them, so they have names of our own
 * here, and their exported names as labels.
 */
#include "rdmacm/rdmacm.h"

enum {
	BY_SUBNET_ADMINISTRATOR = 0x10, /* RAI_SA */
	BY_DNS = 0x20,                  /* RAI_DNS */
};

SV_EXPORT int resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
			       const struct rdma_addrinfo *hints) __asm__("rdma_resolve_addrinfo");
SV_EXPORT int query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info) __asm__("rdma_query_addrinfo");
SV_EXPORT int write_cm_event(struct rdma_cm_id *id, unsigned event, int status,
			     uint64_t argument) __asm__("rdma_write_cm_event");

struct look_up {
	const char *node, *service;
	const struct rdma_addrinfo *hints;
	struct rdma_addrinfo *result;
	int status;
};

static void look_up(void *argument)
{
	struct look_up *job = argument;

	job->status = sv_rdmacm_look_up(job->node, job->service, job->hints, &job->result);
}

static int begin(const char *call, const struct rdma_cm_id *id)
{
	int error = sv_rdmacm_begin_on(call, id);

	return error || id ? error : sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "id is NULL");
}

static int check_request(const struct sv_cma_endpoint *endpoint, const struct look_up *job)
{
	int flags = job->hints ? job->hints->ai_flags : 0;

	if (!job->node && !job->service && !job->hints)
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "node, service and hints are all NULL");
	if ((flags & BY_SUBNET_ADMINISTRATOR) && (flags & BY_DNS))
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "ai_flags has both RAI_SA and RAI_DNS");
	if (flags & BY_SUBNET_ADMINISTRATOR)
		return sv_refuse(sv_rdmacm->why(), SV_UNSUPPORTED,
				 "RAI_SA needs a subnet administrator, and there is none");
	if (!endpoint->resolving && !endpoint->addrinfo)
		return 0;
	sv_refuse(sv_rdmacm->why(), SV_CM_STATE, "rdma_query_addrinfo has yet to take the id's last result");
	return EBUSY;
}

/* The look-up runs in the calling thread, so its event is there when the call returns. */
static int resolve(struct rdma_cm_id *id, struct look_up *job)
{
	struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(id);
	int error = check_request(endpoint, job);

	if (error)
		return error;
	endpoint->resolving = true;
	sv_rdmacm->unlocked(look_up, job);
	endpoint->resolving = false;
	error = sv_rdmacm->write_event(id, job->status ? SV_CM_EVENT_ADDRINFO_ERROR : SV_CM_EVENT_ADDRINFO_RESOLVED,
				       job->status, 0);
	if (error) {
		rdma_freeaddrinfo(job->result);
		return error;
	}
	endpoint->addrinfo = job->result;
	return sv_rdmacm_complete(id);
}

int resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service, const struct rdma_addrinfo *hints)
{
	static const char call[] = "rdma_resolve_addrinfo";
	int error = begin(call, id);

	if (!error)
		error = resolve(id, &(struct look_up){ .node = node, .service = service, .hints = hints });
	return sv_rdmacm_end(call, error);
}

static int take_result(struct sv_cma_endpoint *endpoint, struct rdma_addrinfo **info)
{
	if (!info)
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "info is NULL");
	if (!endpoint->addrinfo) {
		sv_refuse(sv_rdmacm->why(), SV_CM_STATE, "the id has no result of rdma_resolve_addrinfo to take");
		return ENOENT;
	}
	*info = endpoint->addrinfo;
	endpoint->addrinfo = NULL;
	return 0;
}

int query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
	static const char call[] = "rdma_query_addrinfo";
	int error = begin(call, id);

	return sv_rdmacm_end(call, error ? error : take_result(sv_cma_endpoint_of(id), info));
}

int write_cm_event(struct rdma_cm_id *id, unsigned event, int status, uint64_t argument)
{
	static const char call[] = "rdma_write_cm_event";
	int error = begin(call, id);

	if (!error && event != SV_CM_EVENT_USER)
		error = sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "event is %u, and not RDMA_CM_EVENT_USER", event);
	return sv_rdmacm_end(call, error ? error : sv_rdmacm->write_event(id, event, status, argument));
}
