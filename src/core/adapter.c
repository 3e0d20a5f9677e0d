/* The adapter's life, its explanations, and the checks that many verbs share. */
#include "core/shard.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void sv_adapter_start(struct sv_adapter *adapter, struct sv_records *records, unsigned slot, uint64_t seed)
{
	adapter->records = records;
	adapter->slot = slot;
	adapter->random.state = seed;
	records->key_secret = sv_random_next(&adapter->random);
}

void sv_adapter_stop(struct sv_adapter *adapter)
{
	for (unsigned i = 0; i < SV_SHARDS && adapter->shards[i]; i++)
		sv_shard_clear(adapter->shards[i]);
	sv_table_clear(&adapter->srqs);
	sv_table_clear(&adapter->cqs);
	sv_table_clear(&adapter->keys);

	adapter->epoch++;
}

void sv_explain(struct sv_adapter *adapter, const char *format, ...)
{
	char headline[256], text[sizeof(headline) + SV_WHY_TEXT];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(headline, sizeof(headline), format, arguments);
	va_end(arguments);
	snprintf(text, sizeof(text), "%s\n%s", headline, sv_why(adapter)->text);
	adapter->ops->explain(adapter, sv_why(adapter)->reason, text);
}

int sv_check_limit(struct sv_adapter *adapter, const char *name, uint64_t value, const char *limit_name, uint64_t limit)
{
	if (value <= limit)
		return 0;
	return sv_refuse(sv_why(adapter), SV_OVER_LIMIT, "%s is %" PRIu64 "; %s is %" PRIu64, name, value, limit_name,
			 limit);
}

int sv_check_mask(struct sv_adapter *adapter, enum sv_reason reason, const char *name, uint64_t mask, uint64_t known)
{
	if (!(mask & ~known))
		return 0;
	return sv_refuse(sv_why(adapter), reason, "%s has the bits %#" PRIx64 ", which this device does not take", name,
			 mask & ~known);
}

uint32_t sv_queue_depth(const struct sv_adapter *adapter, uint32_t asked, uint32_t limit)
{
	return !asked || adapter->exact_depths ? asked : (uint32_t)sv_min(sv_power_of_two_at_least(asked), limit);
}

uint32_t sv_index_take(struct sv_adapter *adapter, struct sv_table *table, _Atomic uint32_t *used, void *object)
{

	uint32_t index = sv_table_add(table, object, SV_NUMBERS_PER_SLOT - 1, SV_NUMBER_QUARANTINE);

	if (index)
		atomic_store_explicit(used, table->used, memory_order_relaxed);
	else
		sv_refuse(sv_why(adapter), SV_EXHAUSTED,
			  "no number is free: the process has %u of these on all devices",
			  table->used ? table->used - 1 : 0);
	return index;
}
