# The Linux kernel's Soft-RoCE (the rdma_rxe driver).
#
# Sources:
# [1] Measured on Debian 12's Linux 6.1.0-59 with `ibv_devinfo -v` and, for inline data, ibv_create_qp
# [2] rdma-core 65, providers/rxe/rxe.c, https://github.com/linux-rdma/rdma-core

ethernet = yes

# From [1].
max_qp = 1048560
max_qp_wr = 1048576
max_sge = 32
max_sge_rd = 32
max_inline_data = 512
max_cq = 1048576
max_cqe = 32767
max_mr = 524287
max_mw = 524287
max_pd = 1048576
max_qp_rd_atom = 128
max_mcast_grp = 8192
max_mcast_qp_attach = 56
max_ah = 32767
max_srq = 917503
max_srq_wr = 1048576
max_srq_sge = 27
max_msg_sz = 0x800000
global_atomics = no
max_num_tags = 0
max_dm_size = 0
xrc = no
atomic_write = no
on_demand_paging = no
timestamps = no

# From [2].
parent_domains = no
rereg_mr = no
cq_wc_flags = 0x7f    # IBV_WC_STANDARD_FLAGS

# What the provider in rdma-core 65 has no operation for.
raw_packets = no
dmabuf = no
dma_handles = no
shared_objects = no
