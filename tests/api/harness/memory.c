#include "memory.h"

#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Its period is odd and longer than a packet, so a misplaced packet shows. */
enum {
	PERIOD = 251 * 199,
};

static uint8_t pattern(size_t i, unsigned seed)
{
	return (i * 7 + i / 251 + (size_t)seed * 13) % 199;
}

void fill(uint8_t *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length && i < PERIOD; i++)
		bytes[i] = pattern(i, seed);
	for (size_t i = PERIOD; i < length; i += PERIOD)
		memcpy(bytes + i, bytes, length - i < PERIOD ? length - i : PERIOD);
}

bool filled(const uint8_t *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length && i < PERIOD; i++)
		if (bytes[i] != pattern(i, seed))
			return false;
	return length <= PERIOD || !memcmp(bytes, bytes + PERIOD, length - PERIOD);
}

bool untouched(const uint8_t *bytes, size_t length)
{
	return !length || (bytes[0] == GUARD && !memcmp(bytes, bytes + 1, length - 1));
}

uint8_t *guarded_pages(size_t length)
{
	void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED);
	return memset(pages, GUARD, length);
}

int scratch_file(void)
{
	const char *folder = getenv("TMPDIR");
	char path[512];
	int fd;

	snprintf(path, sizeof(path), "%s/softverbs-test.XXXXXX", folder ? folder : "/tmp");
	fd = mkstemp(path);
	CHECK(fd >= 0);
	unlink(path);
	return fd;
}
