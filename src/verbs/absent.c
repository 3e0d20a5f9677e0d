/* The exported verbs that this device does not have. Programs probe by calling them, so they refuse quietly. */
#include "verbs/stubs.h"

/* dma-buf */
SV_STUB_NULL(ibv_reg_dmabuf_mr);
SV_STUB_MINUS_ONE(ibv_dm_export_dmabuf_fd);

/* Sharing objects through the kernel device file */
SV_STUB_NULL(ibv_import_device);
SV_STUB_NULL(ibv_import_pd);
SV_STUB_NULL(ibv_import_mr);
SV_STUB_NULL(ibv_import_dm);
SV_STUB_VOID(ibv_unimport_pd);
SV_STUB_VOID(ibv_unimport_mr);
SV_STUB_VOID(ibv_unimport_dm);

/* DMA handles and the port speed query */
SV_STUB_NULL(ibv_alloc_dmah);
SV_STUB_ERRNO(ibv_dealloc_dmah);
SV_STUB_NULL(ibv_reg_mr_ex);
SV_STUB_ERRNO(ibv_query_port_speed);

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
