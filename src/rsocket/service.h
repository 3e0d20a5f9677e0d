/*
 * The one thread behind all rsockets, which lives while any is open. It owns the CM and completion channels, so
 * connections are made and accepted while the application is busy, and a socket costs a single descriptor.
 */
#pragma once

#include "rsocket/socket.h"

int sv_rs_service_get(void);
void sv_rs_service_put(void);

/* In a forked child, where the thread does not exist. */
void sv_rs_service_forget(void);

/* The rest need a use of the service to be held. */

/* An id whose events go to `socket`, until its context is changed on the service thread. */
int sv_rs_service_create_id(struct sv_rs_socket *socket, enum rdma_port_space space, struct rdma_cm_id **out);

/* A CQ on this channel has an sv_rs_queues as its context. */
struct ibv_comp_channel *sv_rs_service_channel(struct ibv_context *device);

/* Calls on_readable of the published `socket` whenever `fd` can be read. */
int sv_rs_service_watch(const struct sv_rs_socket *socket, int fd);
void sv_rs_service_unwatch(int fd);
