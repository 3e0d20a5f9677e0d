/* Tables of the names of the verbs constants. */
#include "base/names.h"

#include <infiniband/verbs.h>
#include <stdio.h>

#include "base/compiler.h"

struct name {
	unsigned value;
	const char *text;
};

#define NAME(constant)                                                                                                 \
	{                                                                                                              \
		constant, #constant                                                                                    \
	}

static const char *find(const struct name *names, size_t count, unsigned value)
{
	for (size_t i = 0; i < count; i++)
		if (names[i].value == value)
			return names[i].text;
	return "unknown";
}

static const char *join(const struct name *names, size_t count, unsigned bits, char *buffer, size_t size)
{
	size_t used = 0;

	for (size_t i = 0; i < count && used < size; i++) {
		if (bits & names[i].value)
			used += snprintf(buffer + used, size - used, "%s%s", used ? "|" : "", names[i].text);
		bits &= ~names[i].value;
	}
	if (used < size && (bits || !used))
		snprintf(buffer + used, size - used, "%s%#x", used ? "|" : "", bits);
	return buffer;
}

const char *sv_status_name(unsigned status)
{
	static const struct name names[] = {
		NAME(IBV_WC_SUCCESS),
		NAME(IBV_WC_LOC_LEN_ERR),
		NAME(IBV_WC_LOC_QP_OP_ERR),
		NAME(IBV_WC_LOC_EEC_OP_ERR),
		NAME(IBV_WC_LOC_PROT_ERR),
		NAME(IBV_WC_WR_FLUSH_ERR),
		NAME(IBV_WC_MW_BIND_ERR),
		NAME(IBV_WC_BAD_RESP_ERR),
		NAME(IBV_WC_LOC_ACCESS_ERR),
		NAME(IBV_WC_REM_INV_REQ_ERR),
		NAME(IBV_WC_REM_ACCESS_ERR),
		NAME(IBV_WC_REM_OP_ERR),
		NAME(IBV_WC_RETRY_EXC_ERR),
		NAME(IBV_WC_RNR_RETRY_EXC_ERR),
		NAME(IBV_WC_LOC_RDD_VIOL_ERR),
		NAME(IBV_WC_REM_INV_RD_REQ_ERR),
		NAME(IBV_WC_REM_ABORT_ERR),
		NAME(IBV_WC_INV_EECN_ERR),
		NAME(IBV_WC_INV_EEC_STATE_ERR),
		NAME(IBV_WC_FATAL_ERR),
		NAME(IBV_WC_RESP_TIMEOUT_ERR),
		NAME(IBV_WC_GENERAL_ERR),
		NAME(IBV_WC_TM_ERR),
		NAME(IBV_WC_TM_RNDV_INCOMPLETE),
	};

	return find(names, SV_COUNT(names), status);
}

const char *sv_wr_opcode_name(unsigned opcode)
{
	static const struct name names[] = {
		NAME(IBV_WR_RDMA_WRITE),
		NAME(IBV_WR_RDMA_WRITE_WITH_IMM),
		NAME(IBV_WR_SEND),
		NAME(IBV_WR_SEND_WITH_IMM),
		NAME(IBV_WR_RDMA_READ),
		NAME(IBV_WR_ATOMIC_CMP_AND_SWP),
		NAME(IBV_WR_ATOMIC_FETCH_AND_ADD),
		NAME(IBV_WR_LOCAL_INV),
		NAME(IBV_WR_BIND_MW),
		NAME(IBV_WR_SEND_WITH_INV),
		NAME(IBV_WR_TSO),
		NAME(IBV_WR_DRIVER1),
		NAME(IBV_WR_ATOMIC_WRITE),
		{ 14, "IBV_WR_FLUSH" }, /* newer than the oldest headers that we build with */
	};

	return find(names, SV_COUNT(names), opcode);
}

const char *sv_qp_state_name(unsigned state)
{
	static const struct name names[] = {
		NAME(IBV_QPS_RESET), NAME(IBV_QPS_INIT), NAME(IBV_QPS_RTR), NAME(IBV_QPS_RTS),
		NAME(IBV_QPS_SQD),   NAME(IBV_QPS_SQE),  NAME(IBV_QPS_ERR), NAME(IBV_QPS_UNKNOWN),
	};

	return find(names, SV_COUNT(names), state);
}

const char *sv_qp_type_name(unsigned type)
{
	static const struct name names[] = {
		NAME(IBV_QPT_RC),       NAME(IBV_QPT_UC),       NAME(IBV_QPT_UD),     NAME(IBV_QPT_RAW_PACKET),
		NAME(IBV_QPT_XRC_SEND), NAME(IBV_QPT_XRC_RECV), NAME(IBV_QPT_DRIVER),
	};

	return find(names, SV_COUNT(names), type);
}

const char *sv_event_name(unsigned event)
{
	static const struct name names[] = {
		NAME(IBV_EVENT_CQ_ERR),
		NAME(IBV_EVENT_QP_FATAL),
		NAME(IBV_EVENT_QP_REQ_ERR),
		NAME(IBV_EVENT_QP_ACCESS_ERR),
		NAME(IBV_EVENT_COMM_EST),
		NAME(IBV_EVENT_SQ_DRAINED),
		NAME(IBV_EVENT_PATH_MIG),
		NAME(IBV_EVENT_PATH_MIG_ERR),
		NAME(IBV_EVENT_DEVICE_FATAL),
		NAME(IBV_EVENT_PORT_ACTIVE),
		NAME(IBV_EVENT_PORT_ERR),
		NAME(IBV_EVENT_LID_CHANGE),
		NAME(IBV_EVENT_PKEY_CHANGE),
		NAME(IBV_EVENT_SM_CHANGE),
		NAME(IBV_EVENT_SRQ_ERR),
		NAME(IBV_EVENT_SRQ_LIMIT_REACHED),
		NAME(IBV_EVENT_QP_LAST_WQE_REACHED),
		NAME(IBV_EVENT_CLIENT_REREGISTER),
		NAME(IBV_EVENT_GID_CHANGE),
		NAME(IBV_EVENT_WQ_FATAL),
	};

	return find(names, SV_COUNT(names), event);
}

const char *sv_access_names(unsigned access, char *buffer, size_t size)
{
	static const struct name names[] = {
		NAME(IBV_ACCESS_LOCAL_WRITE),   NAME(IBV_ACCESS_REMOTE_WRITE), NAME(IBV_ACCESS_REMOTE_READ),
		NAME(IBV_ACCESS_REMOTE_ATOMIC), NAME(IBV_ACCESS_MW_BIND),      NAME(IBV_ACCESS_ZERO_BASED),
		NAME(IBV_ACCESS_ON_DEMAND),     NAME(IBV_ACCESS_HUGETLB),      NAME(IBV_ACCESS_RELAXED_ORDERING),
	};

	return join(names, SV_COUNT(names), access, buffer, size);
}

const char *sv_qp_mask_names(unsigned mask, char *buffer, size_t size)
{
	static const struct name names[] = {
		NAME(IBV_QP_STATE),
		NAME(IBV_QP_CUR_STATE),
		NAME(IBV_QP_EN_SQD_ASYNC_NOTIFY),
		NAME(IBV_QP_ACCESS_FLAGS),
		NAME(IBV_QP_PKEY_INDEX),
		NAME(IBV_QP_PORT),
		NAME(IBV_QP_QKEY),
		NAME(IBV_QP_AV),
		NAME(IBV_QP_PATH_MTU),
		NAME(IBV_QP_TIMEOUT),
		NAME(IBV_QP_RETRY_CNT),
		NAME(IBV_QP_RNR_RETRY),
		NAME(IBV_QP_RQ_PSN),
		NAME(IBV_QP_MAX_QP_RD_ATOMIC),
		NAME(IBV_QP_ALT_PATH),
		NAME(IBV_QP_MIN_RNR_TIMER),
		NAME(IBV_QP_SQ_PSN),
		NAME(IBV_QP_MAX_DEST_RD_ATOMIC),
		NAME(IBV_QP_PATH_MIG_STATE),
		NAME(IBV_QP_CAP),
		NAME(IBV_QP_DEST_QPN),
		NAME(IBV_QP_RATE_LIMIT),
	};

	return join(names, SV_COUNT(names), mask, buffer, size);
}
