/*
 * What --strict knows about posted work: a checksum of each buffer, and where it was posted from. The caller holds the
 * adapter's lock. Only memory that cannot be allocated makes a check go unmade.
 */
#pragma once

#include "core/qp.h"
#include "packet/pkt.h"

/* After a post: enters the requests from count `first` on. `call` is static. */
void sv_posted_wrs_add_sends(struct sv_qp *qp, uint32_t first, const char *call);
void sv_posted_wrs_add_receives(struct sv_qp *qp, uint32_t first);
void sv_posted_wrs_add_shared_receives(struct sv_srq *srq, uint32_t first);

/* The program has polled this completion: checks the send buffers that it gives back. */
void sv_posted_wrs_polled(struct sv_adapter *adapter, const struct ibv_wc *wc);

/*
 * Round a packet's input: these check the receive that it may take, and note what the device writes. The first returns
 * how far the packet is into its message, for the second.
 */
uint32_t sv_posted_wrs_before_input(const struct sv_qp *qp, const struct sv_pkt *pkt);
void sv_posted_wrs_after_input(const struct sv_qp *qp, const struct sv_pkt *pkt, uint32_t offset);

/* Checks the receives that are still posted to a QP or SRQ, and forgets its work. */
void sv_posted_wrs_close(struct sv_object *queue);

/* Reports posted work that refers to a region which `call` is about to take away. */
void sv_posted_wrs_check_region(const struct sv_mr *mr, const char *call);
