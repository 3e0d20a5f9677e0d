/* What the examples share: opening the device, and connecting QPs through its own port. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Exits with a message unless the condition holds. */
void require(bool condition, const char *what);

/* Opens the first device and allocates a PD; pd->context is the device. */
struct ibv_pd *open_pd(void);

/* Takes an RC or XRC QP from RESET to RTS, towards another QP on this machine. */
void connect_qp(struct ibv_qp *qp, uint32_t peer_qp_num);

/* Waits for the next completion, which must be a success. */
struct ibv_wc wait_for(struct ibv_cq *cq);
