/* What users type after --fault, and write in a profile. */
#include "support/unit.h"

#include "diag/fault_spec.h"
#include "diag/profile.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static char error[512];

static struct sv_faults faults_of(const char *specs)
{
	struct sv_faults faults;

	if (!sv_faults_parse(specs, &faults, error, sizeof(error)))
		fail_msg("%s", error);
	return faults;
}

static void packet_faults_keep_their_units(void **state)
{
	struct sv_faults faults = faults_of("drop=5%, Duplicate = 0.25 %,reorder=100%,delay=1.5ms");

	(void)state;
	assert_int_equal(faults.packets[0].drop_ppm, 50000);
	assert_int_equal(faults.packets[0].duplicate_ppm, 2500);
	assert_int_equal(faults.packets[0].reorder_ppm, SV_CERTAIN);
	assert_int_equal(faults.packets[0].delay_ns, 1500 * SV_US);
	faults = faults_of("ibv_reg_mr=ENOMEM@3,wr=GENERAL_ERR@1");
	assert_false(sv_faults_touch_packets(&faults));
}

static void counts_name_one_call_or_a_range(void **state)
{
	struct sv_faults faults =
		faults_of("ibv_reg_mr=ENOMEM@3,rdma_connect=eagain@2+,ibv_alloc_pd=EPERM,wr=IBV_WC_REM_OP_ERR@4-6");

	(void)state;
	assert_int_equal(faults.call_count, 3);
	assert_int_equal(faults.calls[0].error, ENOMEM);
	assert_true(faults.calls[0].nth.first == 3 && faults.calls[0].nth.last == 3);
	assert_int_equal(faults.calls[1].error, EAGAIN);
	assert_true(faults.calls[1].nth.first == 2 && faults.calls[1].nth.last == UINT64_MAX);
	assert_true(sv_nth_includes(faults.calls[2].nth, 1) && sv_nth_includes(faults.calls[2].nth, 1000));
	assert_int_equal(faults.requests[0].status, IBV_WC_REM_OP_ERR);
	assert_true(faults.requests[0].nth.first == 4 && faults.requests[0].nth.last == 6);
}

static void a_rule_covers_the_forms_of_its_function_only(void **state)
{
	struct sv_faults faults = faults_of("ibv_reg_mr=ENOMEM,ibv_create_ah=EIO");

	(void)state;
	assert_true(sv_call_rule_covers(&faults.calls[0], "ibv_reg_mr_iova"));
	assert_true(sv_call_rule_covers(&faults.calls[0], "ibv_reg_mr_iova2"));
	assert_false(sv_call_rule_covers(&faults.calls[0], "ibv_rereg_mr"));
	assert_false(sv_call_rule_covers(&faults.calls[1], "ibv_create_ah_from_wc"));
}

static void outages_come_at_a_time_or_a_request(void **state)
{
	struct sv_faults faults = faults_of("port=down@2s,port=up@300,peer=lost");

	(void)state;
	assert_true(faults.outages[0].outage == SV_PORT_DOWN && faults.outages[0].after_ns == 2 * SV_SEC);
	assert_true(faults.outages[1].outage == SV_PORT_UP && faults.outages[1].request == 300);
	assert_true(faults.outages[2].outage == SV_PEER_LOST && !faults.outages[2].after_ns);
}

static void a_wrong_spec_is_quoted(void **state)
{
	static const char *const wrong[] = {
		"drop",
		"drop=",
		"drop=5",
		"drop=101%",
		"drop=-1%",
		"drop=5%x",
		"drop=nan%",
		"delay=2",
		"delay=2h",
		"delay=11s",
		"dorp=5%",
		"ibv_reg_mrr=ENOMEM",
		"ibv_reg_mr=EWHAT@1",
		"ibv_reg_mr=ENOMEM@0",
		"ibv_reg_mr=ENOMEM@",
		"ibv_reg_mr=ENOMEM@5-4",
		"ibv_reg_mr=ENOMEM@99999999999999999999",
		"ibv_ack_cq_events=EIO",
		"wr=IBV_WC_SUCCESS@1",
		"port=sideways",
		"port=down@soon",
		"peer=lost@0",
	};
	struct sv_faults faults;
	char specs[128];

	(void)state;
	for (size_t i = 0; i < SV_COUNT(wrong); i++) {
		snprintf(specs, sizeof(specs), "reorder=1%%,%s", wrong[i]);
		if (sv_faults_parse(specs, &faults, error, sizeof(error)))
			fail_msg("%s was accepted", wrong[i]);
		snprintf(specs, sizeof(specs), "'%s'", wrong[i]);
		assert_non_null(strstr(error, specs));
	}
}

static bool load(const void *bytes, size_t size, struct sv_limits *limits)
{
	FILE *file = fopen("typed.txt", "wbe");

	assert_non_null(file);
	assert_int_equal(fwrite(bytes, 1, size, file), size);
	fclose(file);
	*limits = sv_default_limits;
	return sv_profile_load("typed.txt", limits, error, sizeof(error));
}

static void a_profile_reads_the_same_however_it_is_typed(void **state)
{
	static const char *const forms[] = {
		"max_qp_wr = 100\nxrc = no\n",
		"max_qp_wr=100\r\nxrc=no",
		"max_qp_wr = 100\rxrc = no\r",
		"\xef\xbb\xbfmax_qp_wr = 100\nxrc = no\n",
		"# title\n\n\t MAX_QP_WR\t=\t0x64  # why\n; also a comment\nXRC = False\n\n",
		"Max-QP-WR: \"100\"\nxrc = 'off'\n",
		"max_qp_wr\u00a0=\u00a0100\u00a0\nxrc = no\n",
		"max_qp_wr = 7\nxrc = 0\nmax_qp_wr = 0100\n",
	};
	struct sv_limits limits;

	(void)state;
	for (size_t i = 0; i < SV_COUNT(forms); i++) {
		if (!load(forms[i], strlen(forms[i]), &limits))
			fail_msg("form %zu: %s", i, error);
		assert_int_equal(limits.max_qp_wr, 100);
		assert_false(limits.xrc);
		assert_int_equal(limits.max_cqe, sv_default_limits.max_cqe);
	}
	assert_true(load(u"\ufeffmax_sge = 3\r\n", 2 * 14, &limits));
	assert_int_equal(limits.max_sge, 3);
	assert_false(load("", 0, &limits));
	assert_non_null(strstr(error, "is empty"));
}

static void a_profile_may_be_pasted_from_devinfo(void **state)
{
	static const char text[] =
		"hca_id:\tmlx5_0\n\ttransport:\t\t\tInfiniBand (0)\n\tvendor_id:\t\t\t0x02c9\n"
		"\tphys_port_cnt:\t\t\t2\n\tdevice_cap_flags:\t\t0x21361c36\n\t\t\t\t\tBAD_PKEY_CNTR\n"
		"\tmax_sge:\t\t\t30\n\tmax_sge_rd:\t\t\t0\n\tatomic_cap:\t\t\tATOMIC_HCA (1)\n"
		"\tmax_ops:\t\t\t1024\n\tmax_sge:\t\t\t1\n\n\tmaximum available device memory:\t131072Bytes\n"
		"\t\tport:\t1\n\t\t\tstate:\t\t\tPORT_ACTIVE (4)\n\t\t\tmax_mtu:\t\t2048 (4)\n"
		"\t\t\tlink_layer:\t\tEthernet\n\t\t\tGID[  0]:\t\tfe80::1, RoCE v2\n"
		"\t\tport:\t2\n\t\t\tstate:\t\t\tPORT_DOWN (1)\nxrc = no\n";
	static const char *const wrong[][2] = { { "hca_id: a\nmax_qpp = 1", "line 2: unknown key 'max_qpp'" },
						{ "hca_id: a\nhca_id: b", "line 2: a second device" },
						{ "ports_down = 9", "port numbers from 1 to 8" } };
	struct sv_limits limits;

	(void)state;
	if (!load(text, strlen(text), &limits))
		fail_msg("%s", error);
	assert_int_equal(limits.vendor_id, sv_default_limits.vendor_id);
	assert_true(limits.max_sge == 30 && limits.max_sge_rd == 30 && limits.max_tag_sge == 1 &&
		    limits.max_tag_ops == 1024);
	assert_true(limits.max_mtu == 2048 && limits.max_dm_size == 131072);
	assert_true(limits.phys_port_cnt == 2 && limits.ports_down == 2);
	assert_true(limits.ethernet && limits.atomics && !limits.global_atomics && !limits.xrc);
	assert_true(load("max_mtu: 1024 (3)", 17, &limits) && limits.max_mtu == 1024);
	for (size_t i = 0; i < SV_COUNT(wrong); i++) {
		assert_false(load(wrong[i][0], strlen(wrong[i][0]), &limits));
		assert_non_null(strstr(error, wrong[i][1]));
	}
}

static void a_profile_never_raises_a_limit(void **state)
{
	static const char text[] = "max_sge = 4096\nmax_dm_size = 0xffffffffffff\n";
	struct sv_limits limits;

	(void)state;
	assert_true(load(text, strlen(text), &limits));
	assert_int_equal(limits.max_sge, sv_default_limits.max_sge);
	assert_int_equal(limits.max_dm_size, sv_default_limits.max_dm_size);
}

static void a_bad_line_is_refused_with_its_number(void **state)
{
	static const char *const wrong[][2] = {
		{ "max_qpp = 4", "unknown key 'max_qpp'" },
		{ "max_qp = many", "bad value 'many'" },
		{ "max_qp = 1,024", "bad value '1,024'" },
		{ "max_qp = -1", "bad value '-1'" },
		{ "max_qp = 0", "from 1" },
		{ "max_qp =", "max_qp takes" },
		{ "max_qp = 4294967296", "32 bits" },
		{ "max_qp 4", "expected 'key = value'" },
		{ "max_mtu = 1500", "256, 512" },
		{ "xrc = maybe", "yes or no" },
		{ "vendor_id = 0x02c9", "vendor-only" },
	};
	struct sv_limits limits;
	char text[128];

	(void)state;
	for (size_t i = 0; i < SV_COUNT(wrong); i++) {
		snprintf(text, sizeof(text), "max_cq = 5\r\n\r\n%s\r\n", wrong[i][0]);
		assert_false(load(text, strlen(text), &limits));
		if (!strstr(error, "typed.txt: line 3: ") || !strstr(error, wrong[i][1]))
			fail_msg("%s gave: %s", wrong[i][0], error);
		assert_int_equal(limits.max_cq, sv_default_limits.max_cq);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(packet_faults_keep_their_units),
		cmocka_unit_test(counts_name_one_call_or_a_range),
		cmocka_unit_test(a_rule_covers_the_forms_of_its_function_only),
		cmocka_unit_test(outages_come_at_a_time_or_a_request),
		cmocka_unit_test(a_wrong_spec_is_quoted),
		cmocka_unit_test(a_profile_reads_the_same_however_it_is_typed),
		cmocka_unit_test(a_profile_may_be_pasted_from_devinfo),
		cmocka_unit_test(a_profile_never_raises_a_limit),
		cmocka_unit_test(a_bad_line_is_refused_with_its_number),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
