# Intel Ethernet 800 series (the irdma driver), in RoCEv2 mode.
#
# Sources:
# [1] `ibv_devinfo -v` of an E810 with firmware 1.74, https://github.com/deepseek-ai/3FS/issues/192
# [2] rdma-core 65, providers/irdma, https://github.com/linux-rdma/rdma-core

ethernet = yes

# From [1].
max_mr_size = 0x200000000000
max_qp = 4092
max_qp_wr = 8127
max_sge = 6
max_sge_rd = 6
max_cq = 8189
max_cqe = 1048574
max_mr = 4194301
max_pd = 262141
max_qp_rd_atom = 8
max_mcast_grp = 4096
max_mcast_qp_attach = 8
max_ah = 131072
max_srq = 0
atomics = no
xrc = no
on_demand_paging = no
timestamps = no

# From [2].
max_inline_data = 101
max_msg_sz = 0x7fffffff
uc = no
max_num_tags = 0
max_dm_size = 0
atomic_write = no
extended_qp = no
parent_domains = no
cq_wc_flags = 0x3f    # IBV_WC_STANDARD_FLAGS without IBV_WC_EX_WITH_DLID_PATH_BITS

# What the provider in rdma-core 65 has no operation for.
raw_packets = no
dma_handles = no
shared_objects = no
