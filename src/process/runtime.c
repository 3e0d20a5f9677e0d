/* The runtime's life: its settings, joining and leaving the fabric, fork and exit. */
#include "process/runtime.h"

#include "datapath/direct.h"
#include "datapath/fastpath.h"
#include "datapath/map_memory.h"
#include "datapath/progress.h"
#include "datapath/routing.h"
#include "device/events.h"
#include "device/port.h"
#include "diag/call_faults.h"
#include "diag/findings.h"
#include "diag/log.h"
#include "diag/profile.h"
#include "diag/tombstones.h"
#include "inject/tap.h"
#include "mcast/groups.h"
#include "os/fabric_dir.h"
#include "os/system.h"
#include "xrc/xrc.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct sv_runtime sv_rt;

/* Where the devices count while the process has no slot. */
static struct sv_counters unplaced_counters;

static int refuse_system(int error, const char *doing)
{
	sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot %s: %s", doing, strerror(error));
	return error;
}

static void place_counters(struct sv_slot_counters *counters)
{
	for (unsigned i = 0; i < SV_MAX_DEVICES; i++)
		sv_rt.devices[i].counters = counters ? &counters->device[i] : &unplaced_counters;
}

static void before_fork(void)
{
	sv_lock(&sv_rt.lock);
	sv_map_memory_before_fork();
}

static void in_parent(void)
{
	sv_map_memory_after_fork();
	sv_unlock(&sv_rt.lock);
}

/* An inherited QP takes no more work, and owes none. */
static void disable_qps(void)
{
	struct sv_open_context *context;
	struct sv_object *object;

	LIST_FOREACH (context, &sv_rt.contexts, link) {
		LIST_FOREACH (object, &context->core.objects[SV_KIND_QP], link) {
			struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);

			qp->state = IBV_QPS_RESET;
			qp->target = NULL;
			qp->sq.next = qp->sq.posted;
			qp->queued = qp->resp.ack_due = qp->req.draining = false;
			qp->resp.response_count = 0;
		}
	}
}

/* Contexts, PDs and CQs stay usable. Nothing that the parent shares is changed, and nothing of it is kept open. */
static void in_child(void)
{
	atomic_store_explicit(&sv_rt.lock.waiters, 0, memory_order_relaxed);
	atomic_store_explicit(&sv_rt.lock.sleepers, 0, memory_order_relaxed);
	if (sv_rt.running) {
		sv_shared_replace(sv_rt.public, sizeof(*sv_rt.public));
		place_counters(NULL);
		sv_adapter_stop(&sv_rt.adapter);
		disable_qps();
		sv_cma_forget();
		sv_xrc_forget();
		sv_groups_forget();
		sv_tap_forget();
		sv_map_memory_close();
		if (sv_rt.wired)
			sv_wire_forget();
		if (sv_rt.active) {
			sv_shm_forget(&sv_rt.shm);
			close(sv_rt.progress.alarm.fd);
		}
		close(sv_rt.poller.fd);
		close(sv_rt.public_fd);
		sv_fabric_forget(&sv_rt.fabric);
		memset(&sv_rt.progress, 0, sizeof(sv_rt.progress));
		sv_rt.running = sv_rt.active = sv_rt.wired = sv_rt.tapped = false;
	}
	sv_unlock(&sv_rt.lock);
}

bool sv_runtime_lock_at_exit(void)
{
	for (unsigned tries = 0; tries < 100 && !sv_lock_is_mine(&sv_rt.lock); tries++, sv_nap(100 * SV_US))
		if (sv_lock_try(&sv_rt.lock))
			return true;
	return false;
}

/* A peer over the wire is owed the ACKs that were kept back for a reply. */
static __attribute__((destructor)) void at_exit(void)
{
	if (!sv_runtime_lock_at_exit())
		return;
	sv_progress_flush(true);
	sv_tap_drain();
	sv_unlock(&sv_rt.lock);
}

static void fail_run(void)
{
	sv_runtime_mark(SV_MARK_STRICT);
}

static int read_settings(void)
{
	struct sv_settings *settings = &sv_rt.settings;
	struct sv_limits limits = sv_default_limits;
	char error[SV_WHY_TEXT];

	if (!sv_settings_read(settings, getenv, error, sizeof(error)))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "%s", error);
	sv_log_open(settings);
	if (!sv_faults_parse(settings->fault, &sv_rt.faults, error, sizeof(error)) ||
	    (settings->profile && !sv_profile_load(settings->profile, &limits, error, sizeof(error))))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "%s", error);
	sv_call_faults_arm(&sv_rt.faults);
	sv_rt.adapter.limits = limits;
	sv_rt.adapter.exact_depths = settings->strict;
	sv_rt.adapter.retire = settings->strict ? sv_tombstones_add : NULL;
	if (settings->strict)
		sv_findings_open(fail_run);
	return 0;
}

/* Leaves the fabric open. A process may have changed its namespace or its settings since it was last a member. */
static int find_fabric(void)
{
	static bool prepared;
	char path[PATH_MAX], text[SV_WHY_TEXT];
	int error;

	sv_rt.adapter.ops = &sv_adapter_ops;
	error = read_settings();

	if (!prepared && !error) {
		prepared = true;

		place_counters(NULL);
		pthread_atfork(before_fork, in_parent, in_child);
	}
	if (error)
		return error;
	if ((error = sv_fabric_dir(&sv_rt.settings, path, sizeof(path), text, sizeof(text))) ||
	    (error = sv_fabric_open(&sv_rt.fabric, path, text, sizeof(text)))) {
		sv_refuse(sv_thread_why(), SV_SYSTEM, "%s", text);
		return error;
	}
	error = sv_ports_create();
	if (error)
		sv_fabric_close(&sv_rt.fabric);
	return error;
}

int sv_runtime_configure(void)
{
	int error = sv_rt.running ? 0 : find_fabric();

	if (!error && !sv_rt.running)
		sv_fabric_close(&sv_rt.fabric);
	return error;
}

static int create_public(void)
{
	struct sv_public *public = sv_shared_create("softverbs-public", sizeof(*public), true, &sv_rt.public_fd);
	pthread_mutexattr_t attr;

	if (!public)
		return refuse_system(errno, "make the process's shared records");
	public->version = SV_FABRIC_VERSION;
	public->slot = sv_rt.fabric.slot;
	public->nonce = sv_secret();
	public->nonce_address = (uintptr_t)(&public->nonce);
	public->devices = (uint8_t)sv_rt.settings.devices;
	public->ethernet = sv_rt.devices[0].ethernet;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&public->alive, &attr);
	pthread_mutexattr_destroy(&attr);
	atomic_store(&sv_rt.fabric.page->public_fd[sv_rt.fabric.slot], sv_rt.public_fd);
	sv_rt.public = public;
	return 0;
}

static void stop(void)
{
	sv_map_memory_close();
	sv_tap_close();
	if (sv_rt.wired)
		sv_wire_close();
	if (sv_rt.active) {
		sv_shm_close(&sv_rt.shm);
		close(sv_rt.progress.alarm.fd);
	}
	sv_xrc_close();
	sv_groups_forget();
	sv_adapter_stop(&sv_rt.adapter);
	place_counters(NULL);
	close(sv_rt.poller.fd);
	close(sv_rt.public_fd);
	/* Contexts remain only if a forked child could not join, and their objects then point into the records. */
	if (sv_rt.users)
		sv_shared_replace(sv_rt.public, sizeof(*sv_rt.public));
	else
		munmap(sv_rt.public, sizeof(*sv_rt.public));
	sv_fabric_close(&sv_rt.fabric);
	memset(&sv_rt.progress, 0, sizeof(sv_rt.progress));
	sv_rt.running = sv_rt.active = sv_rt.wired = sv_rt.tapped = false;
}

static int start(void)
{
	char text[SV_WHY_TEXT];
	int error = find_fabric();

	if (error)
		return error;
	if ((error = sv_fabric_join(&sv_rt.fabric, text, sizeof(text))))
		sv_refuse(sv_thread_why(), SV_SYSTEM, "%s", text);
	else if ((error = sv_poller_open(&sv_rt.poller)))
		refuse_system(error, "make an epoll descriptor");
	else if ((error = create_public()))
		close(sv_rt.poller.fd);
	if (error) {
		sv_fabric_close(&sv_rt.fabric);
		return error;
	}
	sv_adapter_stop(&sv_rt.adapter);
	sv_adapter_start(&sv_rt.adapter, &sv_rt.public->records, sv_rt.fabric.slot, sv_secret());
	place_counters(&sv_rt.fabric.counters[sv_rt.fabric.slot]);
	sv_rt.traffic_seen = !sv_rt.settings.expect_traffic;
	sv_rt.adapter.pid = getpid();
	sv_rt.running = true;
	error = sv_tap_open();
	if (error)
		stop();
	else
		sv_map_memory_open();
	return error;
}

void sv_enter(void)
{
	int cancel_state, saved = errno;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	sv_lock(&sv_rt.lock);
	if (sv_rt.lock.depth)
		return;
	sv_rt.cancel_state = cancel_state;
	if (sv_unlikely(sv_rt.users && !sv_rt.running))
		start(); /* a failure is found again by whatever needs the fabric */
	errno = saved;
}

void sv_leave(void)
{
	int cancel_state = sv_rt.cancel_state, saved = errno;

	if (sv_rt.lock.depth) {
		sv_unlock(&sv_rt.lock);
		return;
	}
	sv_progress_flush(true);
	sv_unlock(&sv_rt.lock);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
}

int sv_runtime_hold(void)
{
	int error = sv_rt.running ? 0 : start();

	sv_rt.users += !error;
	return error;
}

static void alarm_rang(struct sv_watch *watch)
{
	sv_eventfd_take(watch->fd);
}

static int open_to_peers(void)
{
	struct sv_watch *alarm = &sv_rt.progress.alarm;
	struct sv_shm *shm = &sv_rt.shm;
	int error;

	*alarm = (struct sv_watch){ eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), alarm_rang };
	if (alarm->fd < 0)
		return refuse_system(errno, "make an eventfd");
	shm->user = (struct sv_shm_user){ sv_deliver_from_link, sv_fastpath_receive, sv_peer_died, sv_peer_dropped,
					  sv_progress_wake };
	shm->fabric = &sv_rt.fabric;
	shm->poller = &sv_rt.poller;
	shm->public = sv_rt.public;
	shm->public_fd = sv_rt.public_fd;
	shm->pages_fd = sv_map_memory_fd();
	if ((error = sv_poller_add(&sv_rt.poller, alarm)) || (error = sv_shm_open(shm))) {
		close(alarm->fd);
		shm->fabric = NULL;
		return refuse_system(error, "listen for the fabric's other processes");
	}
	if (sv_rt.settings.allow_ptrace)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	sv_rt.active = true;
	return 0;
}

int sv_runtime_activate(void)
{
	int error;

	if ((!sv_rt.running && (error = start())) || (!sv_rt.active && (error = open_to_peers())))
		return error;
	if (sv_rt.settings.roce && !sv_rt.wired) {
		if ((error = sv_wire_open()))
			return error;
		sv_rt.wired = true;
		sv_progress_wake();
	}
	if (!sv_rt.progress.started && (error = sv_progress_start()))
		return refuse_system(error, "start the progress thread");
	return 0;
}

void sv_runtime_release(void)
{
	sv_enter();
	if (!--sv_rt.users && !sv_rt.lock.depth) {
		if (sv_rt.progress.started)
			sv_progress_stop();
		/* Another thread may have opened the device meanwhile. Its first QP starts the thread again. */
		if (sv_rt.running && !sv_rt.users && !sv_rt.progress.leaving && !sv_rt.progress.started)
			stop();
	}
	sv_leave();
}

void sv_runtime_mark(const char *name)
{
	char path[PATH_MAX];
	long fd;

	if (!sv_rt.settings.run_dir)
		return;
	snprintf(path, sizeof(path), "%s/%s", sv_rt.settings.run_dir, name);
	fd = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (fd >= 0)
		sv_close((int)fd);
}
