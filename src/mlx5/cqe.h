/* Verbs completions, as the completion queue entries of mlx5. This is pure. Each function takes a zeroed entry. */
#pragma once

#include "base/compiler.h"

#include <infiniband/mlx5dv.h>

/* `counter` is that of the request's first block. */
void sv_cqe_of_send(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, uint16_t counter, uint8_t opcode);

/* `counter` is a receive queue's count of entries, or the index in an SRQ. */
void sv_cqe_of_receive(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, uint16_t counter);

void sv_cqe_of_match(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, const struct ibv_wc_tm_info *tag,
		     uint16_t tag_index);

/* `unexpected` is the device's count of unexpected messages. */
void sv_cqe_of_list_operation(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, uint16_t counter, uint16_t unexpected);
