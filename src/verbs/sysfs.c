/* The exported helpers for reading sysfs. They go through open(), and so see what the shim shows. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/compiler.h"

SV_EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the text without its newline, or -1 if it cannot be read or terminated. */
SV_EXPORT int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", dir, file) >= PATH_MAX) {
		errno = ENAMETOOLONG;
		return -1;
	}
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	ssize_t length = read(fd, buf, size);

	close(fd);
	if (length < 0)
		return -1;
	if (length > 0 && buf[length - 1] == '\n')
		length--;
	if ((size_t)length == size) {
		errno = EOVERFLOW;
		return -1;
	}
	buf[length] = '\0';
	return (int)length;
}
