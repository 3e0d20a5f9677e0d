/* What each side of a case starts with: an open device, a PD, a CQ and two registered buffers. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
	PORT = 1,
	BUF = 256 * 1024,
	CQ_SIZE = 1024,
	REMOTE_ALL = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	ACCESS_ALL = IBV_ACCESS_LOCAL_WRITE | REMOTE_ALL,
};

struct side {
	struct ibv_context *ctx;
	struct ibv_device_attr dev;
	struct ibv_port_attr port;
	union ibv_gid gid;
	int gid_index;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	uint8_t *tx, *rx; /* BUF bytes of GUARD each, registered with ACCESS_ALL */
	struct ibv_mr *tx_mr, *rx_mr;
};

/* Where a one-sided request goes. */
struct target {
	uint64_t addr;
	uint32_t rkey;
};

struct far_side {
	union ibv_gid gid;
	uint16_t lid;
	enum ibv_mtu mtu;
	struct target tx, rx;
};

extern _Thread_local struct side here;

/* The other side of a pair; outside a pair, this very side. */
extern _Thread_local struct far_side there;

/* Opens the first device. The GID is IPv4 where there is a choice, or IPv6 if API_IPV6 is set. */
void open_side(void);
void open_side_on(int device_index);

bool is_ethernet(void);
bool needs_grh(void);
bool gid_is_ipv4(const union ibv_gid *gid);
struct ibv_device_attr_ex device_attr_ex(void);

/* The path to `there`, and the largest MTU that both ends allow. */
struct ibv_ah_attr path_there(bool global);
enum ibv_mtu path_mtu(void);

/* The IP address by which rdma_cm reaches the port with this GID. Valid until the next call. */
const char *address_of(const union ibv_gid *gid);

/* Registers fresh guarded pages in here.pd. */
struct ibv_mr *region(size_t length, unsigned access);

struct target target_in(const struct ibv_mr *mr, size_t offset);
struct target offset_by(struct target target, size_t offset);

/* Waits for the next asynchronous event, which must be of this type, and acknowledges it. */
struct ibv_async_event expect_event(enum ibv_event_type type);

bool readable_within(int fd, int ms);
