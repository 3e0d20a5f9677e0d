/* Finds a fabric's processes, their names, records and counters. */
#include "cli/onlooker.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "cli/cli.h"
#include "os/fabric_dir.h"
#include "os/system.h"

static int open_part(struct sv_onlooker *onlooker, const char *path)
{
	char error[2 * PATH_MAX];

	if (onlooker->count == SV_MAX_HOSTS)
		return 0;
	if (sv_fabric_open(&onlooker->parts[onlooker->count], path, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_SETUP, "%s", error);
	onlooker->count++;
	return 0;
}

static int open_namespaces(struct sv_onlooker *onlooker, const char *path)
{
	DIR *directory = opendir(path);
	int status = 0;

	for (struct dirent *entry; directory && !status && (entry = readdir(directory));) {
		char part[PATH_MAX + NAME_MAX + 2];

		snprintf(part, sizeof(part), "%s/%s", path, entry->d_name);
		if (strncmp(entry->d_name, "net-", 4) == 0)
			status = open_part(onlooker, part);
	}
	if (directory)
		closedir(directory);
	return status;
}

int sv_onlooker_open(struct sv_onlooker *onlooker, const char *fabric)
{
	char path[PATH_MAX], error[2 * PATH_MAX];
	struct sv_settings settings;

	onlooker->count = 0;
	setlocale(LC_CTYPE, "C.UTF-8");
	if (fabric && setenv("SOFTVERBS_FABRIC", fabric, 1))
		return sv_cli_fail(SV_EXIT_SETUP, "cannot set the environment: %s", strerror(errno));
	if (!sv_settings_read(&settings, getenv, error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_USAGE, "%s", error);
	settings.roce = NULL;
	if (sv_fabric_dir(&settings, path, sizeof(path), error, sizeof(error)))
		return sv_cli_fail(SV_EXIT_SETUP, "%s", error);
	int status = open_part(onlooker, path);

	return status ? status : open_namespaces(onlooker, path);
}

void sv_onlooker_close(struct sv_onlooker *onlooker)
{
	while (onlooker->count)
		sv_fabric_close(&onlooker->parts[--onlooker->count]);
}

/* These print as nothing, and reorder the text around them. */
static bool steers_direction(wchar_t c)
{
	return (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069) || c == 0x200e || c == 0x200f;
}

/* A process chooses its own name, which may hold escape sequences or broken UTF-8. `out` has 4 bytes for each. */
static void make_printable(char *out, const char *name, size_t length)
{
	while (length) {
		mbstate_t shift = { 0 };
		wchar_t c = 0;
		size_t size = mbrtowc(&c, name, length, &shift);

		if (size > 0 && size <= length && iswprint((wint_t)c) && !steers_direction(c)) {
			out = mempcpy(out, name, size);
		} else {
			out += sprintf(out, "\\x%02x", (unsigned char)*name);
			size = 1;
		}
		name += size;
		length -= size;
	}
	*out = '\0';
}

/* The file begins "PID (NAME) STATE", and NAME may itself hold brackets. */
static void read_name_and_state(struct sv_member *member)
{
	char path[32], stat[48] = "";

	snprintf(path, sizeof(path), "/proc/%d/stat", (int)member->pid);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	bool known = fd >= 0 && read(fd, stat, sizeof(stat) - 1) > 0;
	const char *first = strchr(stat, '('), *last = strrchr(stat, ')');

	if (fd >= 0)
		close(fd);
	member->state = '?';
	strcpy(member->name, "?");
	if (!known || !first || !last || last < first || !last[1])
		return;
	make_printable(member->name, first + 1, sv_min((size_t)(last - first - 1), (sizeof(member->name) - 1) / 4));
	member->state = last[2];
}

bool sv_onlooker_next(struct sv_onlooker *onlooker, struct sv_member *member)
{
	for (; member->part < onlooker->count; member->part++, member->slot = 0) {
		member->fabric = &onlooker->parts[member->part];
		while (++member->slot < SV_SLOTS) {
			member->pid = sv_fabric_pid(member->fabric, member->slot);
			if (member->pid < 0)
				continue;
			read_name_and_state(member);
			return true;
		}
	}
	return false;
}

const struct sv_public *sv_member_map(const struct sv_member *member)
{
	char path[64], target[64] = "";

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", (int)member->pid,
		 (int)atomic_load_explicit(&member->fabric->page->public_fd[member->slot], memory_order_relaxed));
	/* A process that is starting has yet to publish the number, and opening its pipe or terminal would disturb it.
	 */
	if (readlink(path, target, sizeof(target) - 1) < 0 || strncmp(target, "/memfd:", 7) != 0)
		return NULL;
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return NULL;
	const struct sv_public *public = sv_shared_map(fd, sizeof(*public), false);

	close(fd);
	if (public && (public->version != SV_FABRIC_VERSION || public->slot != member->slot)) {
		sv_member_unmap(public);
		return NULL;
	}
	return public;
}

void sv_member_unmap(const struct sv_public *public)
{
	munmap((void *)public, sizeof(*public));
}

void sv_onlooker_count(const struct sv_onlooker *onlooker, unsigned part, unsigned slot,
		       uint64_t counts[SV_COUNTERS_USED])
{
	memset(counts, 0, SV_COUNTERS_USED * sizeof(*counts));
	if (slot) {
		sv_counters_add(onlooker->parts[part].directory, slot, SV_ANY_DEVICE, counts);
		return;
	}
	for (unsigned i = 0; i < onlooker->count; i++)
		sv_counters_add(onlooker->parts[i].directory, 0, SV_ANY_DEVICE, counts);
}
