/* Reads a text file as any editor may have saved it. */
#include "diag/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FILE ((size_t)1 << 20)

static int read_bytes(const char *path, char *bytes, size_t *length)
{
	FILE *file = fopen(path, "rbe");

	if (!file)
		return errno;
	*length = fread(bytes, 1, LARGEST_FILE, file);

	int error = ferror(file) ? errno : *length == LARGEST_FILE ? EFBIG : 0;

	fclose(file);
	return error;
}

/* Windows saves "Unicode" as UTF-16. The result goes behind the original, where there is room for twice as much. */
static int decode_utf16(char *buffer, struct sv_slice *text)
{
	char *in = buffer, *start = buffer + LARGEST_FILE, *out = start;
	size_t room = 2 * LARGEST_FILE;

	if (text->size < 2 || (memcmp(in, "\xff\xfe", 2) != 0 && memcmp(in, "\xfe\xff", 2) != 0))
		return 0;

	iconv_t converter = iconv_open("UTF-8", "UTF-16");

	if ((intptr_t)converter == -1)
		return EILSEQ;

	int error = iconv(converter, &in, &text->size, &out, &room) == (size_t)-1 ? EILSEQ : 0;

	iconv_close(converter);
	*text = (struct sv_slice){ start, (size_t)(out - start) };
	return error;
}

int sv_text_file_read(const char *path, char **buffer, struct sv_slice *text)
{
	*buffer = malloc(3 * LARGEST_FILE);
	*text = (struct sv_slice){ *buffer, 0 };

	int error = *buffer ? read_bytes(path, *buffer, &text->size) : ENOMEM;

	return error ? error : decode_utf16(*buffer, text);
}

struct sv_slice sv_text_take_line(struct sv_slice *rest)
{
	struct sv_slice line = { rest->at, 0 };

	while (line.size < rest->size && line.at[line.size] != '\n' && line.at[line.size] != '\r')
		line.size++;
	*rest = (struct sv_slice){ line.at + line.size, rest->size - line.size };
	sv_slice_skip(rest, "\r");
	sv_slice_skip(rest, "\n");
	sv_slice_skip(&line, "\xef\xbb\xbf"); /* also where files were joined */
	return line;
}
