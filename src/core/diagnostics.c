/* An object's diagnostic state, and the way from a key to its region. */
#include "core/diagnostics.h"

#include <stdlib.h>

struct sv_diagnostics *sv_diagnostics_of(struct sv_object *object)
{
	if (!object->diagnostics)
		object->diagnostics = calloc(1, sizeof(*object->diagnostics));
	return object->diagnostics;
}

struct sv_located sv_key_locate(const struct sv_adapter *adapter, uint32_t key, bool remote, uint64_t iova,
				uint64_t length)
{
	const struct sv_key_record *record = sv_key_find(adapter->records, key, remote);
	struct sv_key_use use = { .key = key, .iova = iova, .length = length };

	if (!length || !record || record->kind == SV_KEY_NULL_REGION)
		return (struct sv_located){ 0 };
	use.pd = record->pd;
	use.qp = record->qp;

	void *owner = sv_table_get(&adapter->keys, (uint32_t)(record - adapter->records->keys));

	if (!owner || sv_key_check(record, &use, remote) != SV_KEY_OK)
		return (struct sv_located){ 0 };
	return (struct sv_located){ sv_key_address(record, iova),
				    record->kind == SV_KEY_REGION ? owner : ((struct sv_mw *)owner)->mr };
}
