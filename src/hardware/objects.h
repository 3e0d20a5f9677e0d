/*
 * What the front remembers of the provider's objects. It finds a record by the object's address, without a lock. An
 * object that a vendor's call made has none, and is passed through.
 */
#pragma once

#include "diag/backtrace.h"
#include "diag/log.h"
#include "hardware/front.h"

enum {
	SV_FRONT_KINDS = SV_SUBJECT_NONE,
	SV_FRONT_HOLDS = 4
};

/* The first member of every record. */
struct sv_front_object {
	LIST_ENTRY(sv_front_object) link; /* among those of its kind */
	unsigned kind;
	uint32_t epoch;
	void *ibv;                         /* may be freed while another thread looks, so facts are copied */
	const struct ibv_context *context; /* likewise */
	const void *holds[SV_FRONT_HOLDS]; /* the objects that cannot be destroyed before it */
	struct sv_subject_name name;
	struct sv_backtrace *tombstone; /* under --strict: the call that destroyed it */
	bool vendor_may_reuse;          /* an object that the front does not see may then get its address */
};

struct sv_front_context {
	struct sv_front_object object;
	struct verbs_context provider; /* the operations as they were before the front put its own there */
	bool direct_verbs;             /* the vendor has calls of its own that make objects and keys */
};

struct sv_front_mr {
	struct sv_front_object object;
	struct sv_key_record key; /* `address` is 0 where the memory is not the program's to read */
};

LIST_HEAD(sv_front_objects, sv_front_object);

/* Guards the lists, and what a record says of itself. It is never held across a post, a poll or a wait. */
void sv_front_lock(void);
void sv_front_unlock(void);
enum sv_log_moment sv_front_log_moment(void);

struct sv_front_objects *sv_front_all(unsigned kind);
#define SV_EACH_OBJECT(object, kind) LIST_FOREACH (object, sv_front_all(kind), link)

/* Makes a zeroed record of `size` bytes, to be filled in and then entered. NULL without memory. */
void *sv_front_record_new(struct sv_subject subject, struct ibv_context *context, size_t size);
/* False without memory, and the record is then freed. */
bool sv_front_record_enter(struct sv_front_object *object);
/* Both of those, for an object of which nothing more is kept. `held` may be NULL. */
void sv_front_record(struct sv_subject subject, struct ibv_context *context, const void *held);

/* The record of a live object, or NULL. */
void *sv_front_find(struct sv_subject subject);
/* The same, or under --strict of a destroyed one. */
struct sv_front_object *sv_front_find_any(struct sv_subject subject);

static inline struct sv_front_context *sv_front_context_of(struct ibv_context *context)
{
	return sv_front_find(SV_SUBJECT(context));
}

/* The operations that a hook passes its call to. Only a context with a record has hooks. */
#define SV_PROVIDER(ibv_context) (&sv_front_context_of(ibv_context)->provider)

/* The object is destroyed. The caller holds the lock. */
void sv_front_record_leave(struct sv_front_object *object);

/* Ends a verb that destroys the object of this record, which was found before the call and may be NULL. */
int sv_front_end_destroyed(struct sv_front_call *call, void *record);

/* The whole of such a verb. */
#define SV_PASS_DESTROY(verb, object, expression)                                                                      \
	({                                                                                                             \
		struct sv_front_call passed = SV_BEGIN(verb, object);                                                  \
		void *record = sv_front_find(SV_SUBJECT(object));                                                      \
		SV_FORWARD(&passed, expression);                                                                       \
		sv_front_end_destroyed(&passed, record);                                                               \
	})

unsigned sv_front_count(const struct ibv_context *context, unsigned kind);

/* The key's live region in this context, or else one that was lately deregistered, or NULL. Under the lock. */
const struct sv_key_record *sv_front_find_key(const struct ibv_context *context, uint32_t key, bool remote);
