/* The process's life on the fabric: its settings, joining and leaving, fork and exit. */
#include "process/runtime.h"

#include "datapath/thread.h"
#include "device/events.h"
#include "device/port.h"
#include "diag/call_faults.h"
#include "diag/findings.h"
#include "diag/log.h"
#include "diag/profile.h"
#include "diag/sanitizers.h"
#include "diag/suppressions.h"
#include "link/fault_requests.h"
#include "os/fabric_dir.h"
#include "os/system.h"
#include "process/map_memory.h"
#include "quirks/mlx5.h"
#include "quirks/ucx_flush.h"
#include "strict/tombstones.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct sv_runtime sv_rt;

static void close_services(bool forked)
{
	for (unsigned i = 0; i < SV_SERVICES; i++)
		sv_rt.datapath.services[i]->close(sv_rt.datapath.services[i], forked);
}

static void before_fork(void)
{
	sv_enter(&sv_rt.datapath);
	sv_map_memory_before_fork();
}

static void in_parent(void)
{
	sv_map_memory_after_fork();
	sv_leave(&sv_rt.datapath);
}

/* An inherited QP takes no more work, and owes none. */
static void disable_qps(void)
{
	struct sv_open_context *context;
	struct sv_object *object;

	LIST_FOREACH (context, &sv_rt.node.contexts, link) {
		LIST_FOREACH (object, &context->core.objects[SV_KIND_QP], link) {
			struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);

			qp->state = IBV_QPS_RESET;
			qp->target = NULL;
			qp->turns = NULL;
			sv_cc_leave(&qp->req.flow);
			qp->counters = qp->device->counters;
			qp->sq.next = qp->sq.posted;
			qp->resp.ack_due = qp->req.draining = false;
			qp->resp.response_count = 0;
		}
	}
}

/* Contexts, PDs and CQs stay usable. Nothing that the parent shares is changed, and only the way in is kept open. */
static void in_child(void)
{
	struct sv_node *node = &sv_rt.node;

	sv_lock_forget_waiters(&sv_rt.datapath.control);
	for (unsigned i = 0; i < SV_SHARDS; i++)
		sv_lock_forget_waiters(&sv_rt.datapath.io[i].lock);
	if (node->joined) {
		node->joined = false;
		sv_shared_replace(node->public, sizeof(*node->public));
		sv_adapter_stop(&node->adapter);
		sv_datapath_place_counters(&sv_rt.datapath);
		disable_qps();
		close_services(true);
		sv_map_memory_close();
		sv_datapath_close(&sv_rt.datapath, true);
		close(node->public_fd);
		sv_fabric_inherit(&node->fabric);
	}
	sv_leave(&sv_rt.datapath);
}

/* Peers are owed the ACKs that were kept back for a reply, and whatever a service has yet to say. */
static __attribute__((destructor)) void at_exit(void)
{
	if (!sv_try_enter(&sv_rt.datapath))
		return;
	for (unsigned i = 0; i < SV_SERVICES && sv_rt.node.joined; i++)
		if (sv_rt.datapath.services[i]->exiting)
			sv_rt.datapath.services[i]->exiting(sv_rt.datapath.services[i]);
	sv_leave(&sv_rt.datapath);
}

static void fail_run(void)
{
	sv_node_mark(&sv_rt.node, SV_MARK_STRICT);
}

static int read_settings(void)
{
	struct sv_settings *settings = &sv_rt.node.settings;
	struct sv_limits limits = sv_default_limits;
	char error[SV_WHY_TEXT];

	/* A setuid program may be linked to us, and its caller must not choose which files it writes. */
	if (!sv_settings_read(settings, secure_getenv, error, sizeof(error)))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "%s", error);
	sv_log_open(settings);
	/* A plain run has no finding, but is spared the refusals that well-known libraries expect. */
	if (!sv_suppressions_load(settings->strict || settings->suppress ? settings->suppress : SV_KNOWN_SUPPRESSIONS,
				  error, sizeof(error)))
		return sv_refuse(sv_thread_why(), errno == ENOMEM ? SV_NO_MEMORY : SV_BAD_ARGUMENT, "%s", error);
	if (!sv_chaos_parse(settings->chaos, &sv_rt.inject.chaos.behaviours, error, sizeof(error)) ||
	    (!sv_rt.live.used && !sv_faults_parse(settings->fault, &sv_rt.inject.faults, error, sizeof(error))) ||
	    (settings->profile && !sv_profile_load(settings->profile, &limits, error, sizeof(error))))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "%s", error);
	sv_call_faults_arm(&sv_rt.inject.faults);
	if (settings->mlx5)
		sv_quirk_mlx5_limits(&limits);
	sv_rt.node.adapter.limits = limits;
	sv_rt.inject.observes = settings->strict || sv_sanitizer_is_present();
	sv_rt.node.adapter.exact_depths = sv_rt.node.adapter.diagnosed = settings->strict;
	sv_rt.node.adapter.retire = settings->strict ? sv_tombstones_add : NULL;
	sv_rt.node.adapter.excuse_key = settings->strict ? NULL : sv_quirk_ucx_flush;
	/* The wire, the tap and the checker each have one state for all QPs. */
	sv_rt.node.adapter.one_lock |= settings->roce || sv_rt.inject.observes || settings->chaos || sv_rt.live.used ||
				       settings->fault || settings->pcap;
	if (settings->strict)
		sv_findings_open(fail_run);
	return 0;
}

/* A process may have changed its namespace or its settings since it was last a member. */
static int open_fabric(void)
{
	struct sv_node *node = &sv_rt.node;
	char path[PATH_MAX], text[SV_WHY_TEXT];
	int error = read_settings();

	if (error)
		return error;
	if ((error = sv_fabric_dir(&node->settings, path, sizeof(path), text, sizeof(text))) ||
	    (error = sv_fabric_open(&node->fabric, path, text, sizeof(text))))
		sv_refuse(sv_thread_why(), SV_SYSTEM, "%s", text);
	return error;
}

/* Leaves the fabric open. */
static int find_fabric(void)
{
	struct sv_node *node = &sv_rt.node;
	int error = sv_fabric_reopen(&node->fabric) ? 0 : open_fabric();

	if (error)
		return error;
	error = sv_ports_create(node);
	if (error)
		sv_fabric_close(&node->fabric);
	return error;
}

int sv_runtime_configure(void)
{
	int error = sv_rt.node.joined ? 0 : find_fabric();

	if (!error && !sv_rt.node.joined)
		sv_fabric_close(&sv_rt.node.fabric);
	return error;
}

static int create_public(void)
{
	struct sv_public *public = sv_shared_create("softverbs-public", sizeof(*public), true, &sv_rt.node.public_fd);
	pthread_mutexattr_t attr;

	if (!public)
		return sv_refuse_system(errno, "make the process's shared records");
	public->version = SV_FABRIC_VERSION;
	public->slot = sv_rt.node.fabric.slot;
	public->nonce = sv_secret();
	public->nonce_address = (uintptr_t)(&public->nonce);
	public->devices = (uint8_t)sv_rt.node.settings.devices;
	public->ethernet = sv_rt.node.devices[0].ethernet;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&public->alive, &attr);
	pthread_mutexattr_destroy(&attr);
	atomic_store(&sv_rt.node.fabric.page->public_fd[sv_rt.node.fabric.slot], sv_rt.node.public_fd);
	sv_rt.node.public = public;
	return 0;
}

static void stop(void)
{
	struct sv_node *node = &sv_rt.node;

	sv_map_memory_close();
	close_services(false);
	sv_datapath_close(&sv_rt.datapath, false);
	sv_adapter_stop(&node->adapter);
	node->joined = false;
	sv_datapath_place_counters(&sv_rt.datapath);
	close(node->public_fd);
	/* Contexts remain only if a forked child could not join, and their objects then point into the records. */
	if (sv_rt.users)
		sv_shared_replace(node->public, sizeof(*node->public));
	else
		munmap(node->public, sizeof(*node->public));
	sv_fabric_close(&node->fabric);
}

static int start(void)
{
	struct sv_node *node = &sv_rt.node;
	char text[SV_WHY_TEXT];
	int error = find_fabric();

	if (error)
		return error;
	if ((error = sv_fabric_join(&node->fabric, text, sizeof(text))))
		sv_refuse(sv_thread_why(), SV_SYSTEM, "%s", text);
	else
		error = create_public();
	if (error) {
		sv_fabric_close(&node->fabric);
		return error;
	}
	sv_adapter_stop(&node->adapter);
	sv_adapter_start(&node->adapter, &node->public->records, node->fabric.slot, sv_secret());
	node->traffic_seen = !node->settings.expect_traffic;
	node->adapter.pid = getpid();
	node->joined = true;
	sv_datapath_place_counters(&sv_rt.datapath);
	error = sv_inject_open(&sv_rt.inject);
	if (error)
		stop();
	else
		sv_map_memory_open();
	return error;
}

/* A control call's lines wait for its end. A failed completion's line must come before the program can see it. */
static enum sv_log_moment log_moment(void)
{
	if (!sv_holds_a_shard(&sv_rt.datapath))
		return SV_LOG_NOW;
	return sv_lock_is_mine(&sv_rt.datapath.control) ? SV_LOG_LATER : SV_LOG_IF_READY;
}

static void log_blocked(void)
{
	sv_thread_alarm(&sv_rt.datapath);
}

/* A thread that has been told to end leaves them to the next control call. */
static void take_fault_requests(void)
{
	sv_enter(&sv_rt.datapath);
	if (sv_rt.datapath.thread.started)
		sv_live_take_requests(&sv_rt.live);
	sv_leave(&sv_rt.datapath);
}

static void assemble(void)
{
	sv_rt.node.adapter.ops = &sv_adapter_ops;
	sv_datapath_init(&sv_rt.datapath, &sv_rt.node);
	sv_mcast_init(&sv_rt.mcast, &sv_rt.datapath);
	sv_raw_init(&sv_rt.raw, &sv_rt.datapath);
	sv_cma_init(&sv_rt.cma, &sv_rt.datapath);
	sv_inject_init(&sv_rt.inject, &sv_rt.datapath);
	sv_rt.live.inject = &sv_rt.inject;
	sv_rt.node.take_fault_requests = take_fault_requests;
	sv_log_defer_by(log_moment, log_blocked);
	pthread_atfork(before_fork, in_parent, in_child);
}

void sv_runtime_enter(void)
{
	int saved = errno;

	sv_enter(&sv_rt.datapath);
	if (sv_unlikely(!sv_rt.datapath.node))
		assemble();
	if (sv_unlikely(sv_rt.users && !sv_rt.node.joined) && !sv_rt.datapath.control.depth)
		start(); /* a failure is found again by whatever needs the fabric */
	if (sv_rt.node.joined && sv_unlikely(sv_fault_request_waits(&sv_rt.node.fabric)) &&
	    !sv_rt.datapath.control.depth)
		sv_live_take_requests(&sv_rt.live);
	errno = saved;
}

void sv_runtime_leave(void)
{
	sv_leave(&sv_rt.datapath);
}

int sv_runtime_hold(void)
{
	int error = sv_rt.node.joined ? 0 : start();

	sv_rt.users += !error;
	/* A failure is found again by the first QP. */
	if (!error && sv_rt.node.settings.roce)
		sv_datapath_watch_ports(&sv_rt.datapath);
	return error;
}

int sv_runtime_activate(void)
{
	int error = sv_rt.node.joined ? 0 : start();

	return error ? error : sv_datapath_activate(&sv_rt.datapath);
}

void sv_runtime_release(void)
{
	const struct sv_thread *thread = &sv_rt.datapath.thread;

	sv_runtime_enter();
	if (!--sv_rt.users && !sv_rt.datapath.control.depth) {
		if (thread->started)
			sv_thread_stop(&sv_rt.datapath);
		/* Another thread may have opened the device meanwhile. Its first QP starts the thread again. */
		if (sv_rt.node.joined && !sv_rt.users && !thread->leaving && !thread->started)
			stop();
	}
	sv_runtime_leave();
}
