/* The view of sysfs is a tree of files in the fabric's directory: tree.c keeps it, attributes.c fills it. */
#pragma once

#include "device/node.h"

struct sv_sysfs {
	const struct sv_node *node;
	const struct sv_device *devices; /* a copy, since no shard's lock is held */
	char root[PATH_MAX];
	const char *fabric;
	const char *wanted; /* only this path and what is below it are written; "" for all */
	char folder[128];   /* where names are, such as /sys/class/infiniband/softverbs0 */
	bool failed;
};

/* Drops ".", ".." and repeated slashes. */
void sv_sysfs_simplify(const char *path, char *out);
/* Brings everything at and below `wanted` up to date, and writes where it really is. In a control call. */
bool sv_sysfs_refresh(const struct sv_node *node, const struct sv_device *devices, const char *wanted, char *buffer,
		      size_t size);

sv_printf(2, 3) void sv_sysfs_enter(struct sv_sysfs *sysfs, const char *format, ...);
/* Whether anything in the current folder is wanted. */
bool sv_sysfs_wants_folder(const struct sv_sysfs *sysfs);

/* Each makes one entry of the current folder. A file holds one line. */
sv_printf(3, 4) void sv_sysfs_file(struct sv_sysfs *sysfs, const char *name, const char *format, ...);
void sv_sysfs_link(struct sv_sysfs *sysfs, const char *name, const char *target);
/* Makes the entry a link to a new folder of /sys. It must come before anything inside it. */
void sv_sysfs_link_folder(struct sv_sysfs *sysfs, const char *name, const char *folder);
void sv_sysfs_remove(struct sv_sysfs *sysfs, const char *name);

/* Describes every device, through the calls above. */
void sv_sysfs_describe(struct sv_sysfs *sysfs);
