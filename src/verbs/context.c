/* Listing, opening and closing devices. */
#include "datapath/progress.h"
#include "datapath/wait.h"
#include "device/events.h"
#include "device/port.h"
#include "diag/call_faults.h"
#include "import/context_file.h"
#include "os/ptracer.h"
#include "process/held_back.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/ops.h"
#include "verbs/vendor.h"
#include "xrc/xrc.h"

#include <endian.h>
#include <stdlib.h>
#include <unistd.h>

/* Programs spread CQs over vectors, and some assume one for each processor. They all behave alike. */
enum {
	COMPLETION_VECTORS = 64
};

SV_EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = NULL;
	int error, count = 0;

	sv_runtime_enter();
	error = sv_runtime_configure(); /* which arms the faults */
	if (!error) {
		sv_thread_why()->text[0] = 0;
		error = sv_call_fault(__func__);
	}
	if (!error && !(list = calloc(sv_rt.node.settings.devices + 1, sizeof(struct ibv_device *))))
		error = sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot allocate the list");
	for (unsigned i = 0; list && i < sv_rt.node.settings.devices; i++)
		if (!sv_device_is_removed((int)i))
			list[count++] = &sv_rt.node.devices[i].ibv;
	if (num_devices)
		*num_devices = count;
	return sv_call_end_with(__func__, error, list);
}

SV_EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

SV_EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

SV_EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(((struct sv_device *)device)->guid);
}

/* The kernel has no index for it. UCX would otherwise ask netlink about it. */
SV_EXPORT int ibv_get_device_index(sv_unused struct ibv_device *device)
{
	return -1;
}

/* `cmd_fd` is -1 for a new context. Otherwise it is that of the context `id`, and stays the caller's on failure. */
static int create_context(struct sv_device *device, int cmd_fd, uint64_t id, struct sv_open_context **made)
{
	struct sv_open_context *context = calloc(1, sizeof(*context));
	struct verbs_context *verbs;
	int error;

	if (!context)
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot allocate the context");
	verbs = &context->core.verbs;
	context->id = id;
	verbs->context.cmd_fd = cmd_fd < 0 ? sv_context_file_create(device, &context->id) : cmd_fd;
	error = verbs->context.cmd_fd < 0 ? errno : sv_signal_fd_open(&context->signal, &sv_rt.node.adapter);
	if (error) {
		if (verbs->context.cmd_fd != cmd_fd)
			close(verbs->context.cmd_fd);
		free(context);
		sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot make the context's descriptors: %s", strerror(error));
		return error;
	}
	STAILQ_INIT(&context->events);
	context->core.device = device;
	verbs->sz = sizeof(*verbs);
	verbs->context.device = &device->ibv;
	verbs->context.async_fd = context->signal.fd;
	verbs->context.num_comp_vectors = COMPLETION_VECTORS;
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	sv_device_ops(verbs);
	sv_port_ops(verbs);
	sv_pd_ops(verbs);
	sv_mr_ops(verbs);
	sv_cq_ops(verbs);
	sv_poll_ops(verbs);
	sv_srq_ops(verbs);
	sv_qp_ops(verbs);
	sv_post_ops(verbs);
	sv_raw_ops(verbs);
	if (sv_is_checked()) {
		sv_checked_poll_ops(verbs);
		sv_checked_post_ops(verbs);
	}
	sv_rt.live.check_verbs = sv_checked_install_everywhere;
	LIST_INSERT_HEAD(&sv_rt.node.contexts, context, link);
	*made = context;
	return 0;
}

/* Ends a call that has made `context`, or failed. `held` says that it counts as a user of the runtime. */
static struct ibv_context *end_opening(const char *verb, int error, bool held, struct sv_open_context *context)
{
	if (!sv_call_end(verb, error) && context)
		return &context->core.verbs.context;
	if (held)
		sv_runtime_release();
	errno = error;
	return NULL;
}

SV_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct sv_open_context *context = NULL;
	bool held = false;
	int error;

	sv_runtime_enter();
	sv_thread_why()->text[0] = 0;
	if ((uintptr_t)device - (uintptr_t)sv_rt.node.devices >= sizeof(sv_rt.node.devices))
		error = sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "the device is not from ibv_get_device_list");
	else
		error = sv_call_fault_count(__func__, ((struct sv_device *)device)->index);
	if (!error && !(error = sv_runtime_hold())) {
		held = true;
		sv_ports_refresh(&sv_rt.node);
		sv_ptracer_admit(&sv_rt.node.settings); /* an importer reads its regions, though it may have no QP */
		error = sv_device_is_removed(((struct sv_device *)device)->index)
				? (sv_refuse(sv_thread_why(), SV_INJECTED, "%s was removed by --fault", device->name),
				   ENODEV)
				: create_context((struct sv_device *)device, -1, 0, &context);
	}
	return end_opening(__func__, error, held, context);
}

SV_EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	struct sv_open_context *context = NULL;
	int error = sv_call_begin_on(__func__, (struct sv_subject){ 0 });
	bool held = !error && !(error = sv_runtime_hold());
	struct sv_device *device;
	uint64_t id;

	if (!error && !sv_rt.node.adapter.limits.shared_objects)
		error = sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device cannot be imported");
	if (!error && !(error = sv_context_file_identify(&sv_rt.node, cmd_fd, &id, &device))) {
		sv_ports_refresh(&sv_rt.node);
		error = create_context(device, cmd_fd, id, &context);
	}
	return end_opening(__func__, error, held, context);
}

static void end_object(enum sv_kind kind, struct sv_object *object)
{
#define OWNER(type) sv_container_of(object, struct type, object)
	if (kind == SV_KIND_AUXILIARY)
		sv_auxiliary_destroy(OWNER(sv_auxiliary));
	else if (kind == SV_KIND_QP)
		sv_verbs_end_qp(OWNER(sv_qp));
	else if (kind == SV_KIND_SRQ)
		sv_verbs_end_srq(OWNER(sv_srq));
	else if (kind == SV_KIND_MW)
		sv_mw_destroy(OWNER(sv_mw));
	else if (kind == SV_KIND_MR)
		sv_mr_destroy(OWNER(sv_mr));
	else if (kind == SV_KIND_AH)
		sv_ah_destroy(OWNER(sv_ah));
	else if (kind == SV_KIND_CQ)
		sv_verbs_end_cq(OWNER(sv_cq));
	else if (kind == SV_KIND_XRCD)
		sv_xrcd_close(OWNER(sv_xrcd));
	else if (kind == SV_KIND_DM)
		sv_dm_destroy(OWNER(sv_dm));
	else if (kind == SV_KIND_PD)
		sv_pd_destroy(OWNER(sv_pd));
	else
		sv_td_destroy(OWNER(sv_td));
#undef OWNER
}

/* As in the kernel, whatever is left goes with the context. */
SV_EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	sv_vendor_hold(ibv);
	struct sv_open_context *context = sv_open_context_of(ibv);
	int error = sv_call_begin(__func__, ibv);

	if (error)
		return sv_vendor_release(ibv, SV_VENDOR_KEPT, sv_call_end(__func__, error)), -1;
	sv_progress_catch_up_all(&sv_rt.datapath);
	for (enum sv_kind kind = 0; kind < SV_KINDS; kind++) {
		for (struct sv_object *object = LIST_FIRST(&context->core.objects[kind]), *next; object;
		     object = next) {
			next = LIST_NEXT(object, link);
			end_object(kind, object);
		}
	}
	sv_async_events_withdraw(ibv, NULL);
	LIST_REMOVE(context, link);
	sv_signal_fd_close(&context->signal);
	close(ibv->cmd_fd);
	sv_object_free(&sv_rt.node.adapter, &context->object, context);
	sv_held_back_explain();
	sv_call_end(__func__, 0);
	sv_vendor_release(ibv, SV_VENDOR_DESTROYED, 0);
	sv_runtime_release();
	return 0;
}

SV_EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct sv_open_context *open = sv_open_context_of(context);
	int error = sv_call_begin(__func__, context);

	if (!error && !(error = sv_await_event(&sv_rt.datapath, NULL, &open->signal, sv_async_event_waits, open)))
		sv_async_event_take(open, event);
	sv_thread_why()->text[0] = 0;
	return sv_call_end(__func__, error) ? -1 : 0;
}

SV_EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	sv_async_event_acknowledge(event);
}
