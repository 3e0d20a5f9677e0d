/* Where the processes of a fabric meet: a directory that only this user can enter. */
#pragma once

#include "base/settings.h"

#define SV_NAMED_PREFIX "named-"
#define SV_NAMESPACE_PREFIX "net-" /* followed by sv_network_namespace() */
#define SV_SECRET_PREFIX "secret-" /* followed by what keeps outsiders from an --any-user fabric */
/* Every release uses this file and the version names in it, so that each can tell that another is there. */
#define SV_LOCK_FILE "locks"
/* Holds the rest. Anyone may use it who can reach it, so a descriptor of it goes on working after setuid(). */
#define SV_MEMBERS_DIR "members"

/*
 * Makes the fabric's directory if need be, checks that it is this user's alone, and writes its path.
 * Returns 0, or an errno with the cause in `error`. The path may be longer than a sockaddr_un holds.
 */
int sv_fabric_dir(const struct sv_settings *settings, char *path, size_t size, char *error, size_t error_size);

/* Likewise for the directory that holds this user's default, named and private fabrics. */
int sv_user_dir(char *path, size_t size, char *error, size_t error_size);

/* Where to keep that fabric's view of sysfs: in a directory of this user's that has room. Returns 0 or an errno. */
int sv_view_dir(const struct sv_settings *settings, const char *fabric, char *path, size_t size);

/* A number that tells the calling thread's network namespace from the others. Without /proc, as after
 * chroot(), the last that was seen, or 0. */
unsigned long long sv_network_namespace(void);
