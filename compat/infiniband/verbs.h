/* What came between rdma-core 33 and 44. cmake/compat.cmake finds out what the system has. */
#pragma once

#include_next <infiniband/verbs.h>

#ifndef SV_HAVE_IBV_RATE_800_GBPS
#define IBV_RATE_800_GBPS 23
#define IBV_RATE_1200_GBPS 24
#endif

/* Two members that a macro cannot add. Each lies in what older headers have as padding after the last one. */
#define SV_MEMBER_AFTER(object, last) (*(uint32_t *)((char *)(object) + offsetof(__typeof__(*(object)), last) + 4))
#define SV_DM_HANDLE(dm) SV_MEMBER_AFTER(dm, comp_mask)
#define SV_PHYS_PORT_CNT_EX(attr) SV_MEMBER_AFTER(attr, xrc_odp_caps)

#ifndef SV_HAVE_IBV_DM_MASK_HANDLE
#define IBV_DM_MASK_HANDLE 1
#endif

#ifndef SV_HAVE_IBV_FORK_UNNEEDED
enum ibv_fork_status {
	IBV_FORK_DISABLED,
	IBV_FORK_ENABLED,
	IBV_FORK_UNNEEDED
};
#endif

#ifndef SV_HAVE_IBV_WR_ATOMIC_WRITE
#define IBV_WR_ATOMIC_WRITE 15
#define IBV_WC_ATOMIC_WRITE 9
#define IBV_QP_EX_WITH_ATOMIC_WRITE (1 << 12)

/* Its pointer follows the last member that these headers know. */
static inline void ibv_wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *value)
{
	(*(void (**)(struct ibv_qp_ex *, uint32_t, uint64_t, const void *))(qp + 1))(qp, rkey, address, value);
}
#endif
