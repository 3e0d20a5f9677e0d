/*
 * Clocks, randomness, shared memory and small system calls. None of these is a cancellation point, so the data path
 * may call them while it holds the lock.
 */
#pragma once

#include "base/compiler.h"

#include <sys/types.h>

sv_time sv_now(void);
uint64_t sv_wall_clock_ns(void);
void sv_yield(void);
/* What the cheapest system call costs here, which varies tenfold with the processor's mitigations. */
sv_time sv_system_call_ns(void);
void sv_nap(sv_time duration);

/* Unpredictable, for keys. */
uint64_t sv_secret(void);

/* Adds one to an eventfd. */
void sv_eventfd_post(int fd);
/* Empties an eventfd without waiting, whatever its O_NONBLOCK says. Returns what it held. */
uint64_t sv_eventfd_take(int fd);

void sv_close(int fd);

/* Sends one byte on a socket, without waiting or SIGPIPE. */
void sv_send_byte(int socket, char byte);

/*
 * Makes and maps a memfd whose size is sealed. With `read_only`, later mappings cannot write. The mapping is not
 * inherited by a forked child. Returns NULL with errno set.
 */
void *sv_shared_create(const char *name, size_t size, bool read_only, int *fd);
/* Maps a peer's memfd, provided that it has this size and cannot shrink. */
void *sv_shared_map(int fd, size_t size, bool writable);
/* Puts private zeros where a forked child lacks its parent's shared mapping. */
void sv_shared_replace(void *mapping, size_t size);

/*
 * Opens a file of this size in a directory, making it if need be, and maps it. The pages are holes until
 * sv_file_reserve() fills them. Returns NULL with errno set.
 */
void *sv_file_map(int directory, const char *name, size_t size, int *fd);
/* Maps such a file again, in a forked child. */
void *sv_file_remap(int fd, size_t size);
/* Makes sure that touching this part of a mapped file cannot fail for lack of space. Returns 0 or an errno. */
int sv_file_reserve(int fd, size_t offset, size_t length);
