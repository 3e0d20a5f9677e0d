/* Work queues, indirection tables, and the QPs that spread frames over them. */
#include "raw/raw.h"

#include <inttypes.h>

#define RSS_MASK (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

static void release_queues(struct sv_auxiliary *auxiliary)
{
	struct sv_indirection_table *table = (struct sv_indirection_table *)auxiliary;

	for (uint32_t i = 0; i < table->size; i++)
		table->queues[i]->object.users--;
}

static uint32_t count_tables(struct ibv_context *context)
{
	struct sv_object *object;
	uint32_t count = 0;

	LIST_FOREACH (object, &sv_context_of(context)->objects[SV_KIND_AUXILIARY], link)
		count += sv_container_of(object, struct sv_auxiliary, object)->release == release_queues;
	return count;
}

static int check_table(struct ibv_context *context, const struct ibv_rwq_ind_table_init_attr *attr)
{
	struct sv_adapter *adapter = sv_adapter_of(context);
	uint32_t limit = adapter->limits.max_rwq_indirection_tables;
	int error;

	if ((error = sv_raw_check_device(sv_context_of(context)->device)) ||
	    (error = sv_check_mask(adapter, SV_BAD_ARGUMENT, "comp_mask", attr->comp_mask, 0)) ||
	    (error = sv_check_limit(adapter, "log_ind_tbl_size", attr->log_ind_tbl_size, "the most",
				    SV_MAX_LOG_TABLE_SIZE)))
		return error;
	if (count_tables(context) >= limit)
		return sv_refuse(sv_thread_why(), limit ? SV_EXHAUSTED : SV_UNSUPPORTED,
				 "the context has %u already, which is max_rwq_indirection_tables", limit);
	for (uint32_t i = 0; i < 1U << attr->log_ind_tbl_size && !error; i++) {
		const struct sv_raw_qp *queue = attr->ind_tbl ? (struct sv_raw_qp *)attr->ind_tbl[i] : NULL;

		if (!queue || queue->wq.context != context || !queue->qp->raw)
			return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
					 "ind_tbl[%u] is NULL, destroyed or of another context", i);
		error = sv_object_check_own(adapter, &queue->qp->object, "work queue");
	}
	return error;
}

int sv_indirection_table_create(struct ibv_context *context, const struct ibv_rwq_ind_table_init_attr *attr,
				struct sv_indirection_table **made)
{
	int error = check_table(context, attr);
	uint32_t size = error ? 0 : 1U << attr->log_ind_tbl_size;
	struct sv_indirection_table *table;

	if (error || !(table = sv_auxiliary_create(context, "indirection table",
						   sizeof(*table) + size * sizeof(struct sv_qp *), &error)))
		return error;
	table->auxiliary.release = release_queues;
	table->auxiliary.ibv.table = (struct ibv_rwq_ind_table){ .context = context,
								 .ind_tbl_handle = (int)table->auxiliary.number,
								 .ind_tbl_num = (int)table->auxiliary.number };
	for (; table->size < size; table->size++) {
		table->queues[table->size] = ((struct sv_raw_qp *)attr->ind_tbl[table->size])->qp;
		table->queues[table->size]->object.users++;
	}
	*made = table;
	return 0;
}

int sv_indirection_table_destroy(struct sv_indirection_table *table)
{
	struct sv_object *object;

	LIST_FOREACH (object, &sv_context_of(table->auxiliary.context)->objects[SV_KIND_QP], link) {
		const struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);

		if (qp->raw && qp->raw->table == table)
			return sv_refuse(sv_thread_why(), SV_IN_USE, "indirection table %u is still held by QP %u",
					 table->auxiliary.number, qp->ibv.qp_num);
	}
	sv_auxiliary_destroy(&table->auxiliary);
	return 0;
}

int sv_rss_configure(struct sv_raw_qp *raw_qp, const struct ibv_qp_init_attr_ex *attr)
{
	const struct ibv_rx_hash_conf *hash = &attr->rx_hash_conf;
	struct sv_indirection_table *table = (struct sv_indirection_table *)attr->rwq_ind_tbl;
	struct sv_qp *qp = raw_qp->qp;
	int error;

	if (!(attr->comp_mask & RSS_MASK))
		return 0;
	if ((attr->comp_mask & RSS_MASK) != RSS_MASK || !table || table->auxiliary.context != qp->ibv.context)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "RSS needs IBV_QP_INIT_ATTR_IND_TABLE, IBV_QP_INIT_ATTR_RX_HASH, and a rwq_ind_tbl of "
				 "the QP's context");
	if (hash->rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED,
				 "rx_hash_function is %u; the device has only IBV_RX_HASH_FUNC_TOEPLITZ",
				 hash->rx_hash_function);
	if (hash->rx_hash_key_len != SV_RSS_KEY_BYTES || !hash->rx_hash_key)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "rx_hash_key has %u bytes; Toeplitz takes %d",
				 hash->rx_hash_key ? hash->rx_hash_key_len : 0, SV_RSS_KEY_BYTES);
	if ((error = sv_check_mask(qp->adapter, SV_UNSUPPORTED, "rx_hash_fields_mask", hash->rx_hash_fields_mask,
				   SV_RSS_FIELDS)) ||
	    (error = sv_object_check_own(qp->adapter, &table->auxiliary.object, "indirection table")))
		return error;
	raw_qp->table = table;
	raw_qp->hash_fields = hash->rx_hash_fields_mask;
	memcpy(raw_qp->hash_key, hash->rx_hash_key, SV_RSS_KEY_BYTES);
	return 0;
}

int sv_wq_check_flags(struct sv_adapter *adapter, const char *name, uint32_t flags)
{
	return sv_check_mask(adapter, SV_UNSUPPORTED, name, flags, IBV_WQ_FLAGS_CVLAN_STRIPPING);
}

static enum ibv_wq_state state_of(const struct sv_qp *qp)
{
	return qp->state == IBV_QPS_RESET ? IBV_WQS_RESET : qp->state == IBV_QPS_ERR ? IBV_WQS_ERR : IBV_WQS_RDY;
}

int sv_wq_modify(struct sv_raw_qp *queue, const struct ibv_wq_attr *attr)
{
	static const char *const names[] = { "IBV_WQS_RESET", "IBV_WQS_RDY", "IBV_WQS_ERR", "an unknown state" };
	static const enum ibv_qp_state qp_states[] = { IBV_QPS_RESET, IBV_QPS_RTR, IBV_QPS_ERR };
	struct sv_qp *qp = queue->qp;
	unsigned from = state_of(qp), to = attr->attr_mask & IBV_WQ_ATTR_STATE ? attr->wq_state : from;
	uint32_t changed = attr->attr_mask & IBV_WQ_ATTR_FLAGS ? attr->flags_mask : 0;
	int error;

	if ((error = sv_object_check_own(qp->adapter, &qp->object, "work queue")) ||
	    (error = sv_check_mask(qp->adapter, SV_BAD_ARGUMENT, "attr_mask", attr->attr_mask,
				   IBV_WQ_ATTR_RESERVED - 1)) ||
	    (error = sv_wq_check_flags(qp->adapter, "flags_mask", changed)))
		return error;
	if ((attr->attr_mask & IBV_WQ_ATTR_CURR_STATE) && attr->curr_wq_state != from)
		return sv_refuse(sv_thread_why(), SV_BAD_TRANSITION, "work queue %u is in %s, not in curr_wq_state",
				 queue->wq.wq_num, names[from]);
	if (to > IBV_WQS_ERR || (from == IBV_WQS_ERR && to == IBV_WQS_RDY) ||
	    (from == IBV_WQS_RESET && to == IBV_WQS_ERR))
		return sv_refuse(sv_thread_why(), SV_BAD_TRANSITION, "work queue %u cannot go from %s to %s",
				 queue->wq.wq_num, names[from], names[sv_min(to, IBV_WQS_UNKNOWN)]);
	if (changed)
		queue->strips_vlan = attr->flags & changed;
	if (to != from)
		sv_qp_apply(qp, &(struct ibv_qp_attr){ .qp_state = qp_states[to] }, IBV_QP_STATE);
	queue->wq.state = to;
	return 0;
}
