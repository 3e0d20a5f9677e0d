/* Which transitions a QP may make, which attributes each takes, and the range of every attribute. */
#include "queue/qp.h"

#include "base/names.h"

#include <stdio.h>

enum column {
	UD,
	UC,
	RC,
	INITIATOR,
	TARGET,
	RAW,
	COLUMNS
};

struct transition {
	bool valid;
	unsigned required[COLUMNS], optional[COLUMNS];
};

#define PLACE (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define UD_INIT (PLACE | IBV_QP_QKEY)
#define INIT (PLACE | IBV_QP_ACCESS_FLAGS)
#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define AT_RTR (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX)
#define AT_RTS (IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE)
#define DRAINED (AT_RTR | IBV_QP_AV | IBV_QP_PATH_MIG_STATE)
#define NOTIFY IBV_QP_EN_SQD_ASYNC_NOTIFY

/* clang-format off */
#define STOPS [IBV_QPS_RESET] = { .valid = true }, [IBV_QPS_ERR] = { .valid = true }
#define TO_RTS { IBV_QP_CUR_STATE | IBV_QP_QKEY, AT_RTS, AT_RTS | IBV_QP_MIN_RNR_TIMER, AT_RTS, \
		 AT_RTS | IBV_QP_MIN_RNR_TIMER, IBV_QP_RATE_LIMIT }

static const struct transition transitions[IBV_QPS_ERR + 1][IBV_QPS_ERR + 1] = {
	[IBV_QPS_RESET] = {
		[IBV_QPS_RESET] = { .valid = true },
		[IBV_QPS_INIT] = { true, .required = { UD_INIT, INIT, INIT, INIT, INIT, IBV_QP_PORT } },
	},
	[IBV_QPS_INIT] = {
		STOPS,
		[IBV_QPS_INIT] = { true, .optional = { UD_INIT, INIT, INIT, INIT, INIT } },
		[IBV_QPS_RTR] = { true, { 0, PEER, PEER | RESPONDER, PEER, PEER | RESPONDER },
				  { IBV_QP_PKEY_INDEX | IBV_QP_QKEY, AT_RTR, AT_RTR, AT_RTR, AT_RTR } },
	},
	[IBV_QPS_RTR] = {
		STOPS,
		[IBV_QPS_RTS] = { true, { IBV_QP_SQ_PSN, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN | REQUESTER,
					  IBV_QP_SQ_PSN | REQUESTER, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT }, TO_RTS },
	},
	[IBV_QPS_RTS] = {
		STOPS,
		[IBV_QPS_RTS] = { true, .optional = TO_RTS },
		[IBV_QPS_SQD] = { true, .optional = { NOTIFY, NOTIFY, NOTIFY, NOTIFY, NOTIFY } },
	},
	[IBV_QPS_SQD] = {
		STOPS,
		[IBV_QPS_RTS] = { true, .optional = TO_RTS },
		[IBV_QPS_SQD] = { true, .optional = { IBV_QP_PKEY_INDEX | IBV_QP_QKEY, DRAINED,
						      DRAINED | IBV_QP_PORT | REQUESTER | RESPONDER,
						      DRAINED | IBV_QP_PORT | REQUESTER,
						      DRAINED | IBV_QP_PORT | IBV_QP_TIMEOUT | RESPONDER } },
	},
	[IBV_QPS_SQE] = {
		STOPS,
		[IBV_QPS_RTS] = { true, .optional = { IBV_QP_CUR_STATE | IBV_QP_QKEY,
						      IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS } },
	},
	[IBV_QPS_ERR] = { STOPS },
};
/* clang-format on */

static enum column column_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_UD:
		return UD;
	case IBV_QPT_UC:
		return UC;
	case IBV_QPT_XRC_SEND:
		return INITIATOR;
	case IBV_QPT_XRC_RECV:
		return TARGET;
	case IBV_QPT_RAW_PACKET:
		return RAW;
	default:
		return RC;
	}
}

static int check_mask(struct sv_qp *qp, unsigned to, unsigned mask)
{
	const struct transition *transition = to <= IBV_QPS_ERR ? &transitions[qp->state][to] : NULL;
	enum column column = column_of(qp->ibv.qp_type);
	struct sv_why *why = sv_why(qp->adapter);
	char names[SV_FLAG_NAMES_SIZE];
	unsigned missing, extra;
	int error = 0;

	if (!transition || !transition->valid)
		return sv_refuse(why, SV_BAD_TRANSITION, "there is no such transition");
	missing = transition->required[column] & ~mask;
	extra = mask & ~(transition->required[column] | transition->optional[column] | IBV_QP_STATE);
	if (missing || extra)
		error = sv_refuse(why, SV_BAD_TRANSITION, "attr_mask");
	if (missing)
		sv_why_add(why, " is missing %s%s", sv_qp_mask_names(missing, names, sizeof(names)),
			   extra ? " and" : "");
	if (extra)
		sv_why_add(why, " has the extra %s, which this transition does not take",
			   sv_qp_mask_names(extra, names, sizeof(names)));
	return error;
}

static int check_ranges(struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned mask)
{
	const struct sv_limits *limits = &qp->adapter->limits;
	const struct {
		unsigned bit;
		const char *name;
		uint32_t value, low, high;
	} ranges[] = {
		{ IBV_QP_PORT, "port_num", attr->port_num, 1, limits->phys_port_cnt },
		{ IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, 0 },
		{ IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, sv_mtu_of(limits->max_mtu) },
		{ IBV_QP_DEST_QPN, "dest_qp_num", attr->dest_qp_num, 0, 0xffffff },
		{ IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0, limits->max_qp_rd_atom },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0,
		  limits->max_qp_rd_atom },
		{ IBV_QP_PATH_MIG_STATE, "path_mig_state", attr->path_mig_state, IBV_MIG_MIGRATED, IBV_MIG_ARMED },
		{ IBV_QP_RATE_LIMIT, "rate_limit", attr->rate_limit, 0, SV_MAX_RATE_KBPS },
		{ IBV_QP_ALT_PATH, "alt_port_num", attr->alt_port_num, 1, limits->phys_port_cnt },
	};

	for (size_t i = 0; i < SV_COUNT(ranges); i++)
		if ((mask & ranges[i].bit) && (ranges[i].value < ranges[i].low || ranges[i].value > ranges[i].high))
			return sv_refuse(sv_why(qp->adapter), SV_BAD_ARGUMENT, "%s is %u; its range is %u to %u",
					 ranges[i].name, ranges[i].value, ranges[i].low, ranges[i].high);
	return 0;
}

int sv_qp_check_modify(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	unsigned to = mask & IBV_QP_STATE ? attr->qp_state : qp->state;
	struct sv_why *why = sv_why(qp->adapter), cause;
	struct sv_route route;
	int error = check_mask(qp, to, (unsigned)mask);

	if (!error && (mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != qp->state)
		error = sv_refuse(why, SV_BAD_TRANSITION, "cur_qp_state is %s", sv_qp_state_name(attr->cur_qp_state));
	if (!error)
		error = check_ranges(qp, attr, (unsigned)mask);
	if (!error && (mask & IBV_QP_AV))
		error = sv_route_create(qp->device, &attr->ah_attr, &route);
	if (!error)
		return 0;
	cause = *why;
	return sv_refuse(why, cause.reason, "%s, %s, from %s to %s: %s", sv_qp_name(qp).text,
			 sv_qp_type_name(qp->ibv.qp_type), sv_qp_state_name(qp->state), sv_qp_state_name(to),
			 cause.text);
}
