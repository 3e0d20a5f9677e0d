/* A position in a caller's list of buffers. */
#pragma once

#include "base/compiler.h"

#include <string.h>
#include <sys/uio.h>

struct sv_rs_cursor {
	const struct iovec *iov;
	size_t offset; /* into *iov */
	size_t left;   /* in all */
};

/* Moves past up to `most` bytes that lie together, and returns them. Some must be left. */
static inline struct iovec sv_rs_cursor_next(struct sv_rs_cursor *cursor, size_t most)
{
	while (cursor->offset == cursor->iov->iov_len) {
		cursor->iov++;
		cursor->offset = 0;
	}
	struct iovec piece = { (uint8_t *)cursor->iov->iov_base + cursor->offset,
			       sv_min(most, cursor->iov->iov_len - cursor->offset) };

	cursor->offset += piece.iov_len;
	cursor->left -= piece.iov_len;
	return piece;
}

static inline void sv_rs_cursor_gather(struct sv_rs_cursor *cursor, uint8_t *to, size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec piece = sv_rs_cursor_next(cursor, length - done);

		memcpy(to + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
}

static inline void sv_rs_cursor_scatter(struct sv_rs_cursor *cursor, const uint8_t *from, size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec piece = sv_rs_cursor_next(cursor, length - done);

		memcpy(piece.iov_base, from + done, piece.iov_len);
		done += piece.iov_len;
	}
}
