/* Small text files that a user wrote, such as profiles and suppressions. */
#pragma once

#include "diag/scan.h"

/* Reads a whole file, as UTF-8. Returns 0 or an errno; either way the caller frees *buffer. */
int sv_text_file_read(const char *path, char **buffer, struct sv_slice *text);

/* Takes the next line, which ends in LF, CRLF or CR, and leaves out a byte order mark. */
struct sv_slice sv_text_take_line(struct sv_slice *rest);
