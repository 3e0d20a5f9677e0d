/* Socket addresses, to and from the one form that rsockets use inside. */
#pragma once

#include "os/netif.h"
#include "rsocket/wire.h"

/* Returns 0 or a negative errno. */
int sv_rs_address_read(const struct sockaddr *addr, socklen_t length, struct sv_rs_address *out);

/* For a socket of family AF_INET6, an IPv4 address comes out mapped. Returns the length. */
socklen_t sv_rs_address_write(const struct sv_rs_address *address, int family, union sv_sockaddr *out);

/* Hands an address to a caller as the socket calls do: cut to fit, with the full length reported. */
void sv_rs_address_report(const struct sv_rs_address *address, int family, struct sockaddr *out, socklen_t *length);

/* The wildcard address of a family, with port 0. */
struct sv_rs_address sv_rs_address_any(int family);
bool sv_rs_address_is_any(const struct sv_rs_address *address);
