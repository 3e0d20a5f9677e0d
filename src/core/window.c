/* Memory windows of types 1 and 2: binding and invalidation. */
#include "core/keys.h"

int sv_mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct sv_mw **made)
{
	struct sv_adapter *adapter = sv_adapter_of(pd->context);
	struct sv_key_record *record;
	struct sv_mw *mw;
	uint32_t index;
	int error;

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return sv_refuse(sv_why(adapter), SV_BAD_ARGUMENT, "type is %d; it is IBV_MW_TYPE_1 or IBV_MW_TYPE_2",
				 type);
	mw = SV_OBJECT_CREATE(pd->context, SV_KIND_MW, struct sv_mw, &error);
	if (!mw)
		return error;
	index = sv_key_take(adapter, mw, type == IBV_MW_TYPE_1 ? SV_KEY_WINDOW_1 : SV_KEY_WINDOW_2, pd);
	if (!index) {
		sv_object_destroy(pd->context, SV_KIND_MW, &mw->object, mw);
		return ENOMEM;
	}
	/* A window is bound from any QP of its PD, in the data path, while others use its key. */
	for (unsigned i = 1; i < SV_SHARDS && adapter->shards[i]; i++)
		if (adapter->shards[i]->qps.used || adapter->shards[i]->bindings)
			adapter->ops->join_shards(adapter->shards[0], adapter->shards[i]);
	adapter->one_lock = true;
	record = &adapter->records->keys[index];
	record->lkey = 0;
	mw->object.handle = index;
	mw->ibv = (struct ibv_mw){
		.context = pd->context, .pd = pd, .rkey = record->rkey, .handle = index, .type = type
	};
	sv_pd_of(pd)->object.users++;
	*made = mw;
	return 0;
}

static void unbind(struct sv_adapter *adapter, struct sv_mw *mw, bool may_unlock)
{
	if (!mw->mr)
		return;
	if (!sv_object_is_inherited(adapter, &mw->object)) {
		sv_record_withdraw(&adapter->records->keys[mw->object.handle].version);
		adapter->ops->revoke(adapter, mw->object.handle, NULL, may_unlock);
	}
	mw->mr->object.users--;
	mw->mr = NULL;
}

void sv_mw_destroy(struct sv_mw *mw)
{
	struct sv_adapter *adapter = sv_adapter_of(mw->ibv.context);

	unbind(adapter, mw, true);
	if (!sv_object_is_inherited(adapter, &mw->object))
		sv_table_remove(&adapter->keys, mw->object.handle);
	sv_pd_of(mw->ibv.pd)->object.users--;
	sv_object_destroy(mw->ibv.context, SV_KIND_MW, &mw->object, mw);
}

/* The window that has this rkey under any tag, or NULL. */
static struct sv_mw *find_window(struct sv_adapter *adapter, uint32_t rkey)
{
	const struct sv_key_record *record = sv_key_find(adapter->records, rkey, true);

	if (!record || record->kind < SV_KEY_WINDOW_1 || record->rkey >> 8 != rkey >> 8)
		return NULL;
	return sv_table_get(&adapter->keys, (uint32_t)(record - adapter->records->keys));
}

int sv_mw_bind(struct sv_adapter *adapter, uint32_t pd, uint32_t qp_num, const struct sv_bind *bind)
{
	struct sv_key_use use = { bind->region_lkey, pd, 0, IBV_ACCESS_MW_BIND, bind->iova, bind->length };
	struct sv_mw *mw = find_window(adapter, bind->window_rkey);
	bool zero_based = bind->access & IBV_ACCESS_ZERO_BASED;
	struct sv_why *why = sv_why(adapter);
	struct sv_key_record *record;
	struct iovec piece = { 0 };

	if (!mw || mw->ibv.pd->handle != pd)
		return sv_refuse(why, SV_BAD_BIND, "rkey %#x is no window of the QP's PD %u", bind->window_rkey, pd);
	if (mw->ibv.type == IBV_MW_TYPE_2 && (mw->mr || !bind->length))
		return sv_refuse(why, SV_BAD_BIND, "the type 2 window with rkey %#x %s", bind->window_rkey,
				 mw->mr ? "is bound already: invalidate it first" : "cannot be bound to 0 bytes");
	if (mw->ibv.type == IBV_MW_TYPE_1 && zero_based)
		return sv_refuse(why, SV_BAD_BIND, "the type 1 window with rkey %#x cannot have IBV_ACCESS_ZERO_BASED",
				 bind->window_rkey);
	if (bind->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		use.access |= IBV_ACCESS_LOCAL_WRITE;
	if (bind->length && sv_key_resolve(adapter, &use, false, &piece)) {
		why->reason = SV_BAD_BIND;
		return EINVAL;
	}

	unbind(adapter, mw, false);
	record = &adapter->records->keys[mw->object.handle];
	record->rkey = (record->rkey & ~0xffU) | (bind->new_rkey & 0xff);
	if (!bind->length)
		return 0;
	mw->mr = sv_table_get(&adapter->keys, sv_lkey_index(adapter->records->key_secret, bind->region_lkey));
	mw->mr->object.users++;
	record->iova = zero_based ? 0 : bind->iova;
	record->length = bind->length;
	record->address = (uintptr_t)piece.iov_base;
	record->access = bind->access & SV_REMOTE_ACCESS;
	record->qp = mw->ibv.type == IBV_MW_TYPE_2 ? qp_num : 0;
	sv_record_publish(&record->version);
	return 0;
}

int sv_mw_invalidate(struct sv_adapter *adapter, uint32_t pd, uint32_t qp_num, uint32_t rkey, enum sv_reason reason)
{
	struct sv_mw *mw = find_window(adapter, rkey);
	const struct sv_key_record *record;

	if (!mw || mw->ibv.type != IBV_MW_TYPE_2 || mw->ibv.pd->handle != pd)
		return sv_refuse(sv_why(adapter), reason, "rkey %#x, to be invalidated, is no type 2 window of PD %u",
				 rkey, pd);
	record = &adapter->records->keys[mw->object.handle];
	if (record->rkey != rkey)
		return sv_refuse(sv_why(adapter), reason, "rkey %#x, to be invalidated, is stale: the window has %#x",
				 rkey, record->rkey);
	if (mw->mr && record->qp != qp_num)
		return sv_refuse(sv_why(adapter), reason,
				 "rkey %#x, to be invalidated, is bound to QP %u, not to QP %u", rkey, record->qp,
				 qp_num);
	unbind(adapter, mw, false);
	return 0;
}
