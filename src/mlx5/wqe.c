/* The layout of send, receive and tag list entries, and of address vectors. */
#include "mlx5/wqe.h"

#include <endian.h>
#include <string.h>

#define ZERO_LENGTH_MEANS (UINT32_C(1) << 31)

enum {
	SIZE_MASK = 0x3f,
	FENCE_SHIFT = 5, /* mode 1 waits only for memory key operations, of which there are none */
	COMPACT_AV_SIZE = 16,

	TM_NOP = 0,
	TM_APPEND = 1,
	TM_REMOVE = 2,
	TM_HAS_COUNT = 0x40,
	TM_SIGNALED = 0x80,

	AV_GLOBAL = 1 << 30,
	AV_GID_INDEX_SHIFT = 20,
	AV_FLOW_LABEL_MASK = 0xfffff,
	AV_PATH_BITS_MASK = 0x7f,
};

enum {
	EXISTS = 1,
	ON_UD = 2,
	HAS_REMOTE_ADDRESS = 4,
	HAS_OPERANDS = 8,
	SCATTERS = 16,
};

static const struct {
	uint8_t verb, traits;
} opcodes[MLX5_OPCODE_ATOMIC_FA + 1] = {
	[MLX5_OPCODE_SEND] = { IBV_WR_SEND, EXISTS | ON_UD },
	[MLX5_OPCODE_SEND_IMM] = { IBV_WR_SEND_WITH_IMM, EXISTS | ON_UD },
	[MLX5_OPCODE_SEND_INVAL] = { IBV_WR_SEND_WITH_INV, EXISTS },
	[MLX5_OPCODE_RDMA_WRITE] = { IBV_WR_RDMA_WRITE, EXISTS | HAS_REMOTE_ADDRESS },
	[MLX5_OPCODE_RDMA_WRITE_IMM] = { IBV_WR_RDMA_WRITE_WITH_IMM, EXISTS | HAS_REMOTE_ADDRESS },
	[MLX5_OPCODE_RDMA_READ] = { IBV_WR_RDMA_READ, EXISTS | HAS_REMOTE_ADDRESS | SCATTERS },
	[MLX5_OPCODE_ATOMIC_CS] = { IBV_WR_ATOMIC_CMP_AND_SWP, EXISTS | HAS_REMOTE_ADDRESS | HAS_OPERANDS | SCATTERS },
	[MLX5_OPCODE_ATOMIC_FA] = { IBV_WR_ATOMIC_FETCH_AND_ADD,
				    EXISTS | HAS_REMOTE_ADDRESS | HAS_OPERANDS | SCATTERS },
};

struct reader {
	const uint8_t *entry;
	uint32_t at, size;
	struct sv_why *why;
};

uint8_t sv_wqe_opcode(const struct mlx5_wqe_ctrl_seg *control)
{
	return (uint8_t)be32toh(control->opmod_idx_opcode);
}

static uint32_t size_of(const struct mlx5_wqe_ctrl_seg *control)
{
	return (be32toh(control->qpn_ds) & SIZE_MASK) * SV_WQE_SEGMENT;
}

unsigned sv_wqe_blocks(const struct mlx5_wqe_ctrl_seg *control)
{
	return (unsigned)sv_max(sv_round_up(size_of(control), MLX5_SEND_WQE_BB) / MLX5_SEND_WQE_BB, 1);
}

static sv_always_inline int take(struct reader *reader, void *segment, uint32_t size, const char *name)
{
	if (sv_unlikely(size > reader->size - reader->at)) {
		sv_refuse(reader->why, SV_LOCAL_OPERATION, "ds is %u, which leaves no room for its %s",
			  reader->size / SV_WQE_SEGMENT, name);
		return EINVAL;
	}
	memcpy(segment, reader->entry + reader->at, size);
	reader->at += size;
	return 0;
}

static struct ibv_sge sge_of(const struct mlx5_wqe_data_seg *segment)
{
	uint32_t length = be32toh(segment->byte_count);

	return (struct ibv_sge){ be64toh(segment->addr), length ? length : ZERO_LENGTH_MEANS, be32toh(segment->lkey) };
}

/* The rest of the entry. An inline segment becomes an SGE that points at it. */
static int take_data(struct reader *reader, uint32_t lkey, bool scatters, struct ibv_sge *sges, int *count)
{
	for (*count = 0; reader->at < reader->size;) {
		uint32_t start = reader->at, data_at = start + sizeof(struct mlx5_wqe_inl_data_seg), length;
		struct mlx5_wqe_data_seg segment;

		memcpy(&segment, reader->entry + start, sizeof(segment));
		length = be32toh(segment.byte_count);
		if (!(length & MLX5_INLINE_SEG)) {
			sges[(*count)++] = sge_of(&segment);
			reader->at += sizeof(segment);
			continue;
		}
		length &= ~(uint32_t)MLX5_INLINE_SEG;
		if (sv_unlikely(scatters))
			return sv_refuse(reader->why, SV_LOCAL_OPERATION,
					 "segment %u is inline, but this operation stores into its segments",
					 start / SV_WQE_SEGMENT);
		if (sv_unlikely(length > reader->size - data_at))
			return sv_refuse(reader->why, SV_LOCAL_OPERATION,
					 "segment %u has %u inline bytes, but ds is %u, which leaves room for %u",
					 start / SV_WQE_SEGMENT, length, reader->size / SV_WQE_SEGMENT,
					 reader->size - data_at);
		if (length)
			sges[(*count)++] = (struct ibv_sge){ (uintptr_t)reader->entry + data_at, length, lkey };
		reader->at = (uint32_t)sv_round_up(data_at + length, SV_WQE_SEGMENT);
	}
	return 0;
}

static int take_address_vector(struct reader *reader, struct sv_parsed_wqe *parsed)
{
	struct mlx5_wqe_av *av = &parsed->av;
	int error;

	*av = (struct mlx5_wqe_av){ 0 };
	if ((error = take(reader, av, COMPACT_AV_SIZE, "address vector")) ||
	    ((be32toh(av->dqp_dct) & MLX5_EXTENDED_UD_AV) &&
	     (error = take(reader, (char *)av + COMPACT_AV_SIZE, sizeof(*av) - COMPACT_AV_SIZE, "address vector"))))
		return error;
	parsed->wr.wr.ud.remote_qpn = be32toh(av->dqp_dct) & 0xffffff;
	parsed->wr.wr.ud.remote_qkey = be32toh(av->key.qkey.qkey);
	av->key.dc_key = 0;
	av->dqp_dct = 0;
	return 0;
}

static int take_target(struct reader *reader, unsigned traits, struct ibv_send_wr *wr)
{
	struct mlx5_wqe_raddr_seg target;
	struct mlx5_wqe_atomic_seg operands;
	int error = take(reader, &target, sizeof(target), "remote address");

	if (error)
		return error;
	if (!(traits & HAS_OPERANDS)) {
		wr->wr.rdma.remote_addr = be64toh(target.raddr);
		wr->wr.rdma.rkey = be32toh(target.rkey);
		return 0;
	}
	if ((error = take(reader, &operands, sizeof(operands), "atomic operands")))
		return error;
	wr->wr.atomic.remote_addr = be64toh(target.raddr);
	wr->wr.atomic.rkey = be32toh(target.rkey);
	wr->wr.atomic.swap = be64toh(operands.swap_add);
	wr->wr.atomic.compare_add =
		be64toh(wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? operands.compare : operands.swap_add);
	return 0;
}

static int take_list_operation(struct reader *reader, struct sv_parsed_wqe *parsed)
{
	static const uint8_t verbs[] = {
		[TM_NOP] = IBV_WR_TAG_SYNC, [TM_APPEND] = IBV_WR_TAG_ADD, [TM_REMOVE] = IBV_WR_TAG_DEL
	};
	struct ibv_ops_wr *wr = &parsed->operation;
	struct mlx5_wqe_tm_seg segment;
	int error = take(reader, &segment, sizeof(segment), "tag matching segment");

	if (error)
		return error;
	unsigned opcode = segment.opcode >> 4;

	if (opcode >= SV_COUNT(verbs))
		return sv_refuse(reader->why, SV_LOCAL_OPERATION, "its tag list operation is %u, which is unknown",
				 opcode);
	*wr = (struct ibv_ops_wr){
		.opcode = verbs[opcode],
		.flags = (segment.flags & TM_SIGNALED ? IBV_OPS_SIGNALED : 0) |
			 (segment.flags & TM_HAS_COUNT ? IBV_OPS_TM_SYNC : 0),
		.tm.unexpected_cnt = be16toh(segment.sw_cnt),
		.tm.add = { .sg_list = parsed->sges,
			    .tag = be64toh(segment.append_tag),
			    .mask = be64toh(segment.append_mask) },
	};
	parsed->tag_index = be16toh(segment.index);
	return opcode == TM_APPEND ? take_data(reader, 0, true, parsed->sges, &wr->tm.add.num_sge) : 0;
}

static int check_control(const struct sv_wqe_source *source, const struct mlx5_wqe_ctrl_seg *control,
			 struct sv_why *why)
{
	uint32_t first = be32toh(control->opmod_idx_opcode), qp_num = be32toh(control->qpn_ds) >> 8;

	if (sv_unlikely(qp_num != source->qp_num))
		return sv_refuse(why, SV_LOCAL_OPERATION, "its control segment names QP %u", qp_num);
	if (sv_unlikely((uint16_t)(first >> 8) != source->counter))
		return sv_refuse(why, SV_LOCAL_OPERATION, "its control segment has the index %u", first >> 8 & 0xffff);
	if (sv_unlikely(!size_of(control)))
		return sv_refuse(why, SV_LOCAL_OPERATION, "ds is 0, though it counts the control segment too");
	if (sv_unlikely(first >> 24))
		return sv_refuse(why, SV_LOCAL_OPERATION, "opcode %#x has the modifier %#x, and none is supported",
				 first & 0xff, first >> 24);
	return 0;
}

static unsigned send_flags_of(const struct mlx5_wqe_ctrl_seg *control)
{
	return (control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
	       (control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED ? IBV_SEND_SOLICITED : 0) |
	       (control->fm_ce_se >> FENCE_SHIFT > 1 ? IBV_SEND_FENCE : 0);
}

int sv_wqe_parse(const struct sv_wqe_source *source, const struct mlx5_wqe_ctrl_seg *control, const uint8_t *entry,
		 struct sv_parsed_wqe *parsed, struct sv_why *why)
{
	struct reader reader = { entry, sizeof(*control), size_of(control), why };
	unsigned opcode = sv_wqe_opcode(control), traits = opcode < SV_COUNT(opcodes) ? opcodes[opcode].traits : 0;
	struct ibv_send_wr *wr = &parsed->wr;
	int error = check_control(source, control, why);

	if (sv_unlikely(error))
		return error;
	wr->send_flags = send_flags_of(control);
	if (opcode == MLX5_OPCODE_NOP) {
		parsed->kind = SV_WQE_NOP;
		return 0;
	}
	if (opcode == MLX5_OPCODE_TAG_MATCHING) {
		parsed->kind = SV_WQE_LIST_OPERATION;
		return take_list_operation(&reader, parsed);
	}
	if (sv_unlikely(!(traits & (source->datagram ? ON_UD : EXISTS))))
		return sv_refuse(why, SV_LOCAL_OPERATION, "its opcode is %#x, which %s QP does not take", opcode,
				 source->datagram ? "a UD" : "an RC");
	parsed->kind = SV_WQE_REQUEST;
	wr->next = NULL;
	wr->sg_list = parsed->sges;
	wr->opcode = opcodes[opcode].verb;
	wr->imm_data = opcode == MLX5_OPCODE_SEND_INVAL ? be32toh(control->imm) : control->imm;
	memset(&wr->wr, 0, sizeof(wr->wr));
	wr->qp_type.xrc.remote_srqn = 0;
	if (source->datagram)
		error = take_address_vector(&reader, parsed);
	else if (traits & HAS_REMOTE_ADDRESS)
		error = take_target(&reader, traits, wr);
	return error ? error : take_data(&reader, source->lkey, traits & SCATTERS, parsed->sges, &wr->num_sge);
}

int sv_wqe_parse_scatter(const uint8_t *segments, unsigned most, struct ibv_sge *sges)
{
	unsigned count = 0;

	for (struct mlx5_wqe_data_seg segment; count < most; count++) {
		memcpy(&segment, segments + count * sizeof(segment), sizeof(segment));
		if (be32toh(segment.lkey) == MLX5_INVALID_LKEY && !segment.byte_count)
			break;
		sges[count] = sge_of(&segment);
	}
	return (int)count;
}

/* On Ethernet every packet has a GRH, so no bit says so, and the SL is a VLAN priority one bit higher up. */
void sv_av_encode(const struct ibv_ah_attr *attr, bool ethernet, struct mlx5_wqe_av *av)
{
	const struct ibv_global_route *grh = &attr->grh;

	*av = (struct mlx5_wqe_av){
		.stat_rate_sl = (uint8_t)(ethernet ? (attr->sl & 7) << 1 : attr->sl & 15),
		.fl_mlid = attr->src_path_bits & AV_PATH_BITS_MASK,
		.rlid = htobe16(attr->dlid),
	};
	if (!attr->is_global)
		return;
	av->tclass = grh->traffic_class;
	av->hop_limit = grh->hop_limit;
	av->grh_gid_fl = htobe32((ethernet ? 0 : AV_GLOBAL) | (uint32_t)grh->sgid_index << AV_GID_INDEX_SHIFT |
				 (grh->flow_label & AV_FLOW_LABEL_MASK));
	memcpy(av->rgid, grh->dgid.raw, sizeof(av->rgid));
}

void sv_av_decode(const struct mlx5_wqe_av *av, bool ethernet, struct ibv_ah_attr *attr)
{
	uint32_t route = be32toh(av->grh_gid_fl);

	*attr = (struct ibv_ah_attr){
		.is_global = ethernet || (route & AV_GLOBAL),
		.sl = (uint8_t)((av->stat_rate_sl & 15) >> ethernet),
		.src_path_bits = ethernet ? 0 : av->fl_mlid & AV_PATH_BITS_MASK,
		.dlid = ethernet ? 0 : be16toh(av->rlid),
	};
	if (!attr->is_global)
		return;
	attr->grh.traffic_class = av->tclass;
	attr->grh.hop_limit = av->hop_limit;
	attr->grh.sgid_index = (uint8_t)(route >> AV_GID_INDEX_SHIFT);
	attr->grh.flow_label = route & AV_FLOW_LABEL_MASK;
	memcpy(attr->grh.dgid.raw, av->rgid, sizeof(av->rgid));
}
