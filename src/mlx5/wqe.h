/* The work queue entries of mlx5, as verbs requests. This is pure, and trusts none of the bytes. */
#pragma once

#include "base/reason.h"

#include <infiniband/mlx5dv.h>

enum {
	SV_WQE_SEGMENT = 16,
	SV_WQE_MOST_SEGMENTS = 63, /* the width of `ds` */
	SV_WQE_MOST_BLOCKS = 16,
};

/* What a send ring tells the parser. */
struct sv_wqe_source {
	uint32_t qp_num;
	bool datagram;
	uint16_t counter; /* of the entry's first block */
	uint32_t lkey;    /* covers the entry itself, and so its inline data */
};

enum sv_wqe_kind {
	SV_WQE_REQUEST,
	SV_WQE_NOP,
	SV_WQE_LIST_OPERATION,
};

struct sv_parsed_wqe {
	enum sv_wqe_kind kind;
	/* All but wr_id and the address handle. The other kinds use only send_flags. */
	struct ibv_send_wr wr;
	struct mlx5_wqe_av av; /* without its QP number and Q_Key */
	/* All but the wr_ids and the handle. Its unexpected_cnt has 16 bits. */
	struct ibv_ops_wr operation;
	uint16_t tag_index; /* the entry to remove, or the one that the next append will use */
	struct ibv_sge sges[SV_WQE_MOST_SEGMENTS];
};

/* The blocks that the entry takes, from 1 to SV_WQE_MOST_BLOCKS even if it is malformed. */
unsigned sv_wqe_blocks(const struct mlx5_wqe_ctrl_seg *control);
uint8_t sv_wqe_opcode(const struct mlx5_wqe_ctrl_seg *control);

/*
 * `control` is the caller's copy of the first segment of `entry`, whose blocks lie side by side. Each other segment is
 * read once. Returns an errno, with the facts in `why`.
 */
int sv_wqe_parse(const struct sv_wqe_source *source, const struct mlx5_wqe_ctrl_seg *control, const uint8_t *entry,
		 struct sv_parsed_wqe *parsed, struct sv_why *why);

/* Reads a receive's scatter list, which may end early, and returns its length. */
int sv_wqe_parse_scatter(const uint8_t *segments, unsigned most, struct ibv_sge *sges);

void sv_av_encode(const struct ibv_ah_attr *attr, bool ethernet, struct mlx5_wqe_av *av);
void sv_av_decode(const struct mlx5_wqe_av *av, bool ethernet, struct ibv_ah_attr *attr);
