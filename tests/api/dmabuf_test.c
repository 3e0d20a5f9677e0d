/* Regions on a descriptor, and the registrations that only newer headers declare. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>

#define NEWER(type, name, version) ((type(*)())MADE(dlvsym(RTLD_DEFAULT, #name, version)))

enum {
	SIZE = 256 * 1024,
	OFFSET = 65536 + 8,
	LENGTH = 100000,
	IOVA = 0x7000000 + 8,
};

static int buffer_of(size_t size)
{
	int fd = memfd_create("dmabuf", MFD_CLOEXEC);

	OK(ftruncate(fd, (off_t)size));
	return fd;
}

PAIR_TEST(dmabuf_is_reached_by_its_iova_after_its_descriptor_is_closed)
{
	struct conn conn = CONNECT();
	int fd = buffer_of(SIZE);
	uint8_t *view = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0);
	struct ibv_mr *mr = MADE(ibv_reg_dmabuf_mr(here.pd, OFFSET, LENGTH, IOVA, fd, ACCESS_ALL));
	struct target target = { IOVA, mr->rkey };

	close(fd);
	EQ((uintptr_t)mr->addr, OFFSET);
	SHARE(B, target);
	if (on(A)) {
		fill(here.tx, LENGTH, 1);
		conn_recv(&conn, 2, span(here.rx_mr, 0, LENGTH));
		OK(conn_run(&conn, rdma_request(IBV_WR_RDMA_WRITE, 1, target), tx_span(LENGTH)));
	}
	if (on(B)) {
		CHECK(filled(view + OFFSET, LENGTH, 1) && !view[OFFSET - 1] && !view[OFFSET + LENGTH]);
		OK(conn_run(&conn, request(IBV_WR_SEND, 1), (struct ibv_sge){ IOVA, LENGTH, mr->lkey }));
	}
	if (on(A)) {
		DONE(here.cq, 2);
		CHECK(filled(here.rx, LENGTH, 1));
		EQ(conn_run(&conn, rdma_request(IBV_WR_RDMA_READ, 3, offset_by(target, 1)), tx_span(LENGTH)),
		   IBV_WC_REM_ACCESS_ERR);
	}
	meet();
	OK(ibv_dereg_mr(mr));
}

TEST(dmabuf_refusals_name_their_cause)
{
	int fd = memfd_create("dmabuf", MFD_ALLOW_SEALING), ends[2];

	OK(ftruncate(fd, SIZE));
	OK(pipe(ends));
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 0, 1, 0, ends[0], 0), EINVAL);
	OK(ibv_close_device(MADE(ibv_open_device(here.ctx->device)))); /* which brings out what was held back */
	CHECK(strstr(case_output(), "cannot be mapped"));
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 0, 1, 0, -1, 0), EBADF);
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 8, 1, 0, fd, 0), EINVAL);
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 0, SIZE + 1, 0, fd, 0), EINVAL);
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 0, SIZE, 0, fd, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	OK(ibv_dereg_mr(MADE(ibv_reg_dmabuf_mr(here.pd, 0, SIZE, 0, fd, ACCESS_ALL))));
	/* The kernel seals only what has no writable mapping, so neither registration has left one. */
	OK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
	REFUSED(ibv_reg_dmabuf_mr(here.pd, 0, SIZE, 0, fd, ACCESS_ALL), EPERM);
}

TEST(dmabuf_and_dma_handles_go_through_reg_mr_ex)
{
	enum {
		WITH_IOVA = 1,
		WITH_ADDR = 2,
		WITH_FD = 4 | 8,
		WITH_DMAH = 16
	};
	struct {
		uint32_t comp_mask, cpu_id;
		uint8_t ph, tph_mem_type;
	} hints = { 7, (uint32_t)sched_getcpu(), 3, 1 };
	void *handle = MADE(NEWER(void *, ibv_alloc_dmah, "IBVERBS_1.15")(here.ctx, &hints));
	struct ibv_mr *(*reg)() = NEWER(struct ibv_mr *, ibv_reg_mr_ex, "IBVERBS_1.15"), *from, *to;
	struct {
		size_t length;
		int access;
		uint64_t comp_mask, iova;
		void *addr;
		int fd;
		uint64_t fd_offset;
		void *dmah;
	} attr = { 64, ACCESS_ALL, WITH_ADDR | WITH_DMAH, IOVA, here.tx, buffer_of(SIZE), OFFSET, handle };
	uint8_t bytes[64];

	from = MADE(reg(here.pd, &attr));
	attr.comp_mask = WITH_FD | WITH_IOVA;
	to = MADE(reg(here.pd, &attr));
	fill(here.tx, sizeof(bytes), 2);
	OK(post(looped_qp(here.cq, IBV_QPT_RC), rdma_request(IBV_WR_RDMA_WRITE, 1, (struct target){ IOVA, to->rkey }),
		span(from, 0, sizeof(bytes))));
	DONE(here.cq, 1);
	CHECK(pread(attr.fd, bytes, sizeof(bytes), OFFSET) == sizeof(bytes) && filled(bytes, sizeof(bytes), 2));
	attr.comp_mask |= WITH_ADDR;
	REFUSED(reg(here.pd, &attr), EINVAL);
	hints.ph = 4;
	REFUSED(NEWER(void *, ibv_alloc_dmah, "IBVERBS_1.15")(here.ctx, &hints), EINVAL);
	EQ(NEWER(int, ibv_dealloc_dmah, "IBVERBS_1.15")(handle), EBUSY);
	OK(ibv_dereg_mr(from));
	OK(NEWER(int, ibv_dealloc_dmah, "IBVERBS_1.15")(handle));
}

TEST(device_tells_newer_programs_its_speed_and_on_demand_operations)
{
	const uint32_t flush_and_atomic_write = 1 << 6 | 1 << 7;
	uint64_t speed;

	OK(NEWER(int, ibv_query_port_speed, "IBVERBS_1.16")(here.ctx, PORT, &speed));
	EQ(speed, 1000);
	EQ(NEWER(int, ibv_query_port_speed, "IBVERBS_1.16")(here.ctx, 0, &speed), EINVAL);
	EQ(device_attr_ex().odp_caps.per_transport_caps.rc_odp_caps & flush_and_atomic_write, flush_and_atomic_write);
}
