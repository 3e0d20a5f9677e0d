/* Says what softverbs.h finds, with softverbs or without. */
#include <softverbs.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
	uint64_t value;

	printf("present %d, fault %s,", softverbs_present(), strerror(softverbs_fault("drop=1%")));
	printf(" clear %s,", strerror(softverbs_clear_faults()));
	printf(" counter %s\n", strerror(softverbs_counter("retries", &value)));
	return 0;
}
