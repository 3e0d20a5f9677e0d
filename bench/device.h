/* Setting up verbs objects, for the benchmark's programs. They use the public API only. */
#pragma once

#include "harness.h"

#include <infiniband/verbs.h>

struct bench_device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint16_t lid;
};

/* Opens the first device, whose port must be InfiniBand. */
struct bench_device bench_open(void);

struct ibv_cq_ex *bench_cq(const struct bench_device *device, unsigned entries);

/* An RC QP with `depth` sends, and as many receives unless `srq` is given. */
struct ibv_qp *bench_rc_qp(const struct bench_device *device, struct ibv_cq_ex *send_cq, struct ibv_cq_ex *recv_cq,
			   struct ibv_srq *srq, unsigned depth);

/* Takes an RC or XRC QP from RESET to RTS. */
void bench_connect(const struct bench_device *device, struct ibv_qp *qp, uint32_t dest_qp_num);

/* Leaves `count` RC QPs with the shortest queues, connected in pairs within this process. */
void bench_idle_qps(const struct bench_device *device, unsigned count);
