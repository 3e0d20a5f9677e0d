/* The allowance for the READ with which UCX fences. --strict turns it off. */
#pragma once

#include "base/key.h"

#include <sys/uio.h>

/* The adapter's `excuse_key`. */
bool sv_quirk_ucx_flush(const struct sv_key_use *use, struct iovec *piece);
