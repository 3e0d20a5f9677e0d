/* The view of sysfs is a tree of files in the fabric's directory: view.c keeps it, view_attributes.c fills it. */
#pragma once

#include "runtime/runtime.h"

struct sv_view {
	char root[PATH_MAX];
	const char *fabric;
	const char *wanted; /* only this path and what is below it are written; "" for all */
	char folder[128];   /* where names are, such as /sys/class/infiniband/softverbs0 */
	bool failed;
};

sv_printf(2, 3) void sv_view_enter(struct sv_view *view, const char *format, ...);
/* Whether anything in the current folder is wanted. */
bool sv_view_wants_folder(const struct sv_view *view);

/* Each makes one entry of the current folder. A file holds one line. */
sv_printf(3, 4) void sv_view_file(struct sv_view *view, const char *name, const char *format, ...);
void sv_view_link(struct sv_view *view, const char *name, const char *target);
void sv_view_remove(struct sv_view *view, const char *name);

/* Describes every device, through the calls above. */
void sv_view_describe(struct sv_view *view);
