/*
 * What is done for UCX by name. It polls its rings without calling anything of ours, so we stand in front of the
 * making of its workers, and add a callback to each one's progress loop through its public interface.
 */
#include "mlx5/rings.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
	UCS_OK = 0,
	UCS_ERR_NO_MEMORY = -4,
	UCS_ERR_UNSUPPORTED = -22,
	NO_CALLBACK = -1,
	UCS_CALLBACKQ_FLAG_FAST = 1,
	UCT_COMPONENT_ATTR_FIELD_NAME = 1,
};

/* The upper half of a remote key of UCX's "ib" component is the key for atomics. All ones means that there is none. */
#define NO_ATOMIC_KEY 0xffffffff00000000

/* A ucs_status_t is a packed enum. */
SV_EXPORT int8_t uct_worker_create(void *async, int thread_mode, void **made);
SV_EXPORT void uct_worker_destroy(void *handle);
SV_EXPORT int8_t uct_rkey_unpack(void *component, const void *packed, uint64_t *rkey);
SV_EXPORT void *ucp_tag_send_nbx(void *ep, const void *buffer, size_t count, uint64_t tag, const void *param);
SV_EXPORT void *ucp_tag_recv_nbx(void *worker, void *buffer, size_t count, uint64_t tag, uint64_t mask,
				 const void *param);
SV_EXPORT int8_t ucp_worker_arm(void *worker);

struct uct {
	int8_t (*create)(void *async, int thread_mode, void **made);
	void (*destroy)(void *handle);
	void (*add_callback)(void *handle, unsigned (*callback)(void *), void *argument, unsigned flags, int *id);
	void (*remove_callback)(void *handle, int *id);
};

struct worker {
	LIST_ENTRY(worker) link;
	void *handle;
	int callback;
	struct uct uct;
};

static LIST_HEAD(, worker) workers;
static pthread_mutex_t workers_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_had_worker;
/* Forgotten with each new worker, since UCX may have been unloaded and loaded again. */
static void *_Atomic next_send, *_Atomic next_receive, *_Atomic next_arm, *_Atomic next_unpack, *_Atomic next_query;

/*
 * UCX 1.16 and later add an offset to the address of each atomic and fenced put, which suits only a key made by DEVX.
 * This switch stops that from 1.19 on, and uct_rkey_unpack() below stops it in the releases before.
 */
static __attribute__((constructor)) void forbid_atomic_offsets(void)
{
	setenv("UCX_IB_INDIRECT_ATOMIC", "n", 1);
}

/*
 * A removal fails when a message took the entry first. UCX does not look, completes the receive a second time, and
 * crashes. Told of an append, it only steps past the operation, and the receive ends with its message.
 */
void sv_ucx_hide_failed_removal(struct ibv_wc *wc)
{
	struct sv_why why;

	if (!atomic_load_explicit(&has_had_worker, memory_order_relaxed))
		return;
	if (!sv_rings.verbs->is_strict()) {
		wc->status = IBV_WC_SUCCESS;
		wc->opcode = IBV_WC_TM_ADD;
		return;
	}
	sv_refuse(&why, SV_BAD_STATE,
		  "UCX up to 1.22 takes that for a success, and completes the receive twice; "
		  "without --strict it is not told");
	sv_rings.verbs->explain("a receive was cancelled after a message had matched it, so its removal fails", &why);
}

/* The definition that ours hides. A plug-in's libraries may be out of the global scope, but are among the caller's. */
static void *find_next(const char *name, const void *caller)
{
	void *function = dlsym(RTLD_NEXT, name), *library;
	Dl_info info;

	if (function || !dladdr(caller, &info) || !(library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD)))
		return function;
	function = dlsym(library, name);
	dlclose(library);
	return function;
}

static bool find_uct(const void *caller, struct uct *uct)
{
	uct->create = find_next("uct_worker_create", caller);
	uct->destroy = find_next("uct_worker_destroy", caller);
	uct->add_callback = find_next("uct_worker_progress_register_safe", caller);
	uct->remove_callback = find_next("uct_worker_progress_unregister_safe", caller);
	return uct->create && uct->destroy && uct->add_callback && uct->remove_callback;
}

static unsigned progress(sv_unused void *argument)
{
	return sv_rings_poll();
}

int8_t uct_worker_create(void *async, int thread_mode, void **made)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	int8_t status = UCS_ERR_NO_MEMORY;

	if (worker && find_uct(__builtin_return_address(0), &worker->uct))
		status = worker->uct.create(async, thread_mode, made);
	else if (worker)
		status = UCS_ERR_UNSUPPORTED;
	if (status != UCS_OK) {
		free(worker);
		return status;
	}
	atomic_store_explicit(&has_had_worker, true, memory_order_relaxed);
	atomic_store_explicit(&next_send, NULL, memory_order_relaxed);
	atomic_store_explicit(&next_receive, NULL, memory_order_relaxed);
	atomic_store_explicit(&next_arm, NULL, memory_order_relaxed);
	atomic_store_explicit(&next_unpack, NULL, memory_order_relaxed);
	atomic_store_explicit(&next_query, NULL, memory_order_relaxed);
	worker->handle = *made;
	worker->callback = NO_CALLBACK;
	worker->uct.add_callback(worker->handle, progress, NULL, UCS_CALLBACKQ_FLAG_FAST, &worker->callback);
	pthread_mutex_lock(&workers_lock);
	LIST_INSERT_HEAD(&workers, worker, link);
	pthread_mutex_unlock(&workers_lock);
	return UCS_OK;
}

void uct_worker_destroy(void *handle)
{
	struct worker *worker;
	struct uct uct;

	pthread_mutex_lock(&workers_lock);
	LIST_FOREACH (worker, &workers, link)
		if (worker->handle == handle)
			break;
	if (worker)
		LIST_REMOVE(worker, link);
	pthread_mutex_unlock(&workers_lock);
	if (worker) {
		worker->uct.remove_callback(handle, &worker->callback);
		worker->uct.destroy(handle);
		free(worker);
	} else if (find_uct(__builtin_return_address(0), &uct)) {
		uct.destroy(handle);
	}
}

static sv_always_inline void *cached_next(void *_Atomic *cache, const char *name, const void *caller)
{
	void *function = atomic_load_explicit(cache, memory_order_relaxed);

	if (sv_unlikely(!function))
		atomic_store_explicit(cache, function = find_next(name, caller), memory_order_relaxed);
	return function;
}

/* Where the peer names no key for atomics, UCX uses the plain key and the true address. */
int8_t uct_rkey_unpack(void *component, const void *packed, uint64_t *rkey)
{
	__typeof__(uct_rkey_unpack) *next = cached_next(&next_unpack, __func__, __builtin_return_address(0));
	int8_t (*query)(void *, void *) = cached_next(&next_query, "uct_component_query", __builtin_return_address(0));
	struct {
		uint64_t field_mask;
		char name[16];
	} attr = { .field_mask = UCT_COMPONENT_ATTR_FIELD_NAME };
	int8_t status = next(component, packed, rkey);

	if (status == UCS_OK && query(component, &attr) == UCS_OK && !strcmp(attr.name, "ib"))
		*rkey |= NO_ATOMIC_KEY;
	return status;
}

/* MPI computes or sleeps after these two, with no turn of the loop, so they ring the doorbell that UCX cannot. */
void *ucp_tag_send_nbx(void *ep, const void *buffer, size_t count, uint64_t tag, const void *param)
{
	__typeof__(ucp_tag_send_nbx) *next = cached_next(&next_send, __func__, __builtin_return_address(0));

	sv_rings_expect_send();
	void *request = next(ep, buffer, count, tag, param);

	sv_rings_submit();
	return request;
}

void *ucp_tag_recv_nbx(void *worker, void *buffer, size_t count, uint64_t tag, uint64_t mask, const void *param)
{
	__typeof__(ucp_tag_recv_nbx) *next = cached_next(&next_receive, __func__, __builtin_return_address(0));
	void *request = next(worker, buffer, count, tag, mask, param);

	sv_rings_submit();
	return request;
}

/* The program sleeps next, and would otherwise be deaf until the progress thread had seen the CQs' doorbells. */
int8_t ucp_worker_arm(void *worker)
{
	__typeof__(ucp_worker_arm) *next = cached_next(&next_arm, __func__, __builtin_return_address(0));
	int8_t status = next(worker);

	sv_rings_catch_up();
	return status;
}
