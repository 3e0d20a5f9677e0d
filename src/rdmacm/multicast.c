/* Joining and leaving multicast groups. The id's QP is attached when the join's event is fetched. */
#include "rdmacm/rdmacm.h"

static int join(struct rdma_cm_id *id, const struct sockaddr *address, bool send_only, void *context)
{
	int error = sv_rdmacm->join(id, address, send_only, context);

	return error ? error : sv_rdmacm_complete(id);
}

SV_EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	return sv_rdmacm_end(__func__, error ? error : join(id, addr, false, context));
}

static int check_join(const struct rdma_cm_join_mc_attr_ex *attr)
{
	const uint32_t needed = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;

	if (attr->comp_mask != needed)
		return sv_refuse(sv_rdmacm->why(), attr->comp_mask & ~needed ? SV_UNSUPPORTED : SV_BAD_ARGUMENT,
				 "comp_mask is %#x, and must be RDMA_CM_JOIN_MC_ATTR_ADDRESS|"
				 "RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS",
				 attr->comp_mask);
	if (attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return sv_refuse(sv_rdmacm->why(), SV_BAD_ARGUMENT, "join_flags is %u, and its range 0 to %d",
				 attr->join_flags, RDMA_MC_JOIN_FLAG_RESERVED - 1);
	return 0;
}

SV_EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context)
{
	int error = sv_rdmacm_begin_on(__func__, id);

	if (!error)
		error = check_join(mc_join_attr);
	if (!error)
		error = join(id, mc_join_attr->addr, mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
			     context);
	return sv_rdmacm_end(__func__, error);
}

SV_EXPORT int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	struct sv_cma_group group;
	int error = sv_rdmacm_begin_on(__func__, id);

	if (!error)
		error = sv_rdmacm->leave_group(id, addr, &group);
	if (!error && id->qp && !group.send_only)
		ibv_detach_mcast(id->qp, &group.gid, group.lid);
	return sv_rdmacm_end(__func__, error);
}
