# NVIDIA ConnectX-5 and ConnectX-6 (the mlx5 driver), as an InfiniBand port.
#
# Sources:
# [1] `ibv_devinfo -v` of a ConnectX-6 Lx, https://github.com/openucx/ucx/issues/10317
# [2] `ibv_devinfo -v` of an mlx5 adapter, https://github.com/rapidsai/ucx-py/issues/361
# [3] rdma-core 65, providers/mlx5, https://github.com/linux-rdma/rdma-core
# [4] `ibv_devinfo -v` of a ConnectX-4 Lx, https://github.com/spdk/spdk/issues/3116
#
# These give no figure for max_num_tags or max_dm_size, which therefore stay at the device's own.

# From [1].
max_qp = 131072
max_qp_wr = 32768
max_cq = 16777216
max_cqe = 4194303
max_mr = 16777216
max_mw = 16777216
max_pd = 8388608
max_qp_rd_atom = 16
max_mcast_grp = 2097152
max_mcast_qp_attach = 240
max_srq = 8388608
max_srq_wr = 32767
max_srq_sge = 31
resize_srq = no

# From [2].
max_sge = 30
max_sge_rd = 30

# From [3]. By mlx5_calc_send_wqe(), an RC request of 1024 bytes has room for 828 inline.
max_inline_data = 828
max_tag_sge = 1
atomic_write = no

# From [4].
max_msg_sz = 0x40000000

# Linux's driver reports ATOMIC_HCA at most.
global_atomics = no
