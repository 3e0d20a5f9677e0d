/* The layout of completion queue entries. */
#include "mlx5/cqe.h"

#include <endian.h>

enum {
	OPCODE_SHIFT = 4,
	HAS_GRH = 1 << 28,
	SL_SHIFT = 24,
	APP_TAG_MATCHING = 1,
};

/* The values of app_op. */
enum {
	TM_CONSUMED = 1,
	TM_EXPECTED = 2,
	TM_UNEXPECTED = 3,
	TM_NO_TAG = 4,
	TM_APPEND = 5,
	TM_REMOVE = 6,
	TM_NOOP = 7,
	TM_CONSUMED_MSG = 10,
	TM_CONSUMED_MSG_SW_RNDV = 11,
	TM_MSG_COMPLETION_CANCELED = 12,
};

static uint8_t syndrome_of(enum ibv_wc_status status)
{
	static const uint8_t syndromes[] = {
		[IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
		[IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
		[IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
		[IBV_WC_MW_BIND_ERR] = MLX5_CQE_SYNDROME_MW_BIND_ERR,
		[IBV_WC_BAD_RESP_ERR] = MLX5_CQE_SYNDROME_BAD_RESP_ERR,
		[IBV_WC_LOC_ACCESS_ERR] = MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
		[IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
		[IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
		[IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
		[IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
		[IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
		[IBV_WC_REM_ABORT_ERR] = MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR,
	};

	return status < SV_COUNT(syndromes) && syndromes[status] ? syndromes[status]
								 : MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

static void describe_error(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, uint8_t opcode)
{
	((uint8_t *)cqe)[offsetof(struct mlx5_err_cqe, syndrome)] = syndrome_of(wc->status);
	cqe->op_own = (uint8_t)(opcode << OPCODE_SHIFT);
}

void sv_cqe_of_send(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, uint16_t counter, uint8_t opcode)
{
	cqe->sop_drop_qpn = htobe32((uint32_t)opcode << 24 | wc->qp_num);
	cqe->wqe_counter = htobe16(counter);
	if (sv_unlikely(wc->status))
		describe_error(cqe, wc, MLX5_CQE_REQ_ERR);
	else
		cqe->byte_cnt = htobe32(wc->byte_len);
}

static void describe_message(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc)
{
	uint8_t opcode = MLX5_CQE_RESP_SEND;

	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		opcode = wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? MLX5_CQE_RESP_WR_IMM : MLX5_CQE_RESP_SEND_IMM;
		cqe->imm_inval_pkey = wc->imm_data;
	} else if (wc->wc_flags & IBV_WC_WITH_INV) {
		opcode = MLX5_CQE_RESP_SEND_INV;
		cqe->imm_inval_pkey = htobe32(wc->invalidated_rkey);
	}
	cqe->slid = htobe16(wc->slid);
	cqe->flags_rqpn =
		htobe32((wc->wc_flags & IBV_WC_GRH ? HAS_GRH : 0) | (uint32_t)(wc->sl & 15) << SL_SHIFT | wc->src_qp);
	cqe->byte_cnt = htobe32(wc->byte_len);
	cqe->op_own = (uint8_t)(opcode << OPCODE_SHIFT);
}

void sv_cqe_of_receive(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, uint16_t counter)
{
	cqe->sop_drop_qpn = htobe32(wc->qp_num);
	cqe->wqe_counter = htobe16(counter);
	if (sv_unlikely(wc->status)) {
		describe_error(cqe, wc, MLX5_CQE_RESP_ERR);
		return;
	}
	describe_message(cqe, wc);
	if (wc->opcode == IBV_WC_TM_RECV || wc->opcode == IBV_WC_TM_NO_TAG) {
		cqe->app = APP_TAG_MATCHING;
		cqe->app_op = wc->opcode == IBV_WC_TM_RECV ? TM_UNEXPECTED : TM_NO_TAG;
	}
}

void sv_cqe_of_match(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, const struct ibv_wc_tm_info *tag,
		     uint16_t tag_index)
{
	bool matches = wc->wc_flags & IBV_WC_TM_MATCH, has_data = wc->wc_flags & IBV_WC_TM_DATA_VALID;

	cqe->sop_drop_qpn = htobe32(wc->qp_num);
	cqe->app = APP_TAG_MATCHING;
	cqe->app_info = htobe16(tag_index);
	if (wc->status == IBV_WC_TM_RNDV_INCOMPLETE) {
		cqe->app_op = matches ? TM_CONSUMED_MSG_SW_RNDV : TM_MSG_COMPLETION_CANCELED;
	} else if (wc->status) {
		describe_error(cqe, wc, MLX5_CQE_RESP_ERR);
		return;
	} else {
		cqe->app_op = !matches ? TM_EXPECTED : has_data ? TM_CONSUMED_MSG : TM_CONSUMED;
	}
	describe_message(cqe, wc);
	if (matches) {
		cqe->tmh.app_ctx = htobe32(tag->priv);
		cqe->tmh.tag = htobe64(tag->tag);
	}
}

/* Only a removal can fail. */
void sv_cqe_of_list_operation(struct mlx5_cqe64 *cqe, const struct ibv_wc *wc, uint16_t counter, uint16_t unexpected)
{
	bool removes = wc->status || wc->opcode == IBV_WC_TM_DEL;

	cqe->tm_cqe.success = htobe32(wc->status ? 0 : MLX5_TMC_SUCCESS);
	cqe->tm_cqe.hw_phase_cnt = htobe16(unexpected);
	cqe->app = APP_TAG_MATCHING;
	cqe->app_op = removes ? TM_REMOVE : wc->opcode == IBV_WC_TM_ADD ? TM_APPEND : TM_NOOP;
	cqe->sop_drop_qpn = htobe32((uint32_t)MLX5_OPCODE_TAG_MATCHING << 24 | wc->qp_num);
	cqe->wqe_counter = htobe16(counter);
	cqe->op_own = MLX5_CQE_NO_PACKET << OPCODE_SHIFT;
}
