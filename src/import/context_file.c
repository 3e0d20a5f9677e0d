/* The file has a header, then buckets of entries, then device memory. All of it is sparse. */
#include "import/context_file.h"

#include "datapath/locks.h"
#include "device/events.h"
#include "os/descriptor.h"
#include "os/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAGIC UINT64_C(0x7376636f6e746578)

enum {
	BUCKETS = 1024,
	BUCKET_ENTRIES = 64,
	HANDLES_PER_BUCKET = 32, /* consecutive ones, so that a small context touches one page */
	BUCKET_BYTES = 4096,
	LARGEST_PAGE = 65536,
	MEMORY_START = LARGEST_PAGE + BUCKETS * BUCKET_BYTES,
};

struct header {
	uint64_t magic, id;
	uint64_t guid; /* of the device, and so also of the fabric */
	uint64_t end;  /* of the device memory so far. No place is used twice. */
	uint32_t version, last_handle;
};

/* A locked file, and the bucket of one handle. */
struct visit {
	struct sv_datapath *datapath;
	struct sv_holds holds;
	int fd;
	struct header header;
	off_t bucket_at;
	struct sv_shared_object bucket[BUCKET_ENTRIES];
};

static bool read_header(int fd, struct header *header)
{
	return pread(fd, header, sizeof(*header), 0) == sizeof(*header) && header->magic == MAGIC;
}

static int store(int fd, const void *bytes, size_t size, off_t at)
{
	errno = ENOSPC; /* for a short write */
	return pwrite(fd, bytes, size, at) == (ssize_t)size ? 0 : errno;
}

int sv_context_file_create(const struct sv_device *device, uint64_t *id)
{
	struct header header = { MAGIC, sv_secret() | 1, device->guid, MEMORY_START, SV_FABRIC_VERSION, 0 };
	int fd = sv_own_fd(memfd_create("softverbs-context", MFD_CLOEXEC)), error;

	if (fd >= 0 && (error = store(fd, &header, sizeof(header), 0))) {
		close(fd);
		errno = error;
		return -1;
	}
	*id = header.id;
	return fd;
}

int sv_context_file_identify(struct sv_node *node, int fd, uint64_t *id, struct sv_device **device)
{
	struct header header;

	if (fcntl(fd, F_GETFD) < 0) {
		sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "cmd_fd is %d, which is not open", fd);
		return EBADF;
	}
	if (!read_header(fd, &header) || header.version != SV_FABRIC_VERSION)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "descriptor %d is not the cmd_fd of a context of this release", fd);
	*id = header.id;
	for (*device = node->devices; *device < node->devices + node->settings.devices; ++*device)
		if ((*device)->guid == header.guid)
			return 0;
	sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
		  "descriptor %d is of a device that this process lacks: both need the same --fabric and --devices",
		  fd);
	return ENODEV;
}

static int set_lock(int fd, short type)
{
	int result;

	while ((result = fcntl(fd, F_SETLKW, &(struct flock){ .l_type = type, .l_len = 1 })) && errno == EINTR)
		continue;
	return result;
}

/* A forked child may have closed the descriptor, and given its number to a file of its own. */
static bool begin(struct visit *visit, struct ibv_context *context)
{
	visit->datapath = sv_datapath_of(sv_adapter_of(context));
	visit->fd = context->cmd_fd;
	visit->holds = sv_unlock_shards(visit->datapath);
	if (read_header(visit->fd, &visit->header) && visit->header.id == sv_open_context_of(context)->id &&
	    !set_lock(visit->fd, F_WRLCK)) {
		read_header(visit->fd, &visit->header);
		return true;
	}
	sv_relock_shards(visit->datapath, &visit->holds);
	return false;
}

static void end(struct visit *visit)
{
	set_lock(visit->fd, F_UNLCK);
	sv_relock_shards(visit->datapath, &visit->holds);
}

/* In the bucket of `handle`, the entry that has the handle `wanted`; or NULL. */
static struct sv_shared_object *look_up(struct visit *visit, uint32_t handle, uint32_t wanted)
{
	visit->bucket_at = (off_t)(1 + handle / HANDLES_PER_BUCKET % BUCKETS) * BUCKET_BYTES;
	memset(visit->bucket, 0, sizeof(visit->bucket));
	if (pread(visit->fd, visit->bucket, sizeof(visit->bucket), visit->bucket_at) < 0)
		return NULL;
	for (size_t i = 0; i < BUCKET_ENTRIES; i++)
		if (visit->bucket[i].handle == wanted)
			return &visit->bucket[i];
	return NULL;
}

static int replace(struct visit *visit, const struct sv_shared_object *entry, const struct sv_shared_object *with)
{
	return store(visit->fd, with, sizeof(*with),
		     visit->bucket_at + (entry - visit->bucket) * (off_t)sizeof(*entry));
}

static uint64_t in_pages(uint64_t length)
{
	return sv_round_up(length, (uint64_t)getpagesize());
}

int sv_context_file_add(struct ibv_context *context, struct sv_shared_object *object)
{
	struct sv_shared_object *entry;
	struct visit visit;
	int error;

	if (!begin(&visit, context))
		return EBADF;
	object->handle = visit.header.last_handle = (uint32_t)sv_max(object->handle, visit.header.last_handle + 1);
	object->offset = visit.header.end;
	visit.header.end += in_pages(object->length);
	if (!(entry = look_up(&visit, object->handle, 0)))
		error = ENOSPC;
	else if (object->length && ftruncate(visit.fd, (off_t)visit.header.end))
		error = errno;
	else if (!(error = store(visit.fd, &visit.header, sizeof(visit.header), 0)))
		error = replace(&visit, entry, object);
	end(&visit);
	return error;
}

bool sv_context_file_find(struct ibv_context *context, enum sv_kind kind, uint32_t handle,
			  struct sv_shared_object *object)
{
	struct sv_shared_object *entry;
	struct visit visit;

	if (!handle || !begin(&visit, context))
		return false;
	entry = look_up(&visit, handle, handle);
	end(&visit);
	if (entry)
		*object = *entry;
	return entry && entry->kind == kind;
}

void sv_context_file_remove(struct ibv_context *context, enum sv_kind kind, uint32_t handle)
{
	struct sv_shared_object *entry;
	struct visit visit;

	if (!handle || !begin(&visit, context))
		return;
	if ((entry = look_up(&visit, handle, handle)) && entry->kind == kind) {
		if (entry->length)
			fallocate(visit.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)entry->offset,
				  (off_t)in_pages(entry->length));
		replace(&visit, entry, &(struct sv_shared_object){ 0 });
	}
	end(&visit);
}
