/* The reader of --fault: any text gives either rules within their ranges or one printable line. */
#include "diag/fault_spec.h"
#include "fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), error[256] = "";
	struct sv_faults faults;

	fuzz_check(text);
	if (sv_faults_parse(text, &faults, error, sizeof(error))) {
		fuzz_check(faults.packets[0].drop_ppm <= SV_CERTAIN && faults.packets[0].duplicate_ppm <= SV_CERTAIN);
		fuzz_check(faults.packets[0].reorder_ppm <= SV_CERTAIN && faults.packets[0].delay_ns <= 10 * SV_SEC);
		for (unsigned i = 0; i < faults.call_count; i++) {
			const struct sv_call_rule *rule = &faults.calls[i];

			fuzz_check(rule->error > 0 && rule->nth.first > 0 && rule->nth.first <= rule->nth.last);
			fuzz_check(sv_call_rule_covers(rule, rule->function));
		}
		for (unsigned i = 0; i < faults.request_count; i++)
			fuzz_check(faults.requests[i].status != IBV_WC_SUCCESS && faults.requests[i].nth.first > 0);
		for (unsigned i = 0; i < faults.outage_count; i++)
			fuzz_check(!faults.outages[i].request || !faults.outages[i].after_ns);
	} else {
		fuzz_check(error[0] && !strpbrk(error, "\n\r\033"));
	}
	free(text);
	return 0;
}
