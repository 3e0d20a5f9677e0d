# VMware's paravirtual RDMA device (the vmw_pvrdma driver), which is Ethernet only.
#
# Sources:
# [1] `ibv_devinfo -v` of a device with firmware 3.0.000, https://github.com/spdk/spdk/issues/2275
# [2] rdma-core 65, providers/vmw_pvrdma, https://github.com/linux-rdma/rdma-core
#
# The hypervisor sets the limits. Those not given here, such as the SRQs' and the largest message, stay at the
# device's own. Atomics are those of the host's adapter at best.
global_atomics = no

ethernet = yes

# From [1].
max_mr_size = 0xffffffff
max_qp = 32768
max_qp_wr = 1024
max_sge = 16
max_sge_rd = 16
max_cq = 4096
max_cqe = 262144
max_mr = 262144
max_mw = 0
resize_srq = no
xrc = no

# From [2]: the provider has only the classic verbs, for RC and UD, and copies no inline data.
max_inline_data = 0
uc = no
max_num_tags = 0
max_dm_size = 0
atomic_write = no
on_demand_paging = no
timestamps = no
extended_cq = no
extended_qp = no
parent_domains = no
resize_cq = no
rereg_mr = no
null_mr = no
max_mcast_grp = 0

# The provider's rule for address handles: a unicast GID is in fe80::/64 or is IPv4-mapped.
link_local_or_ipv4_peers = yes

# What the provider in rdma-core 65 has no operation for.
raw_packets = no
dmabuf = no
dma_handles = no
shared_objects = no
