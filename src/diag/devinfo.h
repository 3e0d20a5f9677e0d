/* The lines of `ibv_devinfo -v`, as a profile may have them. */
#pragma once

#include "core/limits.h"
#include "diag/scan.h"

/* Where in such a listing the reader is. It starts as zeros. */
struct sv_devinfo {
	bool begun; /* a line has come that only ibv_devinfo writes */
	bool has_device, in_tag_caps;
	uint64_t port;
};

enum sv_devinfo_line {
	SV_DEVINFO_KEY,  /* `name` and `value` are now as a profile's own, if it has such a key */
	SV_DEVINFO_DONE, /* the line was taken, or is of no use */
	SV_DEVINFO_SECOND_DEVICE,
};

/* Takes a line of the form `name: value`. */
enum sv_devinfo_line sv_devinfo_read(struct sv_devinfo *listing, struct sv_slice *name, struct sv_slice *value,
				     struct sv_limits *limits);
