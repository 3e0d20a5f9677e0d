/*
 * What vendor libraries such as libmlx5 and libefa import from libibverbs. Programs link them and they bind every
 * symbol at load, but their drivers never get a device here, so they call only the registration and the log.
 */
#include "verbs/stubs.h"

/* Data, which a system libibverbs loaded beside ours writes to. */
SV_EXPORT bool verbs_allow_disassociate_destroy;

/* The name carries the number of the release that last changed the interface. */
#define REGISTER_DRIVER_DECADE(tens)                                                                                   \
	SV_STUB_VOID(verbs_register_driver_##tens##0);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##1);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##2);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##3);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##4);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##5);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##6);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##7);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##8);                                                                 \
	SV_STUB_VOID(verbs_register_driver_##tens##9)

REGISTER_DRIVER_DECADE(1);
REGISTER_DRIVER_DECADE(2);
REGISTER_DRIVER_DECADE(3);
REGISTER_DRIVER_DECADE(4);
REGISTER_DRIVER_DECADE(5);
REGISTER_DRIVER_DECADE(6);
REGISTER_DRIVER_DECADE(7);
REGISTER_DRIVER_DECADE(8);
REGISTER_DRIVER_DECADE(9);
SV_STUB_VOID(ibv_register_driver);

SV_STUB_VOID(__verbs_log);
SV_STUB_VOID(ibv_dmabuf_heap_destroy);
SV_STUB_VOID(ibv_dmabuf_heap_free);
SV_STUB_VOID(verbs_init_cq);
SV_STUB_VOID(verbs_set_ops);
SV_STUB_VOID(verbs_uninit_context);

SV_STUB_NULL(_verbs_init_and_alloc_context);
SV_STUB_NULL(verbs_open_device);
SV_STUB_NULL(ibv_dmabuf_heap_alloc);
SV_STUB_NULL(ibv_dmabuf_heap_cc_shared_init);

SV_STUB_MINUS_ONE(ibv_cmd_export_dmabuf_fd);
SV_STUB_MINUS_ONE(ibv_get_fw_ver);
SV_STUB_MINUS_ONE(ibv_read_ibdev_sysfs_file);
SV_STUB_MINUS_ONE(ibv_cmd_poll_cq);

SV_STUB_ERRNO(__ioctl_final_num_attrs);
SV_STUB_ERRNO(execute_ioctl);
SV_STUB_ERRNO(ibv_cmd_advise_mr);
SV_STUB_ERRNO(ibv_cmd_alloc_dm);
SV_STUB_ERRNO(ibv_cmd_alloc_dmah);
SV_STUB_ERRNO(ibv_cmd_alloc_mw);
SV_STUB_ERRNO(ibv_cmd_alloc_pd);
SV_STUB_ERRNO(ibv_cmd_attach_mcast);
SV_STUB_ERRNO(ibv_cmd_close_xrcd);
SV_STUB_ERRNO(ibv_cmd_create_ah);
SV_STUB_ERRNO(ibv_cmd_create_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_create_counters);
SV_STUB_ERRNO(ibv_cmd_create_cq);
SV_STUB_ERRNO(ibv_cmd_create_cq_ex);
SV_STUB_ERRNO(ibv_cmd_create_cq_ex2);
SV_STUB_ERRNO(ibv_cmd_create_flow);
SV_STUB_ERRNO(ibv_cmd_create_flow_action_esp);
SV_STUB_ERRNO(ibv_cmd_create_qp);
SV_STUB_ERRNO(ibv_cmd_create_qp_ex);
SV_STUB_ERRNO(ibv_cmd_create_qp_ex2);
SV_STUB_ERRNO(ibv_cmd_create_rwq_ind_table);
SV_STUB_ERRNO(ibv_cmd_create_srq);
SV_STUB_ERRNO(ibv_cmd_create_srq_ex);
SV_STUB_ERRNO(ibv_cmd_create_wq);
SV_STUB_ERRNO(ibv_cmd_dealloc_mw);
SV_STUB_ERRNO(ibv_cmd_dealloc_pd);
SV_STUB_ERRNO(ibv_cmd_dereg_mr);
SV_STUB_ERRNO(ibv_cmd_destroy_ah);
SV_STUB_ERRNO(ibv_cmd_destroy_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_destroy_counters);
SV_STUB_ERRNO(ibv_cmd_destroy_cq);
SV_STUB_ERRNO(ibv_cmd_destroy_flow);
SV_STUB_ERRNO(ibv_cmd_destroy_flow_action);
SV_STUB_ERRNO(ibv_cmd_destroy_qp);
SV_STUB_ERRNO(ibv_cmd_destroy_rwq_ind_table);
SV_STUB_ERRNO(ibv_cmd_destroy_srq);
SV_STUB_ERRNO(ibv_cmd_destroy_wq);
SV_STUB_ERRNO(ibv_cmd_detach_mcast);
SV_STUB_ERRNO(ibv_cmd_free_dm);
SV_STUB_ERRNO(ibv_cmd_free_dmah);
SV_STUB_ERRNO(ibv_cmd_get_context);
SV_STUB_ERRNO(ibv_cmd_inc_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_inc_err_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_modify_cq);
SV_STUB_ERRNO(ibv_cmd_modify_flow_action_esp);
SV_STUB_ERRNO(ibv_cmd_modify_qp);
SV_STUB_ERRNO(ibv_cmd_modify_qp_ex);
SV_STUB_ERRNO(ibv_cmd_modify_srq);
SV_STUB_ERRNO(ibv_cmd_modify_wq);
SV_STUB_ERRNO(ibv_cmd_open_qp);
SV_STUB_ERRNO(ibv_cmd_open_xrcd);
SV_STUB_ERRNO(ibv_cmd_post_recv);
SV_STUB_ERRNO(ibv_cmd_post_send);
SV_STUB_ERRNO(ibv_cmd_post_srq_recv);
SV_STUB_ERRNO(ibv_cmd_qp_attach_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_query_comp_cntr_caps);
SV_STUB_ERRNO(ibv_cmd_query_context);
SV_STUB_ERRNO(ibv_cmd_query_device);
SV_STUB_ERRNO(ibv_cmd_query_device_any);
SV_STUB_ERRNO(ibv_cmd_query_device_ex);
SV_STUB_ERRNO(ibv_cmd_query_mr);
SV_STUB_ERRNO(ibv_cmd_query_port);
SV_STUB_ERRNO(ibv_cmd_query_port_speed);
SV_STUB_ERRNO(ibv_cmd_query_qp);
SV_STUB_ERRNO(ibv_cmd_query_srq);
SV_STUB_ERRNO(ibv_cmd_read_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_read_counters);
SV_STUB_ERRNO(ibv_cmd_read_err_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_reg_dm_mr);
SV_STUB_ERRNO(ibv_cmd_reg_dmabuf_mr);
SV_STUB_ERRNO(ibv_cmd_reg_mr);
SV_STUB_ERRNO(ibv_cmd_reg_mr_ex);
SV_STUB_ERRNO(ibv_cmd_req_notify_cq);
SV_STUB_ERRNO(ibv_cmd_rereg_mr);
SV_STUB_ERRNO(ibv_cmd_resize_cq);
SV_STUB_ERRNO(ibv_cmd_set_comp_cntr);
SV_STUB_ERRNO(ibv_cmd_set_err_comp_cntr);
