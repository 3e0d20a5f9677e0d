/* Where the processes of a fabric meet: a directory that only this user can enter. */
#pragma once

#include "base/settings.h"

/*
 * Makes the fabric's directory if need be, checks that it is this user's alone, and writes its path.
 * Returns 0, or an errno with the cause in `error`. The path may be longer than a sockaddr_un holds.
 */
int sv_fabric_dir(const struct sv_settings *settings, char *path, size_t size, char *error, size_t error_size);

/* Likewise for the directory that holds this user's default, named and private fabrics. */
int sv_user_dir(char *path, size_t size, char *error, size_t error_size);

/* A number that tells the calling thread's network namespace from the others; 0 without /proc. */
unsigned long long sv_network_namespace(void);
