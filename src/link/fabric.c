/*
 * Slots and names as byte-range locks. A holder of name N in slot S has a read lock on byte N * 256 + S, so that asking
 * the kernel about a range also tells who holds it. A claim is a write lock on byte N of a second area.
 */
#include "link/fabric.h"

#include "os/descriptor.h"
#include "os/fabric_dir.h"
#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_FILE_SIZE 4096
#define CLAIMS (UINT64_C(1) << 62)
#define VERSIONS 65536

_Static_assert(sizeof(struct sv_fabric_page) <= LOCK_FILE_SIZE, "the fabric's page");

static int set_lock(struct sv_fabric *fabric, short type, uint64_t byte)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1 };

	if (fcntl(fabric->locks, F_SETLK, &lock))
		return errno == EAGAIN || errno == EACCES ? EADDRINUSE : errno;
	if (fabric->own_locks.needed && type != F_UNLCK)
		return sv_own_locks_add(&fabric->own_locks, byte);
	if (fabric->own_locks.needed)
		sv_own_locks_remove(&fabric->own_locks, byte);
	return 0;
}

/* Some lock in the range; l_type is F_UNLCK if there is none. Our own count too. */
static struct flock find_lock(struct sv_fabric *fabric, uint64_t first, uint64_t count)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)first, .l_len = (off_t)count };

	if (fabric->own_locks.needed && sv_own_locks_find(&fabric->own_locks, first, count, &first))
		return (struct flock){ .l_type = F_RDLCK, .l_start = (off_t)first, .l_len = 1, .l_pid = getpid() };
	if (!count || fcntl(fabric->locks, fabric->own_locks.needed ? F_GETLK : F_OFD_GETLK, &lock))
		lock.l_type = F_UNLCK;
	return lock;
}

int sv_name_share(struct sv_fabric *fabric, uint64_t name)
{
	return set_lock(fabric, F_RDLCK, name * SV_SLOTS + fabric->slot);
}

int sv_name_claim(struct sv_fabric *fabric, uint64_t name)
{
	int error = set_lock(fabric, F_WRLCK, CLAIMS + name);

	if (!error && (error = sv_name_share(fabric, name)))
		set_lock(fabric, F_UNLCK, CLAIMS + name);
	return error;
}

int sv_name_reserve(struct sv_fabric *fabric, uint64_t name)
{
	return set_lock(fabric, F_WRLCK, CLAIMS + name);
}

bool sv_name_is_reserved(struct sv_fabric *fabric, uint64_t name)
{
	return find_lock(fabric, CLAIMS + name, 1).l_type != F_UNLCK;
}

void sv_name_release(struct sv_fabric *fabric, uint64_t name)
{
	set_lock(fabric, F_UNLCK, name * SV_SLOTS + fabric->slot);
	set_lock(fabric, F_UNLCK, CLAIMS + name);
}

unsigned sv_name_holder(struct sv_fabric *fabric, uint64_t name, uint64_t count)
{
	struct flock lock = find_lock(fabric, name * SV_SLOTS, count * SV_SLOTS);

	return lock.l_type == F_UNLCK ? 0 : (unsigned)((uint64_t)lock.l_start % SV_SLOTS);
}

void sv_name_holders(struct sv_fabric *fabric, uint64_t name, struct sv_slot_set *holders)
{
	*holders = (struct sv_slot_set){ 0 };
	/* The kernel reports any one lock in a range, so narrow the range until it reports the lowest. */
	for (unsigned first = 1, end = SV_SLOTS; first < SV_SLOTS;) {
		struct flock lock = find_lock(fabric, name * SV_SLOTS + first, end - first);
		unsigned slot = (unsigned)((uint64_t)lock.l_start % SV_SLOTS);

		if (lock.l_type != F_UNLCK && slot >= first && slot < end) {
			holders->bits[slot / 64] |= UINT64_C(1) << (slot % 64);
			end = slot;
		} else {
			first = end + 1;
			end = SV_SLOTS;
		}
	}
}

pid_t sv_fabric_pid(struct sv_fabric *fabric, unsigned slot)
{
	struct flock lock = find_lock(fabric, CLAIMS + sv_name(SV_NAME_SLOT, slot), 1);

	return lock.l_type == F_UNLCK ? -1 : lock.l_pid > 0 ? lock.l_pid : 0;
}

static int complain(const struct sv_fabric *fabric, int cause, char *error, size_t size)
{
	snprintf(error, size, "cannot use the fabric in %.400s: %s", fabric->path, strerror(cause));
	return cause;
}

/* Explanations name the path, and may go to a log that others can read. */
static void keep_path(struct sv_fabric *fabric, const char *path)
{
	const char *secret = strstr(path, "/" SV_SECRET_PREFIX);

	snprintf(fabric->path, sizeof(fabric->path), "%.*s", secret ? (int)(secret - path) : PATH_MAX - 1, path);
}

static int open_members(int top)
{
	if (!mkdirat(top, SV_MEMBERS_DIR, 0700))
		sv_open_to_all(top, SV_MEMBERS_DIR, 0777);
	return sv_own_fd(openat(top, SV_MEMBERS_DIR, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

static struct sv_file_id id_of(int fd, const char *path)
{
	struct stat status;

	if (fstatat(fd, path, &status, AT_EMPTY_PATH))
		return (struct sv_file_id){ 0 };
	return (struct sv_file_id){ status.st_dev, status.st_ino };
}

static bool is_still(int fd, const char *path, struct sv_file_id then)
{
	struct sv_file_id now = id_of(fd, path);

	return now.device == then.device && now.inode == then.inode;
}

int sv_fabric_open(struct sv_fabric *fabric, const char *path, char *error, size_t size)
{
	int top = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC), cause;
	uint64_t none = 0;

	*fabric = (struct sv_fabric){ .locks = -1,
				      .own_locks.mutex = PTHREAD_MUTEX_INITIALIZER,
				      .directory = top < 0 ? -1 : open_members(top) };
	if (fabric->directory >= 0)
		fabric->page = sv_file_map(top, SV_LOCK_FILE, LOCK_FILE_SIZE, &fabric->locks);
	cause = fabric->page ? sv_file_reserve(fabric->locks, 0, LOCK_FILE_SIZE) : errno;
	keep_path(fabric, path);
	if (top >= 0)
		close(top);
	if (cause || !fabric->page) {
		sv_fabric_close(fabric);
		return complain(fabric, cause, error, size);
	}
	fabric->own_locks.needed = fcntl(fabric->locks, F_OFD_GETLK, &(struct flock){ .l_type = F_WRLCK }) != 0;
	fabric->opened = (struct sv_fabric_origin){ geteuid(), sv_network_namespace(), id_of(AT_FDCWD, "/"),
						    id_of(fabric->directory, ""), id_of(fabric->locks, "") };
	atomic_compare_exchange_strong(&fabric->page->identity, &none, sv_secret() | 1);
	return 0;
}

static bool is_confined(const struct sv_fabric_origin *then)
{
	return (geteuid() != then->uid || !is_still(AT_FDCWD, "/", then->root)) &&
	       sv_network_namespace() == then->network;
}

/* The program may have closed the descriptors, and opened others under their numbers. */
bool sv_fabric_reopen(struct sv_fabric *fabric)
{
	if (!fabric->inherited)
		return false;
	fabric->inherited = false;
	if (!is_still(fabric->directory, "", fabric->opened.directory))
		fabric->directory = -1;
	if (!is_still(fabric->locks, "", fabric->opened.locks))
		fabric->locks = -1;
	if (fabric->directory >= 0 && fabric->locks >= 0 && is_confined(&fabric->opened))
		fabric->page = sv_file_remap(fabric->locks, LOCK_FILE_SIZE);
	if (!fabric->page)
		sv_fabric_close(fabric);
	return fabric->page;
}

/*
 * In turn, so that a dead process's QP numbers stay unused for as long as can be. The first round passes over the slots
 * whose UDP socket has a reader, since two readers put each other's packets out of order.
 */
static int take_slot(struct sv_fabric *fabric)
{
	uint32_t last = atomic_load(&fabric->page->last_slot);

	for (unsigned i = 0; i < 2 * (SV_SLOTS - 1); i++) {
		unsigned slot = (last + i) % (SV_SLOTS - 1) + 1;
		uint64_t byte = CLAIMS + sv_name(SV_NAME_SLOT, slot);
		bool shared =
			i < SV_SLOTS - 1 && sv_name_holder(fabric, sv_name(SV_NAME_WIRE, sv_udp_socket_of(slot)), 1);
		int error = shared ? EADDRINUSE : set_lock(fabric, F_WRLCK, byte);

		if (error == EADDRINUSE)
			continue;
		if (error)
			return error;
		if (!sv_name_holder(fabric, sv_name(SV_NAME_XRC_TARGET, slot << 16), SV_NUMBERS_PER_SLOT)) {
			fabric->slot = slot;
			atomic_store(&fabric->page->last_slot, slot);
			/* What its last holder was asked is not for this process. */
			atomic_store(&fabric->page->faults_taken[slot], atomic_load(&fabric->page->faults_asked[slot]));
			return 0;
		}
		set_lock(fabric, F_UNLCK, byte);
	}
	return EUSERS;
}

int sv_fabric_reserve_counters(struct sv_fabric *fabric, unsigned shard)
{
	size_t each = sizeof(*fabric->counters);
	int fd, error;
	void *mapping = sv_file_map(fabric->directory, SV_COUNTERS_FILE, SV_COUNTERS_FILE_SIZE, &fd);

	if (!mapping)
		return errno;
	if (fabric->counters)
		munmap(mapping, SV_COUNTERS_FILE_SIZE);
	else
		fabric->counters = mapping;
	error = sv_file_reserve(fd, sv_endpoint(fabric->slot, shard) * each, each);
	close(fd);
	fabric->counted |= (unsigned)!error << shard;
	return error == ENOSPC || error == EDQUOT ? 0 : error;
}

int sv_fabric_join(struct sv_fabric *fabric, char *error, size_t size)
{
	uint64_t version = sv_name(SV_NAME_VERSION, SV_FABRIC_VERSION);
	int cause = take_slot(fabric);

	if (cause == EUSERS) {
		snprintf(error, size,
			 "the fabric in %.400s has %u processes, which is the most; use --fabric or --private",
			 fabric->path, SV_SLOTS - 1);
		return ENOMEM;
	}
	if (cause || (cause = sv_name_share(fabric, version)))
		return complain(fabric, cause, error, size);
	if (sv_name_holder(fabric, sv_name(SV_NAME_VERSION, 0), SV_FABRIC_VERSION) ||
	    sv_name_holder(fabric, version + 1, VERSIONS)) {
		snprintf(
			error, size,
			"another release of softverbs is using the fabric in %.400s; let it finish, or use --fabric or "
			"--private",
			fabric->path);
		return EPROTO;
	}
	cause = sv_fabric_reserve_counters(fabric, 0);
	return cause ? complain(fabric, cause, error, size) : 0;
}

static void forget_mappings(struct sv_fabric *fabric)
{
	fabric->page = NULL;
	fabric->counters = NULL;
	fabric->slot = fabric->counted = 0;
	sv_own_locks_clear(&fabric->own_locks);
}

void sv_fabric_inherit(struct sv_fabric *fabric)
{
	forget_mappings(fabric);
	fabric->inherited = true;
}

void sv_fabric_close(struct sv_fabric *fabric)
{
	if (fabric->page)
		munmap(fabric->page, LOCK_FILE_SIZE);
	if (fabric->counters)
		munmap(fabric->counters, SV_COUNTERS_FILE_SIZE);
	if (fabric->locks >= 0)
		close(fabric->locks);
	if (fabric->directory >= 0)
		close(fabric->directory);
	fabric->locks = fabric->directory = -1;
	forget_mappings(fabric);
}
