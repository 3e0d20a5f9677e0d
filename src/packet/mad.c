/* The layout of each CM message, as tables that both the encoder and the decoder walk. */
#include "packet/mad.h"

#include <string.h>

#define HEADER_BYTES 24

/* Base version 1, the CM's class 7, class version 2, the method Send. */
static const uint8_t signature[] = { 1, 7, 2, 3 };

struct field {
	uint16_t first_bit; /* from the start of the MAD, most significant first */
	uint16_t bits;
	uint16_t member; /* offset in struct sv_mad */
	uint8_t member_bytes;
	uint8_t shift; /* for a value that the wire splits into pieces */
};

#define MEMBER(name) offsetof(struct sv_mad, name), sizeof(((struct sv_mad *)0)->name)
/* Places count from the end of the common header, as the specification's tables do. */
#define PIECE(name, byte, bit, bits, shift)                                                                            \
	{                                                                                                              \
		(HEADER_BYTES + (byte)) * 8 + (bit), (bits), MEMBER(name), (shift)                                     \
	}
#define FIELD(name, byte, bit, bits) PIECE(name, byte, bit, bits, 0)
#define BOTH_IDS FIELD(local_id, 0, 0, 32), FIELD(remote_id, 4, 0, 32)

static const struct field header_fields[] = {
	{ 8 * 8, 64, MEMBER(transaction), 0 },
	{ 16 * 8, 16, MEMBER(kind), 0 },
	{ 20 * 8, 32, MEMBER(ece_options), 0 },
};

static const struct field req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(ece_vendor, 5, 0, 24),
	FIELD(service_id, 8, 0, 64),
	FIELD(guid, 16, 0, 64),
	FIELD(qkey, 28, 0, 32),
	FIELD(qp_num, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(eecn, 36, 0, 24),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_response_timeout, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(psn, 44, 0, 24),
	FIELD(local_response_timeout, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(max_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	FIELD(local_lid, 52, 0, 16),
	FIELD(remote_lid, 54, 0, 16),
	FIELD(local_gid, 56, 0, 128),
	FIELD(remote_gid, 72, 0, 128),
	FIELD(flow_label, 88, 0, 20),
	FIELD(rate, 91, 2, 6),
	FIELD(traffic_class, 92, 0, 8),
	FIELD(hop_limit, 93, 0, 8),
	FIELD(sl, 94, 0, 4),
	FIELD(subnet_local, 94, 4, 1),
	FIELD(ack_timeout, 95, 0, 5),
};

static const struct field mra_fields[] = {
	BOTH_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(service_timeout, 9, 0, 5),
};

static const struct field rej_fields[] = {
	BOTH_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(info_length, 9, 0, 7),
	FIELD(reason, 10, 0, 16),
	FIELD(info, 12, 0, SV_MAD_INFO_BYTES * 8),
};

static const struct field rep_fields[] = {
	BOTH_IDS,
	FIELD(qkey, 8, 0, 32),
	FIELD(qp_num, 12, 0, 24),
	PIECE(ece_vendor, 15, 0, 8, 16),
	FIELD(eecn, 16, 0, 24),
	PIECE(ece_vendor, 19, 0, 8, 8),
	FIELD(psn, 20, 0, 24),
	PIECE(ece_vendor, 23, 0, 8, 0),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(target_ack_delay, 26, 0, 5),
	FIELD(failover, 26, 5, 2),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(guid, 28, 0, 64),
};

static const struct field id_fields[] = { BOTH_IDS };

static const struct field dreq_fields[] = {
	BOTH_IDS,
	FIELD(qp_num, 8, 0, 24),
};

static const struct field sidr_req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
};

static const struct field sidr_rep_fields[] = {
	FIELD(remote_id, 0, 0, 32),
	FIELD(reason, 4, 0, 8),
	FIELD(info_length, 5, 0, 8),
	FIELD(qp_num, 8, 0, 24),
	FIELD(service_id, 12, 0, 64),
	FIELD(qkey, 20, 0, 32),
	FIELD(info, 24, 0, SV_MAD_INFO_BYTES * 8),
};

static const struct layout {
	const char *name;
	const struct field *fields;
	size_t count;
	size_t private_bytes; /* private data ends every message */
} layouts[] = {
	[SV_MAD_REQ] = { "REQ", req_fields, SV_COUNT(req_fields), 92 },
	[SV_MAD_MRA] = { "MRA", mra_fields, SV_COUNT(mra_fields), 222 },
	[SV_MAD_REJ] = { "REJ", rej_fields, SV_COUNT(rej_fields), 148 },
	[SV_MAD_REP] = { "REP", rep_fields, SV_COUNT(rep_fields), 196 },
	[SV_MAD_RTU] = { "RTU", id_fields, SV_COUNT(id_fields), 224 },
	[SV_MAD_DREQ] = { "DREQ", dreq_fields, SV_COUNT(dreq_fields), 220 },
	[SV_MAD_DREP] = { "DREP", id_fields, SV_COUNT(id_fields), 224 },
	[SV_MAD_SIDR_REQ] = { "SIDR_REQ", sidr_req_fields, SV_COUNT(sidr_req_fields), 216 },
	[SV_MAD_SIDR_REP] = { "SIDR_REP", sidr_rep_fields, SV_COUNT(sidr_rep_fields), 136 },
};

static uint64_t load_member(const void *member, size_t bytes)
{
	switch (bytes) {
	case 1:
		return *(const uint8_t *)member;
	case 2:
		return *(const uint16_t *)member;
	case 4:
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void store_member(void *member, size_t bytes, uint64_t value)
{
	switch (bytes) {
	case 1:
		*(uint8_t *)member = (uint8_t)value;
		break;
	case 2:
		*(uint16_t *)member = (uint16_t)value;
		break;
	case 4:
		*(uint32_t *)member = (uint32_t)value;
		break;
	default:
		*(uint64_t *)member = value;
	}
}

static bool is_array(const struct field *field)
{
	return field->bits > 64;
}

static uint64_t mask_of(const struct field *field)
{
	return UINT64_MAX >> (64 - field->bits);
}

/* How many bits of the field's last byte follow it. */
static unsigned trailing_bits(const struct field *field)
{
	return (8U - (field->first_bit + field->bits) % 8U) % 8U;
}

static size_t last_byte(const struct field *field)
{
	return (field->first_bit + field->bits - 1U) / 8U;
}

static void put_fields(const struct field *fields, size_t count, const struct sv_mad *mad, uint8_t *bytes)
{
	for (const struct field *field = fields; field < fields + count; field++) {
		const void *member = (const char *)mad + field->member;

		if (is_array(field)) {
			memcpy(bytes + field->first_bit / 8, member, field->member_bytes);
			continue;
		}
		uint64_t value = (load_member(member, field->member_bytes) >> field->shift) & mask_of(field);

		value <<= trailing_bits(field);
		for (size_t at = last_byte(field); value; value >>= 8)
			bytes[at--] |= (uint8_t)value;
	}
}

static void get_fields(const struct field *fields, size_t count, const uint8_t *bytes, struct sv_mad *mad)
{
	for (const struct field *field = fields; field < fields + count; field++) {
		void *member = (char *)mad + field->member;
		uint64_t value = 0;

		if (is_array(field)) {
			memcpy(member, bytes + field->first_bit / 8, field->member_bytes);
			continue;
		}
		for (size_t at = field->first_bit / 8; at <= last_byte(field); at++)
			value = value << 8 | bytes[at];
		value = ((value >> trailing_bits(field)) & mask_of(field)) << field->shift;
		store_member(member, field->member_bytes, load_member(member, field->member_bytes) | value);
	}
}

void sv_mad_encode(const struct sv_mad *mad, uint8_t bytes[SV_MAD_BYTES])
{
	const struct layout *layout = &layouts[mad->kind];

	memset(bytes, 0, SV_MAD_BYTES);
	memcpy(bytes, signature, sizeof(signature));
	put_fields(header_fields, SV_COUNT(header_fields), mad, bytes);
	put_fields(layout->fields, layout->count, mad, bytes);
	memcpy(bytes + SV_MAD_BYTES - layout->private_bytes, mad->private_data, layout->private_bytes);
}

bool sv_mad_decode(const uint8_t *bytes, size_t length, struct sv_mad *mad)
{
	if (length != SV_MAD_BYTES || memcmp(bytes, signature, sizeof(signature)) != 0)
		return false;
	memset(mad, 0, sizeof(*mad));
	get_fields(header_fields, SV_COUNT(header_fields), bytes, mad);
	if (mad->kind < SV_MAD_REQ || mad->kind > SV_MAD_SIDR_REP)
		return false;

	const struct layout *layout = &layouts[mad->kind];

	get_fields(layout->fields, layout->count, bytes, mad);
	memcpy(mad->private_data, bytes + SV_MAD_BYTES - layout->private_bytes, layout->private_bytes);
	return true;
}

size_t sv_mad_private_bytes(enum sv_mad_kind kind)
{
	return layouts[kind].private_bytes;
}

const char *sv_mad_name(enum sv_mad_kind kind)
{
	return layouts[kind].name;
}
