/*
 * The process that allocated an imported PD. Its regions stay in its memory, and its records stay the truth about
 * them: each use of one of its keys reads the record, makes the usual check, and copies through /proc/PID/mem.
 */
#pragma once

#include "core/keys.h"
#include "import/context_file.h"

struct sv_exporter {
	struct sv_foreign_keys keys;
	struct sv_shared_object pd;
	int memory; /* -1 until it could be opened */
};

/* What identifies this process's records to an importer. */
void sv_exporter_describe_self(const struct sv_adapter *adapter, struct sv_shared_object *pd);

/* Lets the queues of `pd` use that process's keys. False if memory is short. */
bool sv_exporter_attach(struct sv_pd *pd, const struct sv_shared_object *shared);

/* Reads the key record with this index. Returns an errno, with the facts in sv_thread_why(). */
int sv_exporter_read_key(struct sv_exporter *exporter, uint32_t index, struct sv_key_record *record);
/* Withdraws one that was just read, and was live. Its owner does the rest when it lets go of the region. */
void sv_exporter_withdraw_key(struct sv_exporter *exporter, uint32_t index, const struct sv_key_record *record);
