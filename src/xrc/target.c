/* XRC targets: their shared records, each process's responder for them, and the program's handles. */
#include "device/events.h"
#include "engine/engine.h"
#include "link/shm/peer.h"
#include "os/system.h"
#include "queue/recv.h"
#include "queue/texts.h"

#include "xrc/xrc.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define RECHECK (100 * SV_US)          /* how long a target without a handle here is trusted to have a holder */
#define MOST_WAIT_FOR_TURN (5 * SV_MS) /* while another process executes the requests before this one */
#define PLACE_MASK (IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define PEER_MASK                                                                                                      \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |                   \
	 IBV_QP_MIN_RNR_TIMER | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT)

enum {
	SWEPT_AT_ONCE = 4
};

struct sv_target_record {
	_Alignas(256) _Atomic uint64_t incarnation; /* 0 while there is no target */
	_Atomic uint32_t changes;
	_Atomic uint32_t state, psn, msn, established;
	uint32_t resets;
	uint64_t domain;
	uint32_t device;
	struct ibv_qp_attr attr;
};

/* The targets that are numbered in one slot. */
struct sv_target_table {
	struct sv_target_record *records;
	int fd; /* of this process's own table, or -1 */
	struct sv_target *targets[SV_NUMBERS_PER_SLOT];
};

#define TABLE_FILE_SIZE (SV_NUMBERS_PER_SLOT * sizeof(struct sv_target_record))

void sv_xrc_init(struct sv_xrc *xrc, struct sv_node *node, struct sv_shm *shm)
{
	xrc->node = node;
	xrc->shm = shm;
	TAILQ_INIT(&xrc->targets);
}

static uint64_t name_of(uint32_t qp_num)
{
	return sv_name(SV_NAME_XRC_TARGET, qp_num);
}

unsigned sv_target_holder(struct sv_xrc *xrc, uint32_t qp_num)
{
	return sv_name_holder(&xrc->node->fabric, name_of(qp_num), 1);
}

static bool is_numbered_here(const struct sv_xrc *xrc, uint32_t qp_num)
{
	return sv_slot_of(qp_num) == xrc->node->fabric.slot;
}

/* Returns NULL with errno set. */
static struct sv_target_table *table_of(struct sv_xrc *xrc, unsigned slot)
{
	struct sv_target_table *table = xrc->tables[slot];
	char name[32];

	if (table || !(table = calloc(1, sizeof(*table))))
		return table;
	snprintf(name, sizeof(name), "targets-%u.%u", slot, SV_FABRIC_VERSION);
	table->records = sv_file_map(xrc->node->fabric.directory, name, TABLE_FILE_SIZE, &table->fd);
	if (!table->records) {
		free(table);
		return NULL;
	}
	if (slot != xrc->node->fabric.slot) {
		sv_close(table->fd);
		table->fd = -1;
	}
	xrc->tables[slot] = table;
	return table;
}

static struct sv_target *allocate(struct sv_xrc *xrc)
{
	struct sv_target *target = aligned_alloc(_Alignof(struct sv_target), sizeof(*target));

	if (target) {
		memset(target, 0, sizeof(*target));
		target->xrc = xrc;
	}
	return target;
}

static void enter_target(struct sv_target *target, struct sv_target_table *table, uint32_t qp_num)
{
	struct sv_target_record *record = &table->records[sv_index_of(qp_num)];
	struct sv_qp *responder = &target->responder;
	struct sv_xrc *xrc = target->xrc;

	target->record = record;
	target->incarnation = atomic_load_explicit(&record->incarnation, memory_order_acquire);
	sv_qp_init(responder, xrc->node->adapter.shards[0],
		   &xrc->node->devices[record->device < xrc->node->settings.devices ? record->device : 0],
		   IBV_QPT_XRC_RECV,
		   is_numbered_here(xrc, qp_num) ? &xrc->node->adapter.records->qps[sv_index_of(qp_num)]
						 : &target->unpublished);
	responder->ibv.qp_num = qp_num;
	responder->xrc_domain = record->domain;
	responder->target = target;
	table->targets[sv_index_of(qp_num)] = target;
	TAILQ_INSERT_TAIL(&xrc->targets, target, link);
}

static void reset(struct sv_qp *responder)
{
	sv_qp_apply(responder, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
}

static void discard(struct sv_target *target)
{
	uint32_t qp_num = target->responder.ibv.qp_num;
	struct sv_xrc *xrc = target->xrc;

	reset(&target->responder);
	sv_record_withdraw(&target->responder.record->version);
	if (is_numbered_here(xrc, qp_num))
		sv_qp_number_release(&xrc->node->adapter, qp_num);
	xrc->tables[sv_slot_of(qp_num)]->targets[sv_index_of(qp_num)] = NULL;
	TAILQ_REMOVE(&xrc->targets, target, link);
	free(target->responder.object.diagnostics);
	free(target);
}

/* A holder that is killed cannot say so, but its name goes. */
static bool has_ended(struct sv_target *target, sv_time patience)
{
	sv_time now;

	if (!LIST_EMPTY(&target->handles))
		return false;
	if (atomic_load_explicit(&target->record->incarnation, memory_order_relaxed) != target->incarnation)
		return true;
	now = sv_now();
	if (now - target->checked_at < patience)
		return false;
	target->checked_at = now;
	return !sv_target_holder(target->xrc, target->responder.ibv.qp_num);
}

static sv_noinline struct sv_target *find(struct sv_xrc *xrc, uint32_t qp_num, sv_time patience)
{
	struct sv_target_table *table = xrc->tables[sv_slot_of(qp_num)];
	struct sv_target *target = table ? table->targets[sv_index_of(qp_num)] : NULL;

	if (sv_likely(target && !has_ended(target, patience)))
		return target;
	if (target)
		discard(target);
	/* The name comes first, so that a stray packet makes no file and touches no hole. */
	if (is_numbered_here(xrc, qp_num) || !sv_target_holder(xrc, qp_num) ||
	    !(table = table_of(xrc, sv_slot_of(qp_num))) ||
	    !atomic_load(&table->records[sv_index_of(qp_num)].incarnation) || !(target = allocate(xrc)))
		return NULL;
	enter_target(target, table, qp_num);
	return target;
}

struct sv_target *sv_target_find(struct sv_xrc *xrc, uint32_t qp_num)
{
	const struct sv_target_table *table = xrc->tables[sv_slot_of(qp_num)];
	struct sv_target *target = table ? table->targets[sv_index_of(qp_num)] : NULL;

	return sv_likely(target && !LIST_EMPTY(&target->handles)) ? target : find(xrc, qp_num, RECHECK);
}

void sv_targets_sweep(struct sv_xrc *xrc)
{
	struct sv_target *target;

	for (unsigned i = 0; i < SWEPT_AT_ONCE && (target = TAILQ_FIRST(&xrc->targets)); i++) {
		TAILQ_REMOVE(&xrc->targets, target, link);
		TAILQ_INSERT_TAIL(&xrc->targets, target, link);
		if (has_ended(target, 0))
			discard(target);
	}
}

static sv_noinline void take_changes(struct sv_target *target, uint32_t changes)
{
	const struct sv_target_record *record = target->record;
	struct ibv_qp_attr attr = record->attr;
	bool connected = attr.path_mtu >= IBV_MTU_256 && attr.path_mtu <= IBV_MTU_4096;

	if (record->resets != target->resets)
		reset(&target->responder);
	target->resets = record->resets;
	target->changes = changes;
	attr.qp_state = (enum ibv_qp_state)atomic_load_explicit(&record->state, memory_order_relaxed);
	attr.min_rnr_timer &= SV_AETH_VALUE;
	if (attr.qp_state > IBV_QPS_ERR || (attr.qp_state >= IBV_QPS_RTR && !connected))
		attr.qp_state = IBV_QPS_ERR;
	sv_qp_apply(&target->responder, &attr, PLACE_MASK | (connected ? PEER_MASK : 0));
}

struct sv_qp *sv_target_responder(struct sv_target *target)
{
	const struct sv_target_record *record = target->record;
	struct sv_responder *resp = &target->responder.resp;
	/* Pairs with the release in announce_change(). */
	uint32_t changes = atomic_load_explicit(&record->changes, memory_order_acquire);

	if (sv_unlikely(changes != target->changes))
		take_changes(target, changes);
	/* Pairs with the release in sv_target_advance(): the request before this one has been executed. */
	resp->psn = atomic_load_explicit(&record->psn, memory_order_acquire) & SV_PSN_MASK;
	resp->msn = atomic_load_explicit(&record->msn, memory_order_relaxed) & SV_PSN_MASK;
	resp->established = atomic_load_explicit(&record->established, memory_order_relaxed);
	return &target->responder;
}

static void announce_change(struct sv_target *target, enum ibv_qp_state state)
{
	atomic_store_explicit(&target->record->state, state, memory_order_relaxed);
	target->changes = atomic_fetch_add_explicit(&target->record->changes, 1, memory_order_release) + 1;
}

int sv_target_modify(struct sv_qp *handle, const struct ibv_qp_attr *attr, int mask)
{
	struct sv_target *target = handle->target;
	struct sv_target_record *record = target->record;
	struct sv_qp *responder = sv_target_responder(target);
	int error = sv_qp_modify(responder, attr, mask);

	if (error)
		return error;
	record->attr = responder->attr;
	if (responder->state == IBV_QPS_RESET)
		target->resets = ++record->resets;
	if (responder->state == IBV_QPS_RESET || (mask & IBV_QP_RQ_PSN)) {
		atomic_store_explicit(&record->psn, responder->resp.psn, memory_order_relaxed);
		atomic_store_explicit(&record->msn, 0, memory_order_relaxed);
		atomic_store_explicit(&record->established, false, memory_order_relaxed);
	}
	announce_change(target, responder->state);
	return 0;
}

/* Over the wire the initiator does not wait when it moves on to another process's SRQ, so that process may be behind.
 */
static sv_noinline bool should_wait_for_turn(struct sv_target *target, uint32_t psn, uint32_t expected)
{
	if (!(target->responder.xrc_domain & SV_DOMAIN_SHARED) || sv_psn_diff(psn, expected) <= 0)
		return false;
	if (!target->waiting_since || target->waiting_for != expected) {
		target->waiting_since = sv_now();
		target->waiting_for = expected;
	}
	return sv_now() - target->waiting_since < MOST_WAIT_FOR_TURN;
}

void sv_target_advance(struct sv_target *target)
{
	const struct sv_responder *resp = &target->responder.resp;

	atomic_store_explicit(&target->record->established, true, memory_order_relaxed);
	atomic_store_explicit(&target->record->msn, resp->msn, memory_order_relaxed);
	atomic_store_explicit(&target->record->psn, resp->psn, memory_order_release);
}

bool sv_target_deliver(struct sv_target *target, const struct sv_pkt *pkt, bool may_wait)
{
	struct sv_qp *responder = sv_target_responder(target);
	uint32_t expected = responder->resp.psn;
	bool had_failed = responder->state == IBV_QPS_ERR;

	if ((pkt->flags & SV_PKT_FROM_WIRE) && may_wait && should_wait_for_turn(target, pkt->psn, expected))
		return false;
	sv_node_note_traffic(target->xrc->node);
	sv_engine_input(responder, pkt);
	if (sv_likely(responder->resp.psn != expected))
		sv_target_advance(target);
	/* A failed receive raises no event, which is how the other processes hear of other failures. */
	if (sv_unlikely(responder->state == IBV_QPS_ERR && !had_failed))
		announce_change(target, IBV_QPS_ERR);
	sv_engine_transmit(responder);
	return true;
}

void sv_target_tell_handles(struct sv_xrc *xrc, uint32_t qp_num, enum ibv_event_type type)
{
	struct sv_target_table *table = xrc->tables[sv_slot_of(qp_num)];
	struct sv_target *target = table ? table->targets[sv_index_of(qp_num)] : NULL;
	struct sv_qp *handle;

	if (target && type >= IBV_EVENT_QP_FATAL && type <= IBV_EVENT_COMM_EST)
		LIST_FOREACH (handle, &target->handles, target_link)
			sv_qp_event(handle, type);
}

void sv_target_event(struct sv_target *target, enum ibv_event_type type)
{
	struct sv_pkt note = { .opcode = SV_NOTE_TARGET_EVENT, .dest_qp = target->responder.ibv.qp_num, .imm = type };
	struct sv_xrc *xrc = target->xrc;
	struct sv_slot_set holders;
	struct sv_peer *peer;

	if (type == IBV_EVENT_COMM_EST)
		atomic_store_explicit(&target->record->established, true, memory_order_relaxed);
	else
		announce_change(target, IBV_QPS_ERR);
	sv_target_tell_handles(xrc, note.dest_qp, type);
	sv_name_holders(&xrc->node->fabric, name_of(note.dest_qp), &holders);
	for (unsigned slot = 1; slot < SV_SLOTS; slot++)
		if (slot != xrc->node->fabric.slot && sv_slot_set_has(&holders, slot) &&
		    (peer = sv_shm_peer(xrc->shm, sv_endpoint(slot, 0))))
			sv_shm_send(peer, &note, NULL, SV_ANY_DEVICE);
}

static int check_domain(struct ibv_context *context, struct ibv_xrcd *xrcd)
{
	if (!xrcd || xrcd->context != context)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "a target needs an xrcd of its context, and the XRCD bit in comp_mask");
	return sv_object_check_own(sv_adapter_of(context), &sv_xrcd_of(xrcd)->object, "xrcd");
}

static int add_handle(struct sv_target *target, struct ibv_xrcd *xrcd, void *qp_context, struct sv_qp **made)
{
	uint32_t qp_num = target->responder.ibv.qp_num;
	struct sv_xrc *xrc = target->xrc;
	int error;
	struct sv_qp *handle = SV_OBJECT_CREATE(xrcd->context, SV_KIND_QP, struct sv_qp, &error);

	if (!handle)
		return error;
	if (sv_name_share(&xrc->node->fabric, name_of(qp_num))) {
		sv_object_destroy(xrcd->context, SV_KIND_QP, &handle->object, handle);
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot record the hold on QP %u", qp_num);
	}
	sv_qp_init(handle, target->responder.shard, target->responder.device, IBV_QPT_XRC_RECV, &target->unpublished);
	handle->ibv.context = xrcd->context;
	handle->ibv.qp_context = qp_context;
	handle->ibv.handle = handle->ibv.qp_num = qp_num;
	handle->target = target;
	handle->xrcd = sv_xrcd_of(xrcd);
	handle->xrcd->object.users++;
	LIST_INSERT_HEAD(&target->handles, handle, target_link);
	*made = handle;
	return 0;
}

static int create_record(struct sv_target *target, struct ibv_xrcd *xrcd)
{
	struct sv_xrc *xrc = target->xrc;
	struct sv_adapter *adapter = &xrc->node->adapter;
	struct sv_target_table *table = table_of(xrc, adapter->slot);
	int error = table ? 0 : errno;
	uint32_t number = table ? sv_qp_number_take(adapter->shards[0], &target->responder) : 0,
		 index = sv_index_of(number);
	struct sv_target_record *record;

	if (table && !index)
		return ENOMEM;
	if (!table || (error = sv_file_reserve(table->fd, index * sizeof(*record), sizeof(*record)))) {
		if (index)
			sv_qp_number_release(adapter, number);
		sv_refuse(sv_thread_why(), SV_SYSTEM, "cannot record the target in %.400s: %s", xrc->node->fabric.path,
			  strerror(error));
		return error ? error : EIO;
	}
	record = memset(&table->records[index], 0, sizeof(*record));
	record->domain = sv_xrcd_of(xrcd)->domain;
	record->device = sv_context_of(xrcd->context)->device->index;
	atomic_store_explicit(&record->incarnation, sv_random_next(&adapter->random) | 1, memory_order_release);
	enter_target(target, table, number);
	sv_qp_publish(&target->responder);
	return 0;
}

int sv_target_create(struct sv_xrc *xrc, struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
		     struct sv_qp **handle)
{
	struct sv_target *target;
	int error;

	if ((error = sv_qp_check_extensions(&xrc->node->adapter, attr)) ||
	    (error = check_domain(context, attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL)))
		return error;
	sv_targets_sweep(xrc);
	if (!(target = allocate(xrc)))
		return sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot allocate the target");
	if ((error = create_record(target, attr->xrcd))) {
		free(target);
		return error;
	}
	if ((error = add_handle(target, attr->xrcd, attr->qp_context, handle))) {
		discard(target);
		return error;
	}
	(*handle)->ibv.pd = attr->pd;
	attr->cap = (struct ibv_qp_cap){ 0 };
	return 0;
}

int sv_target_open(struct sv_xrc *xrc, struct ibv_context *context, const struct ibv_qp_open_attr *attr,
		   struct sv_qp **handle)
{
	const uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct sv_why *why = sv_thread_why();
	struct sv_target *target;
	int error = sv_check_mask(&xrc->node->adapter, SV_UNSUPPORTED, "comp_mask", attr->comp_mask,
				  needed | IBV_QP_OPEN_ATTR_CONTEXT);

	if (error)
		return error;
	if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV)
		return sv_refuse(why, SV_BAD_ARGUMENT,
				 "it needs IBV_QP_OPEN_ATTR_NUM, _XRCD and _TYPE, and the qp_type IBV_QPT_XRC_RECV");
	if ((error = check_domain(context, attr->xrcd)))
		return error;
	target = attr->qp_num >> 24 ? NULL : find(xrc, attr->qp_num, 0);
	if (!target || target->responder.xrc_domain != sv_xrcd_of(attr->xrcd)->domain)
		return sv_refuse(why, SV_BAD_ARGUMENT, "QP %u is %s", attr->qp_num,
				 target ? "a target in another XRC domain" : "no XRC target");
	error = add_handle(target, attr->xrcd, attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL,
			   handle);
	if (!error)
		(*handle)->ibv.state = IBV_QPS_UNKNOWN;
	return error;
}

void sv_target_close(struct sv_qp *handle)
{
	struct sv_target *target = handle->target;

	if (target) {
		LIST_REMOVE(handle, target_link);
		if (LIST_EMPTY(&target->handles))
			sv_name_release(&target->xrc->node->fabric, name_of(handle->ibv.qp_num));
		if (has_ended(target, 0)) {
			atomic_store(&target->record->incarnation, 0);
			discard(target);
		}
	}
	handle->xrcd->object.users--;
	sv_object_destroy(handle->ibv.context, SV_KIND_QP, &handle->object, handle);
}

void sv_targets_forget_srq(struct sv_xrc *xrc, const struct sv_srq *srq)
{
	struct sv_target *target;

	TAILQ_FOREACH (target, &xrc->targets, link)
		if (target->responder.resp.recv.use && target->responder.resp.recv.srq == srq)
			sv_recv_abort(&target->responder, IBV_WC_WR_FLUSH_ERR);
}

void sv_xrc_close(struct sv_xrc *xrc, bool forked)
{
	for (struct sv_target *target = TAILQ_FIRST(&xrc->targets), *next; target; target = next) {
		next = TAILQ_NEXT(target, link);
		sv_timer_cancel(&target->responder.shard->timers, &target->responder.req.timer);
		sv_qp_forget_texts(&target->responder);
		free(target->responder.object.diagnostics);
		free(target);
	}
	TAILQ_INIT(&xrc->targets);
	for (unsigned slot = 0; slot < SV_SLOTS; slot++) {
		if (!xrc->tables[slot])
			continue;
		if (!forked)
			munmap(xrc->tables[slot]->records, TABLE_FILE_SIZE);
		if (xrc->tables[slot]->fd >= 0)
			close(xrc->tables[slot]->fd);
		free(xrc->tables[slot]);
		xrc->tables[slot] = NULL;
	}
}
