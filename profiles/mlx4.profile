# Mellanox ConnectX-3 (the mlx4 driver), as an InfiniBand port.
#
# Sources:
# [1] `ibv_devinfo -v` of a ConnectX-3 with firmware 2.33.5100,
#     https://github.com/claudebarthels/infinity/issues/5
# [2] rdma-core 65, providers/mlx4/verbs.c and mlx4.c, https://github.com/linux-rdma/rdma-core

# From [1].
max_qp = 131000
max_qp_wr = 16351
max_sge = 32
max_sge_rd = 30
max_cq = 65408
max_cqe = 4194303
max_mr = 524032
max_pd = 32764
max_qp_rd_atom = 16
max_mcast_grp = 8192
max_mcast_qp_attach = 248
max_srq = 65472
max_srq_wr = 16383
max_srq_sge = 31
global_atomics = no
on_demand_paging = no

# As with mlx5, whose profile has the sources.
max_msg_sz = 0x40000000
resize_srq = no

# From [2]. By mlx4_set_sq_sizes(), an RC request of 1024 bytes has room for 928 inline.
max_inline_data = 928
max_num_tags = 0
max_dm_size = 0
atomic_write = no
extended_qp = no
parent_domains = no
cq_wc_flags = 0xff    # IBV_WC_STANDARD_FLAGS and IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
cq_ignore_overrun = no
timestamps_exclude_lid = yes

# What the provider in rdma-core 65 has no operation for.
flow_counters = no
dmabuf = no
dma_handles = no
shared_objects = no
