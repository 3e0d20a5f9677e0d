/* Sums over the fabric's counters file. */
#include "link/counters.h"

#include <fcntl.h>
#include <unistd.h>

void sv_counters_add(int fabric_directory, unsigned slot, unsigned device, uint64_t sum[SV_COUNTERS_USED])
{
	int fd = openat(fabric_directory, SV_COUNTERS_FILE, O_RDONLY | O_CLOEXEC);
	struct sv_endpoint_counters page;
	off_t at = (off_t)(sv_endpoint(slot, 0) * sizeof(page));
	off_t end = (off_t)(sv_endpoint(slot ? slot + 1 : SV_SLOTS, 0) * sizeof(page));

	if (fd < 0)
		return;
	for (; (at = lseek(fd, at, SEEK_DATA)) >= 0 && at < end && pread(fd, &page, sizeof(page), at) == sizeof(page);
	     at += sizeof(page))
		for (unsigned index = 0; index < SV_MAX_DEVICES; index++)
			for (unsigned i = 0; i < SV_COUNTERS_USED && (device == SV_ANY_DEVICE || device == index); i++)
				sum[i] += sv_counter_read(&page.device[index], i);
	close(fd);
}
