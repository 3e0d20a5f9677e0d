/*
 * streams PORT QPS MESSAGE-BYTES MILLISECONDS [SERVER]: keeps WRITEs outstanding on many QPs between two hosts, and
 * reports their sum, the slowest QP's bandwidth and the mean, over that time after a warm-up of half as long.
 */
#include "device.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	DEPTH = 8,
	BATCH = 16,
};

struct card {
	union ibv_gid gid;
	uint64_t address;
	uint32_t rkey, qp_num;
};

static int meet(unsigned port, const char *server)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons((uint16_t)port) };
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (server) {
		CHECK(inet_pton(AF_INET, server, &address.sin_addr) == 1);
		CHECK(!connect(fd, (struct sockaddr *)&address, sizeof(address)));
		return fd;
	}
	CHECK(!bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, 1));
	return accept(fd, NULL, NULL);
}

static void connect_qp(struct ibv_qp *qp, const struct card *peer, enum ibv_mtu mtu)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = mtu,
		.dest_qp_num = peer->qp_num,
		.ah_attr = { .grh = { .dgid = peer->gid, .hop_limit = 64 }, .is_global = 1, .port_num = 1 },
		.timeout = 14,
		.retry_cnt = 7,
	};

	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_MAX_QP_RD_ATOMIC));
}

static void post(struct ibv_qp **qps, uint64_t index, const struct ibv_mr *mr, const struct card *peer)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, (uint32_t)mr->length, mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = index,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.rdma = { peer->address, peer->rkey } };

	CHECK(!ibv_post_send(qps[index], &wr, &bad));
}

static void measure(struct ibv_qp **qps, unsigned count, const struct ibv_mr *mr, const struct card *peer,
		    uint64_t duration_ns)
{
	double *rates = bench_pages(count * sizeof(*rates), MAP_PRIVATE), sum = 0;
	uint64_t start = bench_now_ns() + duration_ns / 2, now;
	struct ibv_wc wcs[BATCH];

	for (unsigned i = 0; i < count * DEPTH; i++)
		post(qps, i % count, mr, peer);
	while ((now = bench_now_ns()) < start + duration_ns) {
		for (int i = ibv_poll_cq(qps[0]->send_cq, BATCH, wcs); i-- > 0;) {
			CHECK(wcs[i].status == IBV_WC_SUCCESS);
			rates[wcs[i].wr_id] += now < start ? 0 : (double)mr->length / (double)duration_ns;
			post(qps, wcs[i].wr_id, mr, peer);
		}
	}
	for (unsigned i = 0; i < count; i++)
		sum += rates[i];
	bench_report("bandwidth", sum, "GB/s");
	bench_report("mean", sum / count, "GB/s");
	bench_report("slowest", bench_quantile(rates, count, 0), "GB/s");
}

int main(int argc, char **argv)
{
	CHECK(argc == 5 || argc == 6);
	unsigned count = bench_number(argv[2]), size = bench_number(argv[3]);
	struct bench_pair pair = { .socket = meet(bench_number(argv[1]), argv[5]) };
	struct bench_device device = bench_open();
	struct ibv_cq_ex *cq = bench_cq(&device, count * DEPTH);
	struct ibv_mr *mr = ibv_reg_mr(device.pd, bench_pages(size, MAP_PRIVATE), size,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp **qps = bench_pages(count * sizeof(struct ibv_qp *), MAP_PRIVATE);
	struct card own = { 0 }, peer = { 0 };
	struct ibv_port_attr port;

	CHECK(count && mr && !ibv_query_port(device.context, 1, &port) &&
	      !ibv_query_gid(device.context, 1, 0, &own.gid));
	memset(mr->addr, 1, size);
	for (unsigned i = 0; i < count; i++) {
		qps[i] = bench_rc_qp(&device, cq, cq, NULL, DEPTH);
		own = (struct card){ own.gid, (uintptr_t)mr->addr, mr->rkey, qps[i]->qp_num };
		bench_exchange(&pair, &own, &peer, sizeof(own));
		connect_qp(qps[i], &peer, port.active_mtu);
	}
	bench_barrier(&pair);
	if (argv[5])
		measure(qps, count, mr, &peer, bench_number(argv[4]) * UINT64_C(1000000));
	bench_barrier(&pair);
	return 0;
}
