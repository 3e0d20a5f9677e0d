/* The two ways of reading /proc/self/maps: by query, and as text. */
#include "os/mappings.h"

#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The kernel's struct procmap_query, which older headers lack. */
struct query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY _IOWR('f', 17, struct query)
#define QUERY_PROTECTION 0x07 /* the same bits as PROT_* */
#define QUERY_SHARED 0x08
#define QUERY_COVERING_OR_NEXT 0x10

int sv_mappings_open(void)
{
	return sv_own_fd((int)syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC));
}

void sv_mappings_start(struct sv_mappings *walk, int fd, uint64_t address)
{
	*walk = (struct sv_mappings){ .fd = fd, .address = address };
}

static bool is_plain(const struct sv_mapping *mapping, const char *name)
{
	return !mapping->shared && !mapping->inode &&
	       (!*name || !strcmp(name, "[heap]") || !strncmp(name, "[anon:", 6));
}

/* Returns 0 or an errno. */
static int query(struct sv_mappings *walk, struct sv_mapping *mapping)
{
	char name[128] = "";
	struct query q = { .size = sizeof(q),
			   .query_flags = QUERY_COVERING_OR_NEXT,
			   .address = walk->address,
			   .name_size = sizeof(name),
			   .name = (uintptr_t)name };
	long failed = syscall(SYS_ioctl, walk->fd, QUERY, &q);

	/* Only files have long names, and theirs do not matter. */
	if (failed && errno == ENAMETOOLONG) {
		q.name = q.name_size = 0;
		failed = syscall(SYS_ioctl, walk->fd, QUERY, &q);
	}
	if (failed)
		return errno;
	*mapping = (struct sv_mapping){ .start = q.start,
					.end = q.end,
					.offset = q.offset,
					.device = makedev(q.major, q.minor),
					.inode = q.inode,
					.protection = (int)(q.flags & QUERY_PROTECTION),
					.shared = q.flags & QUERY_SHARED };
	mapping->plain = is_plain(mapping, name);
	return 0;
}

/* Keeps as much of the line as fits. */
static bool read_line(struct sv_mappings *walk, char *line, size_t size)
{
	for (size_t length = 0;;) {
		if (walk->used == walk->filled) {
			long got = syscall(SYS_pread64, walk->fd, walk->text, sizeof(walk->text), walk->file_position);

			if (got <= 0) {
				walk->failed = got < 0;
				return false;
			}
			walk->file_position += (uint64_t)got;
			walk->filled = (unsigned)got;
			walk->used = 0;
		}

		char c = walk->text[walk->used++];

		if (c == '\n') {
			line[length] = '\0';
			return true;
		}
		if (length < size - 1)
			line[length++] = c;
	}
}

/* "start-end rwxp offset major:minor inode   name" */
static void parse_line(char *at, struct sv_mapping *mapping)
{
	mapping->start = strtoull(at, &at, 16);
	mapping->end = strtoull(at + 1, &at, 16);
	mapping->protection =
		(at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) | (at[3] == 'x' ? PROT_EXEC : 0);
	mapping->shared = at[4] == 's';
	mapping->offset = strtoull(at + 5, &at, 16);

	unsigned major_number = (unsigned)strtoul(at, &at, 16);

	mapping->device = makedev(major_number, (unsigned)strtoul(at + 1, &at, 16));
	mapping->inode = strtoull(at, &at, 10);
	mapping->plain = is_plain(mapping, at + strspn(at, " "));
}

bool sv_mappings_next(struct sv_mappings *walk, struct sv_mapping *mapping)
{
	char line[160];

	if (!walk->as_text) {
		int error = query(walk, mapping);

		if (error == ENOENT)
			return false;
		walk->as_text = error != 0;
	}
	while (walk->as_text) {
		if (!read_line(walk, line, sizeof(line)))
			return false;
		parse_line(line, mapping);
		if (mapping->end > walk->address)
			break;
	}
	walk->address = mapping->end;
	return true;
}
