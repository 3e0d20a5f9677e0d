/* The MAD codec, against the kernel's captures. */
#include "packet/mad_ip.h"
#include "support/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	MAX_MADS = 8
};

struct capture {
	uint8_t bytes[MAX_MADS][SV_MAD_BYTES];
	struct sv_mad mads[MAX_MADS];
	size_t count;
};

/* A MAD follows the DETH of QP1, which is its Q_Key and then the number 1. */
static struct capture read_capture(const char *name)
{
	static const uint8_t deth[] = { 0x80, 1, 0, 0, 0, 0, 0, 1 };
	struct capture capture = { 0 };
	uint8_t bytes[8192];
	char path[4096];

	snprintf(path, sizeof(path), "%s/tests/wire/captures/%s.pcap", getenv("SV_SOURCE"), name);

	FILE *file = fopen(path, "rbe");

	assert_non_null(file);

	const uint8_t *end = bytes + fread(bytes, 1, sizeof(bytes), file);

	fclose(file);
	for (const uint8_t *at = bytes; (at = memmem(at, (size_t)(end - at), deth, sizeof(deth))); capture.count++) {
		at += sizeof(deth);
		assert_true(capture.count < MAX_MADS);
		memcpy(capture.bytes[capture.count], at, SV_MAD_BYTES);
		assert_true(sv_mad_decode(at, SV_MAD_BYTES, &capture.mads[capture.count]));
	}
	return capture;
}

static void captured_mads_encode_back_to_the_same_bytes(void **state sv_unused)
{
	static const char *const names[] = { "cm-rping", "cm-rping-ipv6", "cm-reject-no-listener", "cm-sidr-udaddy",
					     "cm-sidr-no-listener" };
	size_t total = 0;

	for (size_t n = 0; n < SV_COUNT(names); n++) {
		struct capture capture = read_capture(names[n]);

		for (size_t i = 0; i < capture.count; i++, total++) {
			struct sv_mad *mad = &capture.mads[i];
			uint8_t again[SV_MAD_BYTES];
			struct sv_mad_ip ip;

			if (sv_mad_is_request(mad)) {
				assert_true(sv_mad_ip_get(mad, &ip));
				memset(mad->private_data, 0xee, SV_MAD_IP_BYTES);
				sv_mad_ip_put(&ip, mad);
			}
			sv_mad_encode(mad, again);
			assert_memory_equal(again, capture.bytes[i], SV_MAD_BYTES);
		}
	}
	assert_int_equal(total, 16);
}

static void the_kernels_req_and_rep_read_correctly(void **state sv_unused)
{
	static const uint8_t server[16] = { [10] = 0xff, 0xff, 10, 77, 0, 2 };
	struct capture capture = read_capture("cm-rping");
	const struct sv_mad *req = &capture.mads[0], *rep = &capture.mads[1];
	struct sv_mad_ip ip;

	assert_int_equal(req->kind, SV_MAD_REQ);
	assert_int_equal(req->qp_num, 25);
	assert_int_equal(req->psn, 0x62f3c9);
	assert_int_equal(req->responder_resources, 1);
	assert_int_equal(req->remote_response_timeout, 20);
	assert_int_equal(req->retry_count, 7);
	assert_int_equal(req->rnr_retry_count, 7);
	assert_int_equal(req->max_retries, 15);
	assert_int_equal(req->mtu, 3);
	assert_int_equal(req->hop_limit, 64);
	assert_int_equal(req->ack_timeout, 19);
	assert_memory_equal(req->remote_gid, server, 16);
	assert_true(sv_mad_ip_get(req, &ip));
	assert_false(ip.is_ipv6);
	assert_int_equal(ip.port_space, 0x106);
	assert_int_equal(ip.destination_port, 7174);
	assert_memory_equal(ip.destination, server, 16);

	assert_int_equal(rep->kind, SV_MAD_REP);
	assert_int_equal(rep->remote_id, req->local_id);
	assert_int_equal(rep->psn, 0x1195dc);
	assert_int_equal(rep->target_ack_delay, 15);
	assert_int_equal(rep->rnr_retry_count, 7);
	assert_int_equal(rep->guid, 0x505400fffee51bba);
}

static void the_kernels_refusals_read_correctly(void **state sv_unused)
{
	assert_int_equal(read_capture("cm-reject-no-listener").mads[1].reason, SV_REJECT_INVALID_SERVICE_ID);
	assert_int_equal(read_capture("cm-sidr-no-listener").mads[1].reason, SV_SIDR_UNSUPPORTED);
	assert_int_equal(read_capture("cm-sidr-udaddy").mads[1].qkey, 0x01234567);
}

static void a_value_too_wide_for_its_field_spoils_no_neighbour(void **state sv_unused)
{
	struct sv_mad mad = {
		.kind = SV_MAD_REP, .qp_num = UINT32_MAX, .rnr_retry_count = 0xff, .ece_vendor = 0x123456
	};
	uint8_t bytes[SV_MAD_BYTES];

	sv_mad_encode(&mad, bytes);
	assert_true(sv_mad_decode(bytes, sizeof(bytes), &mad));
	assert_int_equal(mad.qp_num, 0xffffff);
	assert_int_equal(mad.rnr_retry_count, 7);
	assert_int_equal(mad.ece_vendor, 0x123456);
	assert_int_equal(mad.qkey | mad.eecn | mad.psn | mad.srq | mad.flow_control, 0);
}

static void other_classes_kinds_and_lengths_are_refused(void **state sv_unused)
{
	static const size_t telling_bytes[] = { 0, 1, 2, 3, 16, 17 };
	uint8_t bytes[SV_MAD_BYTES];
	struct sv_mad mad = { .kind = SV_MAD_RTU };

	sv_mad_encode(&mad, bytes);
	assert_false(sv_mad_decode(bytes, sizeof(bytes) - 1, &mad));
	for (size_t i = 0; i < SV_COUNT(telling_bytes); i++) {
		bytes[telling_bytes[i]] ^= 0x80;
		assert_false(sv_mad_decode(bytes, sizeof(bytes), &mad));
		bytes[telling_bytes[i]] ^= 0x80;
	}
	assert_true(sv_mad_decode(bytes, sizeof(bytes), &mad));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(captured_mads_encode_back_to_the_same_bytes),
		cmocka_unit_test(the_kernels_req_and_rep_read_correctly),
		cmocka_unit_test(the_kernels_refusals_read_correctly),
		cmocka_unit_test(a_value_too_wide_for_its_field_spoils_no_neighbour),
		cmocka_unit_test(other_classes_kinds_and_lengths_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
