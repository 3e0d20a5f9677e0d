/* What a process's ids share on each device: the context, and while any id is there, the default PD and XRC domain. */
#include "rdmacm/rdmacm.h"

#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>

/* A PD or domain whose last id has gone, but which the program's own regions or queues still hold. */
struct leftover {
	struct leftover *next;
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
};

struct sv_cma_device {
	struct ibv_context *verbs; /* never closed, since programs keep it beyond their ids */
	uint32_t epoch;            /* of the rest, which a forked child cannot use */
	unsigned ids;
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
	struct leftover *leftovers;
};

static struct sv_cma_device devices[SV_MAX_DEVICES];

/* Opening leaves the control lock while it reads the host's addresses, so another thread may be first. */
static int open_device(struct sv_cma_device *device, struct ibv_device *listed)
{
	struct ibv_context *verbs = ibv_open_device(listed);

	if (!verbs)
		return errno;
	if (device->verbs)
		ibv_close_device(verbs);
	else
		device->verbs = verbs;
	return 0;
}

/* Opens the first `wanted` devices, or all that there are, and says how many that is. */
static int open_devices(int wanted, int *count)
{
	struct ibv_device **list = ibv_get_device_list(count);
	int error = list ? 0 : errno;

	for (int i = 0; !error && i < *count && i < wanted; i++)
		if (!devices[i].verbs)
			error = open_device(&devices[i], list[i]);
	if (list)
		ibv_free_device_list(list);
	return sv_rdmacm_from_verb(!error && !*count ? ENODEV : error);
}

int sv_rdmacm_attach_device(struct rdma_cm_id *id)
{
	struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(id);
	struct sv_cma_device *device = &devices[endpoint->device_index];
	int count;

	if (endpoint->device || !id->port_num)
		return 0;

	int error = device->verbs ? 0 : open_devices(endpoint->device_index + 1, &count);

	if (error || endpoint->device)
		return error;
	if (device->epoch != sv_rdmacm->epoch())
		*device = (struct sv_cma_device){ .verbs = device->verbs, .epoch = sv_rdmacm->epoch() };
	if (!device->pd)
		device->pd = ibv_alloc_pd(device->verbs);
	if (!device->pd)
		return sv_rdmacm_from_verb(errno);
	device->ids++;
	endpoint->device = device;
	endpoint->device_epoch = device->epoch;
	id->verbs = device->verbs;
	id->pd = device->pd;
	return 0;
}

/* Frees whichever of the two nothing holds. Returns whether both are gone. */
static bool free_unused(struct leftover *shared)
{
	if (shared->pd && !sv_rdmacm->pd_in_use(shared->pd) && !ibv_dealloc_pd(shared->pd))
		shared->pd = NULL;
	if (shared->xrcd && !sv_rdmacm->xrcd_in_use(shared->xrcd) && !ibv_close_xrcd(shared->xrcd))
		shared->xrcd = NULL;
	return !shared->pd && !shared->xrcd;
}

static void retire_shared(struct sv_cma_device *device)
{
	struct leftover retired = { .pd = device->pd, .xrcd = device->xrcd };

	device->pd = NULL;
	device->xrcd = NULL;
	for (struct leftover **link = &device->leftovers, *old; (old = *link);) {
		if (free_unused(old)) {
			*link = old->next;
			free(old);
		} else {
			link = &old->next;
		}
	}

	struct leftover *kept = free_unused(&retired) ? NULL : malloc(sizeof(*kept));

	if (kept) {
		*kept = retired;
		kept->next = device->leftovers;
		device->leftovers = kept;
	}
}

static bool is_inherited(const struct sv_cma_endpoint *endpoint)
{
	return endpoint->device_epoch != sv_rdmacm->epoch();
}

void sv_rdmacm_detach_device(struct rdma_cm_id *id)
{
	struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(id);

	if (endpoint->device && !is_inherited(endpoint) && !--endpoint->device->ids)
		retire_shared(endpoint->device);
	endpoint->device = NULL;
}

int sv_rdmacm_need_device(struct rdma_cm_id *id)
{
	const struct sv_cma_endpoint *endpoint = sv_cma_endpoint_of(id);
	int error = sv_rdmacm_attach_device(id);

	if (error)
		return error;
	if (!endpoint->device)
		return sv_refuse(sv_rdmacm->why(), SV_CM_STATE,
				 "id %p is on no device (id->verbs is NULL); call rdma_resolve_addr, or bind it to an "
				 "address other than the wildcard",
				 (void *)id);
	if (is_inherited(endpoint))
		return sv_refuse(sv_rdmacm->why(), SV_INHERITED, "id %p belongs to the parent of this forked process",
				 (void *)id);
	return 0;
}

int sv_rdmacm_shared_xrcd(struct rdma_cm_id *id, struct ibv_xrcd **xrcd)
{
	struct sv_cma_device *device = sv_cma_endpoint_of(id)->device;
	struct ibv_xrcd_init_attr attr = { .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					   .fd = -1,
					   .oflags = O_CREAT };

	if (!device->xrcd)
		device->xrcd = ibv_open_xrcd(device->verbs, &attr);
	*xrcd = device->xrcd;
	return *xrcd ? 0 : sv_rdmacm_from_verb(errno);
}

SV_EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **list = NULL;
	int count = 0;
	int error = sv_rdmacm_begin(__func__);

	if (!error)
		error = open_devices(SV_MAX_DEVICES, &count);
	if (!error && !(list = calloc((size_t)count + 1, sizeof(*list))))
		error = sv_refuse(sv_rdmacm->why(), SV_NO_MEMORY, "no memory for the list");
	for (int i = 0; list && i < count; i++)
		list[i] = devices[i].verbs;
	if (num_devices)
		*num_devices = list ? count : 0;
	sv_rdmacm_end(__func__, error);
	return list;
}

SV_EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
