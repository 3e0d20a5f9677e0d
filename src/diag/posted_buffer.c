/* The checksum of one posted buffer, and the reports about it. */
#include "diag/posted_buffer.h"

#include "base/copy.h"
#include "diag/device_writes.h"
#include "diag/sanitizers.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <stdio.h>
#include <string.h>

/* An SGE that is a little too long covers the start of whatever follows it, so its end is summed apart. */
enum {
	TAIL_BYTES = 128
};

static bool sum_range(uintptr_t address, size_t length, uint32_t *crc)
{
	char chunk[4096];

	*crc = 0;
	for (size_t at = 0; at < length; at += sizeof(chunk)) {
		size_t size = sv_min(sizeof(chunk), length - at);

		if (!sv_copy(chunk, (const char *)address + at, size))
			return false;
		sv_sanitizer_define((uintptr_t)chunk, size);
		*crc = libdeflate_crc32(*crc, chunk, size);
	}
	return true;
}

/* False if the memory is gone. */
static bool sum(const struct sv_posted_buffer *buffer, struct sv_checksum *checksum)
{
	size_t tail = buffer->sge.length > 4 * TAIL_BYTES ? TAIL_BYTES : 0, body = buffer->sge.length - tail;

	sv_sanitizer_look_away(true);

	bool mapped = sum_range(buffer->address, body, &checksum->body) &&
		      sum_range(buffer->address + body, tail, &checksum->tail);

	sv_sanitizer_look_away(false);
	return mapped;
}

void sv_posted_buffer_start(struct sv_posted_buffer *buffer, const struct ibv_sge *sge, uintptr_t address)
{
	buffer->sge = *sge;
	buffer->address = address;
	buffer->moment = sv_device_writes_now();
	buffer->watched = buffer->watched && sum(buffer, &buffer->checksum);
}

bool sv_posted_buffer_differs(const struct sv_posted_buffer *buffer)
{
	struct sv_checksum now;

	return buffer->watched && (!sum(buffer, &now) || memcmp(&now, &buffer->checksum, sizeof(now)) != 0);
}

static void report(const struct sv_posted_buffer *buffer, const char *queue, enum sv_finding finding, const char *call,
		   const char *what_happened)
{
	sv_finding_report(finding, call, &(struct sv_earlier_call){ buffer->call, &buffer->posted },
			  "%s: the buffer of %s wr_id %" PRIu64 " %s\nit is %u bytes at 0x%" PRIx64 ", with lkey 0x%x",
			  queue, buffer->what, buffer->wr_id, what_happened, buffer->sge.length,
			  (uint64_t)buffer->sge.addr, buffer->sge.lkey);
}

bool sv_posted_buffer_verify(struct sv_posted_buffer *buffer, const char *queue, enum sv_finding finding)
{
	struct sv_checksum now;
	char what_happened[160];

	if (!buffer->watched)
		return false;
	if (!sum(buffer, &now)) {
		buffer->watched = false;
		report(buffer, queue, SV_FINDING_UNMAPPED, NULL, "was unmapped while the request was posted");
		return true;
	}
	buffer->watched = now.body == buffer->checksum.body && now.tail == buffer->checksum.tail;
	if (buffer->watched || sv_device_wrote_since(buffer->moment, buffer->address, buffer->sge.length))
		return false;
	snprintf(what_happened, sizeof(what_happened), "%s%s",
		 finding == SV_FINDING_SEND_CHANGED ? "was changed before its completion was polled"
						    : "was written while the request was posted",
		 now.body == buffer->checksum.body
			 ? "\nonly its very end differs, so its length may reach into what follows it"
			 : "");
	report(buffer, queue, finding, NULL, what_happened);
	return true;
}

void sv_posted_buffer_report_region(const struct sv_posted_buffer *buffer, const char *queue, const struct ibv_mr *mr,
				    const char *call)
{
	char what_happened[160];

	snprintf(what_happened, sizeof(what_happened),
		 "is still posted, and its region is deregistered by %s\nthe region is %zu bytes at 0x%zx", call,
		 mr->length, (size_t)mr->addr);
	report(buffer, queue, SV_FINDING_DEREGISTERED, call, what_happened);
}
