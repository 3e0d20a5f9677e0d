/* The time and resident memory that many objects take.
 *
 *   scale qps N      N connected RC QPs
 *   scale mrs N      N memory regions */
#include "device.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REGION_BYTES 64

static double resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char resident[32];

	CHECK(file && fscanf(file, "%*s %31s", resident) == 1);
	fclose(file);
	return (double)bench_number(resident) * getpagesize();
}

static void register_regions(const struct bench_device *device, char *memory, size_t count)
{
	for (size_t i = 0; i < count; i++)
		CHECK(ibv_reg_mr(device->pd, memory + i * REGION_BYTES, REGION_BYTES,
				 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
}

int main(int argc, char **argv)
{
	if (argc != 3 || (strcmp(argv[1], "qps") != 0 && strcmp(argv[1], "mrs") != 0)) {
		fputs("usage: scale qps|mrs COUNT\n", stderr);
		return 2;
	}
	bench_pin(0);

	unsigned count = bench_number(argv[2]);
	struct bench_device device = bench_open();
	char *memory = bench_pages((size_t)count * REGION_BYTES, MAP_PRIVATE | MAP_POPULATE);

	/* What the first objects set up once is left out: it would flatter the growth. */
	bench_idle_qps(&device, 2);
	register_regions(&device, memory, 1);

	double before = resident_bytes();
	uint64_t start = bench_now_ns();

	if (!strcmp(argv[1], "qps"))
		bench_idle_qps(&device, count);
	else
		register_regions(&device, memory, count);
	bench_report("time", (double)(bench_now_ns() - start), "ns");

	double grown = resident_bytes() - before;

	bench_report("memory", grown, "B");
	bench_report("memory_each", grown / count, "B");
	return 0;
}
