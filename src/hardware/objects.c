/* The table of records, and their lives. */
#include "hardware/objects.h"

#include "base/random.h"
#include "hardware/requests.h"

#include <stdlib.h>

enum {
	BUCKETS = 1 << 16,
	STALE_KEYS = 256,
	MOST_HOLDERS_NAMED = 6
};

/* A slot is never freed, so that a reader needs no lock. The allocator reuses addresses, which bounds their number. */
struct slot {
	struct slot *next;
	const void *address;
	struct sv_front_object *_Atomic object;
};

static struct slot *_Atomic buckets[BUCKETS];
static struct sv_front_objects all[SV_FRONT_KINDS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool locked;
static int cancel_state; /* of the thread that holds the lock */

static struct {
	const struct ibv_context *context;
	struct sv_key_record key;
} stale[STALE_KEYS];
static unsigned stale_count;

void sv_front_lock(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&lock);
	cancel_state = state;
	locked = true;
}

void sv_front_unlock(void)
{
	int state = cancel_state;

	locked = false;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(state, NULL);
	sv_log_flush();
}

enum sv_log_moment sv_front_log_moment(void)
{
	return locked ? SV_LOG_LATER : SV_LOG_NOW;
}

struct sv_front_objects *sv_front_all(unsigned kind)
{
	return &all[kind];
}

static struct slot *_Atomic *bucket_of(const void *address)
{
	return &buckets[sv_mix((uintptr_t)address) % BUCKETS];
}

static struct slot *find_slot(const void *address)
{
	/* Pairs with the release in make_slot(). */
	struct slot *slot = atomic_load_explicit(bucket_of(address), memory_order_acquire);

	while (slot && slot->address != address)
		slot = slot->next;
	return slot;
}

static struct slot *make_slot(const void *address)
{
	struct slot *slot = find_slot(address);

	if (!slot && (slot = calloc(1, sizeof(*slot)))) {
		slot->address = address;
		slot->next = atomic_load_explicit(bucket_of(address), memory_order_relaxed);
		atomic_store_explicit(bucket_of(address), slot, memory_order_release);
	}
	return slot;
}

struct sv_front_object *sv_front_find_any(struct sv_subject subject)
{
	const struct slot *slot = subject.ibv ? find_slot(subject.ibv) : NULL;
	struct sv_front_object *object = slot ? slot->object : NULL;

	return object && object->kind == subject.kind ? object : NULL;
}

void *sv_front_find(struct sv_subject subject)
{
	struct sv_front_object *object = sv_front_find_any(subject);

	return object && !object->tombstone ? object : NULL;
}

void *sv_front_record_new(struct sv_subject subject, struct ibv_context *context, size_t size)
{
	const struct sv_front_context *owner = sv_front_context_of(context);
	struct sv_front_object *object = calloc(1, size);

	if (object)
		*object = (struct sv_front_object){
			.kind = subject.kind,
			.epoch = sv_front.epoch,
			.ibv = subject.ibv,
			.context = context,
			.name = sv_subject_name(subject),
			.vendor_may_reuse = !owner || owner->direct_verbs,
		};
	return object;
}

bool sv_front_record_enter(struct sv_front_object *object)
{
	sv_front_lock();
	struct slot *slot = make_slot(object->ibv);

	if (slot) {
		/* A live record here is of an object that another thread has just destroyed, and is about to drop. */
		struct sv_front_object *earlier = atomic_exchange(&slot->object, object);

		if (earlier && earlier->tombstone) {
			free(earlier->tombstone);
			free(earlier);
		}
		LIST_INSERT_HEAD(&all[object->kind], object, link);
	}
	sv_front_unlock();
	if (!slot)
		free(object);
	return slot;
}

void sv_front_record(struct sv_subject subject, struct ibv_context *context, const void *held)
{
	struct sv_front_object *object = sv_front_record_new(subject, context, sizeof(*object));

	if (!object)
		return;
	object->holds[0] = held;
	sv_front_record_enter(object);
}

static void keep_stale(const struct sv_front_mr *mr)
{
	unsigned at = stale_count++ % STALE_KEYS;

	stale[at].context = mr->object.context;
	stale[at].key = mr->key;
	sv_record_withdraw(&stale[at].key.version);
}

static void leave_context(const struct ibv_context *context)
{
	for (unsigned kind = 0; kind < SV_FRONT_KINDS; kind++) {
		for (struct sv_front_object *object = LIST_FIRST(&all[kind]), *next; object; object = next) {
			next = LIST_NEXT(object, link);
			if (object->context == context && kind != SV_SUBJECT_CONTEXT)
				sv_front_record_leave(object);
		}
	}
	for (unsigned i = 0; i < STALE_KEYS; i++)
		if (stale[i].context == context)
			stale[i].context = NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): only from a context to its objects */
void sv_front_record_leave(struct sv_front_object *object)
{
	struct slot *slot = find_slot(object->ibv);

	LIST_REMOVE(object, link);
	if (object->kind == SV_KIND_MR)
		keep_stale((struct sv_front_mr *)object);
	else if (object->kind == SV_KIND_QP || object->kind == SV_KIND_SRQ)
		sv_requests_close(object);
	else if (object->kind == SV_SUBJECT_CONTEXT && slot->object == object)
		leave_context(object->context);
	if (slot->object == object && sv_front.settings.strict &&
	    (object->tombstone = malloc(sizeof(*object->tombstone)))) {
		sv_backtrace_take(object->tombstone);
		return;
	}
	if (slot->object == object)
		slot->object = NULL;
	free(object);
}

static bool holds(const struct sv_front_object *object, const void *held)
{
	for (unsigned i = 0; i < SV_FRONT_HOLDS; i++)
		if (object->holds[i] == held)
			return true;
	return false;
}

static void name_holders(const struct sv_front_object *held)
{
	const struct sv_front_object *object;
	struct sv_why *why = sv_thread_why();
	unsigned count = 0;

	for (unsigned kind = 0; kind < SV_KINDS; kind++) {
		SV_EACH_OBJECT(object, kind)
		{
			if (!holds(object, held->ibv))
				continue;
			if (!count)
				sv_refuse(why, SV_IN_USE, "%s is still held by", held->name.text);
			if (count++ < MOST_HOLDERS_NAMED)
				sv_why_add(why, " %s,", object->name.text);
		}
	}
	if (count)
		sv_why_add(why, " %u in all", count);
}

int sv_front_end_destroyed(struct sv_front_call *call, void *record)
{
	if (record && call->watched && call->forwarded) {
		sv_front_lock();
		if (!call->error)
			sv_front_record_leave(record);
		else if (call->error == EBUSY)
			name_holders(record);
		sv_front_unlock();
	}
	return sv_front_end(call);
}

unsigned sv_front_count(const struct ibv_context *context, unsigned kind)
{
	const struct sv_front_object *object;
	unsigned count = 0;

	sv_front_lock();
	SV_EACH_OBJECT(object, kind)
	count += object->epoch == sv_front.epoch && (!context || object->context == context);
	sv_front_unlock();
	return count;
}

const struct sv_key_record *sv_front_find_key(const struct ibv_context *context, uint32_t key, bool remote)
{
	struct sv_front_object *object;

	SV_EACH_OBJECT(object, SV_KIND_MR)
	{
		const struct sv_key_record *record = &((struct sv_front_mr *)object)->key;

		if (object->context != context || !sv_key_is_in(record, key, remote))
			continue;
		/* --strict asks at every post, mostly for the same few. */
		LIST_REMOVE(object, link);
		LIST_INSERT_HEAD(&all[SV_KIND_MR], object, link);
		return record;
	}
	for (unsigned back = 1; back <= sv_min(stale_count, STALE_KEYS); back++) {
		unsigned at = (stale_count - back) % STALE_KEYS;

		if (stale[at].context == context && sv_key_is_in(&stale[at].key, key, remote))
			return &stale[at].key;
	}
	return NULL;
}
