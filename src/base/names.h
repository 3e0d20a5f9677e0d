/* The C names of the verbs constants, for messages. A value with no name gives "unknown". */
#pragma once

#include <stddef.h>

const char *sv_status_name(unsigned status);    /* IBV_WC_REM_ACCESS_ERR */
const char *sv_wr_opcode_name(unsigned opcode); /* IBV_WR_RDMA_WRITE */
const char *sv_qp_state_name(unsigned state);   /* IBV_QPS_RTR */
const char *sv_qp_type_name(unsigned type);     /* IBV_QPT_RC */
const char *sv_event_name(unsigned event);      /* IBV_EVENT_QP_FATAL */

/* Enough for every flag at once. */
#define SV_FLAG_NAMES_SIZE 512

/* These write "A|B", with unnamed bits in hex, or "0", and return the buffer. */
const char *sv_access_names(unsigned access, char *buffer, size_t size);
const char *sv_qp_mask_names(unsigned mask, char *buffer, size_t size);
