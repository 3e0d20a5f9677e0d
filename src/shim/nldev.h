/* The kernel's answers about RDMA devices and ports, in the messages of <rdma/rdma_netlink.h>. */
#pragma once

#include <linux/netlink.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

/* One datagram, of a size that every netlink library can receive. */
struct sv_nldev_reply {
	size_t length;
	alignas(struct nlmsghdr) char bytes[4096];
};

/* `port_id` is the asker's netlink address. What we do not have is refused with EOPNOTSUPP. */
void sv_nldev_answer(const struct nlmsghdr *request, uint32_t port_id, struct sv_nldev_reply *reply);
