/* The language of --fault: specs joined by commas, read into one description. No I/O. */
#pragma once

#include "base/path.h"

#include <infiniband/verbs.h>

#define SV_MAX_FAULT_RULES 32
#define SV_CERTAIN 1000000 /* a chance, in parts per million */

/* Each rule has a bit for each device that it applies to. */
#define SV_ALL_DEVICES ((1U << SV_MAX_DEVICES) - 1)

/* Which calls or requests, counted from 1. */
struct sv_nth {
	uint64_t first, last;
};

struct sv_call_rule {
	const char *function; /* static */
	int error;
	unsigned devices;
	struct sv_nth nth;
};

struct sv_request_rule {
	enum ibv_wc_status status;
	unsigned devices;
	struct sv_nth nth;
};

enum sv_outage {
	SV_PORT_DOWN,
	SV_PORT_UP,
	SV_PEER_LOST,
	SV_PEER_BACK,
	SV_DEVICE_REMOVED,
	SV_TIMEWAIT_LOST,
};

/* Happens as the process posts its Nth send request or, if `request` is 0, that long after it opened the device. */
struct sv_outage_rule {
	enum sv_outage outage;
	unsigned devices;
	uint64_t request;
	sv_time after_ns;
};

struct sv_packet_faults {
	uint32_t drop_ppm, duplicate_ppm, reorder_ppm;
	sv_time delay_ns;
};

struct sv_faults {
	struct sv_packet_faults packets[SV_MAX_DEVICES];
	unsigned named_devices;
	unsigned call_count, request_count, outage_count;
	struct sv_call_rule calls[SV_MAX_FAULT_RULES];
	struct sv_request_rule requests[SV_MAX_FAULT_RULES];
	struct sv_outage_rule outages[SV_MAX_FAULT_RULES];
};

/* NULL means no faults. On failure `error` holds one line that quotes the spec at fault. */
bool sv_faults_parse(const char *specs, struct sv_faults *faults, char *error, size_t size);

/* The same, but adds to what is in `faults`. */
bool sv_faults_parse_more(const char *specs, struct sv_faults *faults, char *error, size_t size);
/* Refuses a spec that names a device beyond the first `count`. */
bool sv_faults_check_devices(const struct sv_faults *faults, unsigned count, char *error, size_t size);

/* Whether the outcome depends on the seed. */
bool sv_faults_are_random(const struct sv_faults *faults);
sv_time sv_faults_longest_delay(const struct sv_faults *faults);

/* Whether traffic must go as packets, with timers running. */
static inline bool sv_faults_touch_packets(const struct sv_faults *faults)
{
	return sv_faults_are_random(faults) || sv_faults_longest_delay(faults) || faults->outage_count;
}

static inline bool sv_nth_includes(struct sv_nth range, uint64_t nth)
{
	return range.first <= nth && nth <= range.last;
}

/* A rule also covers its function's other forms, such as ibv_reg_mr_iova2 and ibv_create_qp_ex. */
bool sv_call_rule_covers(const struct sv_call_rule *rule, const char *function);
