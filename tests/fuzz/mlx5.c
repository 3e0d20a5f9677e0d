/* Any bytes in an mlx5 ring: the parser stays inside the entry, and so does the inline data of what it accepts. */
#include "mlx5/wqe.h"

#include "fuzz.h"

#include <endian.h>
#include <string.h>

static void check_address(const struct mlx5_wqe_av *av, bool ethernet)
{
	struct ibv_ah_attr first, second;
	struct mlx5_wqe_av again;

	sv_av_decode(av, ethernet, &first);
	sv_av_encode(&first, ethernet, &again);
	sv_av_decode(&again, ethernet, &second);
	fuzz_check(first.is_global == second.is_global && first.dlid == second.dlid && first.sl == second.sl);
	fuzz_check(first.grh.sgid_index == second.grh.sgid_index && first.grh.flow_label == second.grh.flow_label);
	fuzz_check(!memcmp(first.grh.dgid.raw, second.grh.dgid.raw, sizeof(first.grh.dgid.raw)));
}

/* The ring's key is in no pointer segment, so the SGEs that have it are inline. They come in order. */
static void check_sges(const struct ibv_sge *sges, int count, uint32_t ring_lkey, const uint8_t *entry, size_t size)
{
	uintptr_t from = (uintptr_t)entry + sizeof(struct mlx5_wqe_ctrl_seg), end = (uintptr_t)entry + size;

	fuzz_check(count >= 0 && (size_t)count < size / SV_WQE_SEGMENT);
	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		fuzz_check(sge->length);
		if (sge->lkey != ring_lkey)
			continue;
		fuzz_check(sge->addr > from && sge->addr + sge->length <= end);
		from = sge->addr + sge->length;
	}
}

static void check_send(struct sv_wqe_source source, const uint8_t *entry, size_t size)
{
	struct mlx5_wqe_ctrl_seg control;
	struct sv_parsed_wqe parsed;
	struct sv_why why = { 0 };

	memcpy(&control, entry, sizeof(control));
	while (memmem(entry, size, &(__be32){ htobe32(source.lkey) }, sizeof(__be32)))
		source.lkey++;
	if (sv_wqe_parse(&source, &control, entry, &parsed, &why)) {
		fuzz_check(why.text[0] && sv_reasons[why.reason].status == IBV_WC_LOC_QP_OP_ERR);
	} else if (parsed.kind == SV_WQE_LIST_OPERATION) {
		fuzz_check(parsed.operation.opcode <= IBV_WR_TAG_SYNC);
		check_sges(parsed.sges, parsed.operation.tm.add.num_sge, source.lkey, entry, size);
	} else if (parsed.kind == SV_WQE_REQUEST) {
		check_sges(parsed.wr.sg_list, parsed.wr.num_sge, source.lkey, entry, size);
		if (!source.datagram)
			return;
		fuzz_check(parsed.wr.opcode == IBV_WR_SEND || parsed.wr.opcode == IBV_WR_SEND_WITH_IMM);
		check_address(&parsed.av, false);
		check_address(&parsed.av, true);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ibv_sge sges[SV_WQE_MOST_SEGMENTS];
	struct mlx5_wqe_ctrl_seg control = { 0 };

	memcpy(&control, data, sv_min(size, sizeof(control)));
	struct sv_wqe_source source = { .qp_num = be32toh(control.qpn_ds) >> 8,
					.counter = (uint16_t)(be32toh(control.opmod_idx_opcode) >> 8),
					.lkey = 1 };
	/* No spare bytes, so that a sanitizer sees a read past the last segment. */
	size_t entry_size = sv_max(be32toh(control.qpn_ds) & SV_WQE_MOST_SEGMENTS, 1) * SV_WQE_SEGMENT;
	uint8_t *entry = calloc(1, entry_size);

	fuzz_check(entry && sv_wqe_blocks(&control) <= SV_WQE_MOST_BLOCKS);
	fuzz_check((size_t)sv_wqe_blocks(&control) * MLX5_SEND_WQE_BB >= entry_size);
	memcpy(entry, data, sv_min(size, entry_size));
	check_send(source, entry, entry_size);
	source.datagram = true;
	check_send(source, entry, entry_size);
	source.qp_num = 1;
	source.counter = 0;
	check_send(source, entry, entry_size);
	fuzz_check((size_t)sv_wqe_parse_scatter(entry, entry_size / SV_WQE_SEGMENT, sges) <=
		   entry_size / SV_WQE_SEGMENT);
	free(entry);
	return 0;
}
