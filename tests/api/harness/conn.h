/* A two-way connection between the sides of a pair, used alike whatever its transport. */
#pragma once

#include "qp.h"

#include <stdbool.h>

enum {
	CONN_DEPTH = 64,
	CONN_SGES = 8,
	CONN_INLINE = 128,
};

/* Zero fields get defaults: RC, `patient`, here.cq, here.pd, CONN_DEPTH. The two sides' options may differ. */
struct conn_options {
	enum ibv_qp_type type; /* IBV_QPT_XRC_SEND stands for XRC */
	const struct tuning *tuning;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_pd *pd;
	struct ibv_srq *srq;
	uint32_t depth;
	bool builder; /* post through ibv_wr_* */
	bool signal_all;
};

struct conn {
	struct ibv_qp *qp;        /* sends */
	struct ibv_qp *responder; /* the same QP, or the XRC target */
	struct ibv_srq *srq;      /* takes the receives if set, as it always is for XRC */
	struct ibv_ah *ah;
	struct ibv_qp_cap cap; /* as creation reported them */
	struct {
		uint32_t qp_num, responder_num, srq_num;
	} far;
	bool builder;
};

/* Both sides call these; they return once both ends are in RTS. */
struct conn conn_open(struct conn_options options);
#define CONNECT(...) conn_open((struct conn_options){ __VA_ARGS__ })

/* Fills in the UD or XRC address of a request and posts it. May be refused. */
int conn_post_list(const struct conn *conn, struct ibv_send_wr wr, struct ibv_sge *sges, int count);
int conn_post(const struct conn *conn, struct ibv_send_wr wr, struct ibv_sge sge);

/* Posts a signaled request and returns the status of its completion, which must come next. */
enum ibv_wc_status conn_run(const struct conn *conn, struct ibv_send_wr wr, struct ibv_sge sge);

void conn_recv_list(const struct conn *conn, uint64_t id, struct ibv_sge *sges, int count);
void conn_recv(const struct conn *conn, uint64_t id, struct ibv_sge sge);

/* Both sides call it: one SEND goes from A to B, completing on here.cq, to show that the connection works. */
void conn_prove(const struct conn *conn);
