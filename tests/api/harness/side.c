#include "side.h"

#include "check.h"
#include "memory.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>

_Thread_local struct side here;
_Thread_local struct far_side there;

bool gid_is_ipv4(const union ibv_gid *gid)
{
	static const uint8_t prefix[12] = { [10] = 0xff, [11] = 0xff };

	return !memcmp(gid->raw, prefix, sizeof(prefix));
}

bool is_ethernet(void)
{
	return here.port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

bool needs_grh(void)
{
	return is_ethernet() || (here.port.flags & IBV_QPF_GRH_REQUIRED);
}

static int gid_score(const struct ibv_gid_entry *entry)
{
	bool ipv4 = gid_is_ipv4(&entry->gid), link_local = entry->gid.raw[0] == 0xfe;
	bool wanted = getenv("API_IPV6") ? !ipv4 && !link_local : ipv4;

	return 2 * wanted + (entry->gid_type == IBV_GID_TYPE_ROCE_V2);
}

static void pick_gid(void)
{
	int best = -1;

	for (int i = 0; i < here.port.gid_tbl_len && i < 32; i++) {
		struct ibv_gid_entry entry;

		if (ibv_query_gid_ex(here.ctx, PORT, i, &entry, 0) || gid_score(&entry) <= best)
			continue;
		best = gid_score(&entry);
		here.gid = entry.gid;
		here.gid_index = i;
	}
	if (best < 0)
		FAIL("the port has no GID");
}

void open_side_on(int device_index)
{
	int count = 0;
	struct ibv_device **list = ibv_get_device_list(&count);

	if (!list || device_index >= count)
		FAIL("no RDMA device; run this under `softverbs run`");
	here.ctx = MADE(ibv_open_device(list[device_index]));
	ibv_free_device_list(list);
	OK(ibv_query_device(here.ctx, &here.dev));
	OK(ibv_query_port(here.ctx, PORT, &here.port));
	EQ(here.port.state, IBV_PORT_ACTIVE);
	pick_gid();
	here.pd = MADE(ibv_alloc_pd(here.ctx));
	here.cq = MADE(ibv_create_cq(here.ctx, CQ_SIZE, NULL, NULL, 0));
	here.tx_mr = region(BUF, ACCESS_ALL);
	here.rx_mr = region(BUF, ACCESS_ALL);
	here.tx = here.tx_mr->addr;
	here.rx = here.rx_mr->addr;
	there = (struct far_side){ here.gid, here.port.lid, here.port.active_mtu, target_in(here.tx_mr, 0),
				   target_in(here.rx_mr, 0) };
}

void open_side(void)
{
	open_side_on(0);
}

struct ibv_device_attr_ex device_attr_ex(void)
{
	struct ibv_device_attr_ex attr;

	OK(ibv_query_device_ex(here.ctx, NULL, &attr));
	return attr;
}

struct ibv_ah_attr path_there(bool global)
{
	struct ibv_ah_attr path = { .dlid = there.lid, .port_num = PORT };

	if (global) {
		path.is_global = 1;
		path.grh.dgid = there.gid;
		path.grh.sgid_index = here.gid_index;
		path.grh.hop_limit = 1;
	}
	return path;
}

enum ibv_mtu path_mtu(void)
{
	return here.port.active_mtu < there.mtu ? here.port.active_mtu : there.mtu;
}

const char *address_of(const union ibv_gid *gid)
{
	static _Thread_local char text[INET6_ADDRSTRLEN];

	if (gid_is_ipv4(gid))
		return inet_ntop(AF_INET, gid->raw + 12, text, sizeof(text));
	return is_ethernet() ? inet_ntop(AF_INET6, gid->raw, text, sizeof(text)) : "127.0.0.1";
}

struct ibv_mr *region(size_t length, unsigned access)
{
	return MADE(ibv_reg_mr(here.pd, guarded_pages(length), length, access));
}

struct target target_in(const struct ibv_mr *mr, size_t offset)
{
	return (struct target){ (uintptr_t)mr->addr + offset, mr->rkey };
}

struct target offset_by(struct target target, size_t offset)
{
	return (struct target){ target.addr + offset, target.rkey };
}

bool readable_within(int fd, int ms)
{
	struct pollfd watch = { .fd = fd, .events = POLLIN };
	int ready = poll(&watch, 1, ms);

	CHECK(ready >= 0);
	return ready;
}

struct ibv_async_event expect_event(enum ibv_event_type type)
{
	struct ibv_async_event event;

	if (!readable_within(here.ctx->async_fd, WAIT_MS))
		FAIL("no event, expected '%s'", ibv_event_type_str(type));
	OK(ibv_get_async_event(here.ctx, &event));
	ibv_ack_async_event(&event);
	if (event.event_type != type)
		FAIL("got event '%s', expected '%s'", ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	return event;
}
