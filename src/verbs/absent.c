/* The exported verbs that this device does not have. Programs probe by calling them, so they refuse quietly. */
#include "verbs/stubs.h"

/* Device memory as a dma-buf */
SV_STUB_MINUS_ONE(ibv_dm_export_dmabuf_fd);

/* Completion counters */
SV_STUB_NULL(ibv_create_comp_cntr);
SV_STUB_ERRNO(_ibv_query_comp_cntr_caps);
SV_STUB_ERRNO(ibv_destroy_comp_cntr);
SV_STUB_ERRNO(ibv_inc_comp_cntr);
SV_STUB_ERRNO(ibv_inc_err_comp_cntr);
SV_STUB_ERRNO(ibv_qp_attach_comp_cntr);
SV_STUB_ERRNO(ibv_read_comp_cntr);
SV_STUB_ERRNO(ibv_read_err_comp_cntr);
SV_STUB_ERRNO(ibv_set_comp_cntr);
SV_STUB_ERRNO(ibv_set_err_comp_cntr);
