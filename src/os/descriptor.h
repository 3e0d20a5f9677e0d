/*
 * The library's own descriptors. None is 0, 1 or 2, which a program that has closed them still writes to, and no
 * socket comes from socket(), which librspreload turns into an rsocket. All return -1 with errno set on failure.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Every new descriptor that is kept or written to goes through this. It may get another number; -1 stays -1. */
int sv_own_fd(int fd);

/* Both add SOCK_CLOEXEC, and the second SOCK_NONBLOCK too. */
int sv_socket(int family, int type, int protocol);
int sv_accept(int listener);

/*
 * The following work through the directory's descriptor alone, so also after setuid() or chroot(), and put no path in
 * /proc/net/unix. What they make is open to whoever can reach the directory.
 */

/* Opens a file to read and write, making it if need be. */
int sv_open_at(int directory, const char *name);
/* Binds a Unix socket, in place of whatever has that name. */
int sv_bind_at(int socket, int directory, const char *name);
int sv_connect_at(int socket, int directory, const char *name);
/* Sets the mode of a socket or directory that the caller has just made, whatever the umask. */
void sv_open_to_all(int directory, const char *name, unsigned mode);
