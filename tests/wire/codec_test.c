/* The RoCEv2 codec and the ICRC, against the kernel's captures and against themselves. */
#include "base/random.h"
#include "packet/crc32.h"
#include "packet/roce.h"

#include "support/unit.h"

#include <glob.h>
#include <libdeflate.h>
#include <stdio.h>
#include <stdlib.h>

#define PCAP_HEADER 24
#define ETHERNET_HEADER 14
#define CAPTURED_PACKETS 231

static const struct sv_path ipv4 = { .sgid = { [10] = 0xff, 0xff, 10, 77, 0, 1 },
				     .dgid = { [10] = 0xff, 0xff, 10, 77, 0, 2 } };
static const struct sv_path ipv6 = { .sgid = { 0xfd, 0x77, [15] = 1 }, .dgid = { 0xfd, 0x77, [15] = 2 } };
static struct sv_icrc_memo memo;

static uint16_t word_at(const uint8_t *bytes)
{
	return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* Returns the length of the IP and UDP headers. */
static size_t read_envelope(const uint8_t *ip, struct sv_path *path, struct sv_envelope *envelope)
{
	size_t length = ip[0] >> 4 == 4 ? SV_IPV4_HEADER : SV_IPV6_HEADER;

	*path = ipv4;
	*envelope = (struct sv_envelope){ .path = path, .src_port = word_at(ip + length) };
	if (length == SV_IPV4_HEADER) {
		path->traffic_class = ip[1];
		path->hop_limit = ip[8];
		memcpy(path->sgid + 12, ip + 12, 4);
		memcpy(path->dgid + 12, ip + 16, 4);
	} else {
		path->traffic_class = (uint8_t)(word_at(ip) >> 4);
		path->flow_label = (uint32_t)(ip[1] & 0xf) << 16 | word_at(ip + 2);
		path->hop_limit = ip[7];
		memcpy(path->sgid, ip + 8, 16);
		memcpy(path->dgid, ip + 24, 16);
	}
	return length + SV_UDP_HEADER;
}

/* The identification is not read from the header: the ICRC check must find it. */
static void round_trip(const uint8_t *ip, size_t length)
{
	uint8_t again[SV_ROCE_MAX_FRAME], expected[SV_ROCE_MAX_FRAME];
	struct sv_envelope envelope;
	struct sv_path path;
	struct sv_pkt pkt;
	size_t outer = read_envelope(ip, &path, &envelope);

	assert_int_equal(sv_roce_decode(ip + outer, length - outer, &pkt), SV_ROCE_GOOD);
	assert_true(sv_icrc_check(&envelope, ip + outer, length - outer, &memo));
	assert_int_equal(sv_roce_encode_frame(&pkt, &envelope, again), length);
	/* Adapters set MigReq, and rxe does not. Nor is its AckReq on UC and UD a request for a receipt. */
	memcpy(expected, ip, length);
	sv_icrc_seal(&envelope, expected + outer, length - outer);
	assert_memory_equal(expected, ip, length);
	expected[outer + 1] |= 0x40;
	expected[outer + 8] &= sv_roce_is_reliable(pkt.opcode) ? 0xff : 0x7f;
	sv_icrc_seal(&envelope, expected + outer, length - outer);
	assert_memory_equal(again, expected, length);
}

static void captured_packets_encode_back_to_the_same_bytes(void **state sv_unused)
{
	unsigned packets = 0;
	char pattern[4096];
	glob_t files;

	snprintf(pattern, sizeof(pattern), "%s/tests/wire/captures/*.pcap", getenv("SV_SOURCE"));
	assert_int_equal(glob(pattern, 0, NULL, &files), 0);
	for (size_t i = 0; i < files.gl_pathc; i++) {
		FILE *file = fopen(files.gl_pathv[i], "rbe");
		uint8_t frame[2048];
		uint32_t record[4];

		assert_non_null(file);
		assert_int_equal(fseek(file, PCAP_HEADER, SEEK_SET), 0);
		for (; fread(record, sizeof(record), 1, file) == 1; packets++) {
			assert_in_range(record[2], ETHERNET_HEADER, sizeof(frame));
			assert_int_equal(fread(frame, record[2], 1, file), 1);
			round_trip(frame + ETHERNET_HEADER, record[2] - ETHERNET_HEADER);
		}
		fclose(file);
	}
	globfree(&files);
	assert_int_equal(packets, CAPTURED_PACKETS);
}

static struct sv_pkt sample(uint8_t opcode, const void *payload, uint32_t length)
{
	return (struct sv_pkt){ .opcode = opcode,
				.dest_qp = 0x010203,
				.psn = 0x040506,
				.srq = 0x0a0b0c,
				.va = 0x1112131415161718,
				.rkey = 0x21222324,
				.dma_length = 8,
				.data = payload,
				.length = length };
}

static void expect_bytes(const struct sv_pkt *pkt, const char *hex)
{
	uint8_t packet[SV_ROCE_MAX_SIZE];
	char text[256] = "";

	assert_true(sv_roce_encode(pkt, &(struct sv_envelope){ .path = &ipv4 }, packet));
	for (size_t i = 0; i < sv_roce_size(pkt) - SV_ICRC_SIZE; i++)
		snprintf(text + 2 * i, 3, "%02x", packet[i]);
	assert_string_equal(text, hex);
}

#define BTH_REST "ffff0001020300040506"
#define XRCETH "000a0b0c"
#define RETH "11121314151617182122232400000008"

static void headers_that_no_capture_has_follow_the_specification(void **state sv_unused)
{
	struct sv_pkt pkt = sample(SV_XRC | SV_WRITE_ONLY_IMM, "abcde", 5);

	memcpy(&pkt.imm, "\x31\x32\x33\x34", 4);
	expect_bytes(&pkt, "ab70" BTH_REST XRCETH RETH "313233346162636465000000");
	pkt = sample(SV_XRC | SV_SEND_MIDDLE, "abcd", 4);
	expect_bytes(&pkt, "a140" BTH_REST XRCETH "61626364");
	pkt = sample(SV_RC | SV_SEND_ONLY_INV, NULL, 0);
	pkt.invalidate = 0x41424344;
	pkt.flags = SV_PKT_SOLICITED;
	expect_bytes(&pkt, "17c0" BTH_REST "41424344");
	pkt = sample(SV_RC | SV_FLUSH, NULL, 0);
	pkt.flush = 0x12;
	expect_bytes(&pkt, "1c40" BTH_REST "00000012" RETH);
	pkt = sample(SV_RC | SV_ATOMIC_WRITE, "abcdefgh", 8);
	expect_bytes(&pkt, "1d40" BTH_REST RETH "6162636465666768");
}

static void a_nak_leaves_its_explanation_at_home(void **state sv_unused)
{
	struct sv_pkt pkt = sample(SV_XRC | SV_ACK, "why", 3);

	pkt.syndrome = SV_NAK_ACCESS;
	pkt.msn = 7;
	expect_bytes(&pkt, "b140" BTH_REST "62000007");
}

static void every_opcode_survives_the_wire_and_no_truncated_header_does(void **state sv_unused)
{
	static const uint8_t payload[SV_ROCE_MAX_PAYLOAD];
	uint8_t packet[SV_ROCE_MAX_SIZE], again[SV_ROCE_MAX_SIZE];
	struct sv_envelope envelope = { .path = &ipv6 };

	for (unsigned opcode = 0; opcode < 256; opcode++) {
		struct sv_pkt pkt = sample((uint8_t)opcode, payload, sizeof(payload)), decoded;
		size_t size = sv_roce_size(&pkt);

		assert_true(size <= sizeof(packet));
		assert_true(sv_roce_encode(&pkt, &envelope, packet));
		if ((!sv_traits[opcode] && !sv_roce_is_notice(opcode)) || sv_traits[opcode] & SV_IS_NOTE) {
			assert_int_equal(sv_roce_decode(packet, size, &decoded), SV_ROCE_BAD_OPCODE);
			continue;
		}
		assert_int_equal(sv_roce_decode(packet, size, &decoded), SV_ROCE_GOOD);
		assert_true(sv_roce_encode(&decoded, &envelope, again));
		assert_memory_equal(packet, again, size);
		pkt.length = 0;
		for (size_t cut = 0; cut < sv_roce_size(&pkt); cut++)
			assert_int_equal(sv_roce_decode(packet, cut, &decoded), SV_ROCE_MALFORMED);
	}
}

static void bad_fields_are_refused_by_kind(void **state sv_unused)
{
	uint8_t packet[SV_ROCE_MAX_SIZE] = { SV_RC | SV_SEND_ONLY, 0, 0x7f, 0xff };
	struct sv_pkt pkt;

	assert_int_equal(sv_roce_decode(packet, 16, &pkt), SV_ROCE_GOOD);
	assert_int_equal(sv_roce_decode(packet, 16 + SV_ROCE_MAX_PAYLOAD + 4, &pkt), SV_ROCE_MALFORMED);
	packet[1] = 0x10; /* padding, with no payload to pad */
	assert_int_equal(sv_roce_decode(packet, 16, &pkt), SV_ROCE_MALFORMED);
	packet[1] = 0x01; /* transport version */
	assert_int_equal(sv_roce_decode(packet, 16, &pkt), SV_ROCE_MALFORMED);
	packet[1] = 0;
	packet[0] = SV_RC | SV_ACK; /* which has no payload */
	assert_int_equal(sv_roce_decode(packet, 24, &pkt), SV_ROCE_MALFORMED);
	packet[3] = 0x01;
	assert_int_equal(sv_roce_decode(packet, 20, &pkt), SV_ROCE_BAD_PKEY);
}

static void the_icrc_yields_any_identification(void **state sv_unused)
{
	static const uint8_t payload[SV_ROCE_MAX_PAYLOAD];
	struct sv_random random = { 1 };
	uint8_t packet[SV_ROCE_MAX_SIZE];

	for (unsigned id = 0; id <= UINT16_MAX; id++) {
		struct sv_pkt pkt = sample(SV_RC | SV_SEND_ONLY, payload, sv_random_below(&random, sizeof(payload)));
		struct sv_envelope sent = { .path = &ipv4, .id = (uint16_t)id };
		struct sv_envelope guess = { .path = &ipv4, .id = (uint16_t)sv_random_next(&random) };

		assert_true(sv_roce_encode(&pkt, &sent, packet));
		assert_true(sv_icrc_check(&guess, packet, sv_roce_size(&pkt), &memo));
		assert_int_equal(guess.id, id);
	}
}

static void any_flipped_bit_fails_but_those_of_congestion(void **state sv_unused)
{
	static const uint8_t payload[SV_ROCE_MAX_PAYLOAD];
	const struct sv_path *paths[] = { &ipv4, &ipv6 };
	struct sv_pkt pkt = sample(SV_XRC | SV_WRITE_ONLY_IMM, payload, sizeof(payload));
	uint8_t packet[SV_ROCE_MAX_SIZE];

	for (size_t i = 0; i < SV_COUNT(paths); i++) {
		assert_true(sv_roce_encode(&pkt, &(struct sv_envelope){ .path = paths[i] }, packet));
		for (size_t bit = 0; bit < 8 * sizeof(packet); bit++) {
			struct sv_envelope envelope = { .path = paths[i] };

			packet[bit / 8] ^= 1 << bit % 8;
			if (sv_icrc_check(&envelope, packet, sizeof(packet), &memo) != (bit / 8 == 4))
				fail_msg("bit %zu", bit);
			packet[bit / 8] ^= 1 << bit % 8;
		}
	}
}

static void the_crc_is_libdeflates_at_every_length(void **state sv_unused)
{
	struct sv_random random = { 2 };
	uint8_t bytes[SV_ROCE_MAX_SIZE];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)sv_random_next(&random);
	for (size_t start = 0; start <= sizeof(bytes); start++) {
		uint32_t crc = (uint32_t)sv_random_next(&random);
		size_t size = sizeof(bytes) - start;

		assert_int_equal(sv_crc32(crc, bytes + start, size), libdeflate_crc32(crc, bytes + start, size));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(captured_packets_encode_back_to_the_same_bytes),
		cmocka_unit_test(headers_that_no_capture_has_follow_the_specification),
		cmocka_unit_test(a_nak_leaves_its_explanation_at_home),
		cmocka_unit_test(every_opcode_survives_the_wire_and_no_truncated_header_does),
		cmocka_unit_test(bad_fields_are_refused_by_kind),
		cmocka_unit_test(the_icrc_yields_any_identification),
		cmocka_unit_test(any_flipped_bit_fails_but_those_of_congestion),
		cmocka_unit_test(the_crc_is_libdeflates_at_every_length),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
