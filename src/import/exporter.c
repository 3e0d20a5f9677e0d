/* Another process's keys and memory. */
#include "import/exporter.h"

#include "os/descriptor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* One range of the exporter's memory, for as long as the piece that points here is good. */
struct range {
	struct sv_foreign_memory memory;
	uint64_t address;
	int fd;
};

/* A packet has at most one list of pieces, so a thread is done with these before it comes round again. */
struct ranges {
	unsigned next;
	struct range range[2 * SV_MAX_SGE];
};

/* Each thread's are on the heap, since dlopen() has little room for a library's thread-local variables. */
static pthread_key_t ranges_key;
static bool has_ranges_key;

static struct range *take_range(void)
{
	struct ranges *ranges = pthread_getspecific(ranges_key);

	if (!ranges && (!(ranges = calloc(1, sizeof(*ranges))) || pthread_setspecific(ranges_key, ranges))) {
		free(ranges);
		return NULL;
	}
	return &ranges->range[ranges->next++ % SV_COUNT(ranges->range)];
}

/* It runs on the data path, so it keeps errno and is no cancellation point. */
static bool access_memory(long call, int fd, const void *local, size_t length, uint64_t address)
{
	int saved = errno;
	bool whole = syscall(call, fd, local, length, address) == (long)length;

	errno = saved;
	return whole;
}

/* The end goes last and by itself, as sv_copy() promises. */
static bool copy(const struct sv_foreign_memory *memory, void *local, size_t length, bool to_foreign)
{
	const struct range *range = (const struct range *)memory;
	size_t body = length - sv_min(length, sizeof(uint64_t));

	if (!to_foreign)
		return access_memory(SYS_pread64, range->fd, local, length, range->address);
	return (!body || access_memory(SYS_pwrite64, range->fd, local, body, range->address)) &&
	       access_memory(SYS_pwrite64, range->fd, (char *)local + body, length - body, range->address + body);
}

void sv_exporter_describe_self(const struct sv_adapter *adapter, struct sv_shared_object *pd)
{
	pd->pid = adapter->pid;
	pd->records = (uintptr_t)adapter->records;
	pd->digest = adapter->records ? sv_mix(adapter->records->key_secret) : 0;
}

/* False once the process has ended, closed the device or run another program. */
static bool read_secret(const struct sv_exporter *exporter, uint64_t *secret)
{
	return access_memory(SYS_pread64, exporter->memory, secret, sizeof(*secret),
			     exporter->pd.records + offsetof(struct sv_records, key_secret)) &&
	       sv_mix(*secret) == exporter->pd.digest;
}

static uint64_t address_of(const struct sv_exporter *exporter, uint32_t index)
{
	return exporter->pd.records + offsetof(struct sv_records, keys) + index * sizeof(struct sv_key_record);
}

/* A record that changes while it is read counts as withdrawn. */
static bool read_record(const struct sv_exporter *exporter, uint32_t index, struct sv_key_record *record)
{
	uint64_t address = address_of(exporter, index);
	struct sv_key_record again;

	if (index >= SV_MAX_KEYS || !access_memory(SYS_pread64, exporter->memory, record, sizeof(*record), address) ||
	    !access_memory(SYS_pread64, exporter->memory, &again, sizeof(again), address))
		return false;
	if (record->version != again.version)
		record->version = 0;
	return true;
}

static int refuse_key(const struct sv_exporter *exporter, const struct sv_key_use *use, bool remote,
		      const char *because)
{
	return sv_refuse(sv_thread_why(), remote ? SV_REMOTE_KEY : SV_LOCAL_KEY,
			 "%" PRIu64 " bytes at %#" PRIx64 ": %s %#x, in the PD imported from pid %" PRId64 ", %s",
			 use->length, use->iova, remote ? "rkey" : "lkey", use->key, exporter->pd.pid, because);
}

static int resolve(struct sv_foreign_keys *keys, const struct sv_key_use *local_use, bool remote, struct iovec *piece)
{
	const struct sv_exporter *exporter = (struct sv_exporter *)keys;
	struct sv_key_use use = *local_use;
	struct sv_key_record record;
	char owner[32];
	uint64_t secret;

	use.pd = exporter->pd.handle;
	if (!read_secret(exporter, &secret))
		return refuse_key(exporter, &use, remote,
				  exporter->memory < 0
					  ? "is none of this process's, which may not attach to that one"
					  : "names no region: that process has ended or closed the device");
	if (!read_record(exporter, remote ? sv_rkey_index(secret, use.key) : sv_lkey_index(secret, use.key), &record) ||
	    !sv_key_is_in(&record, use.key, remote))
		return ENOENT;
	if (sv_key_check_use(&record, &use, remote) != SV_KEY_OK) {
		snprintf(owner, sizeof(owner), "pid %" PRId64, exporter->pd.pid);
		return sv_key_explain(sv_thread_why(), &use, remote, &record, NULL, owner);
	}
	if (use.access & (IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND))
		return refuse_key(exporter, &use, remote, "takes atomics, windows and advice only in that process");

	struct range *range = take_range();

	if (!range)
		return refuse_key(exporter, &use, remote, "cannot be used, since this process is out of memory");
	*range = (struct range){ { copy }, sv_key_address(&record, use.iova), exporter->memory };
	piece->iov_base = record.kind == SV_KEY_NULL_REGION ? SV_NOWHERE : sv_foreign_base(&range->memory);
	piece->iov_len = use.length;
	return 0;
}

static int open_memory(struct sv_exporter *exporter)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%" PRId64 "/mem", exporter->pd.pid);
	if (exporter->memory < 0)
		exporter->memory = sv_own_fd(open(path, O_RDWR | O_CLOEXEC));
	return exporter->memory < 0 ? errno : 0;
}

static void release(struct sv_foreign_keys *keys)
{
	struct sv_exporter *exporter = (struct sv_exporter *)keys;

	LIST_REMOVE(keys, link);
	if (exporter->memory >= 0)
		close(exporter->memory);
	free(exporter);
}

bool sv_exporter_attach(struct sv_pd *pd, const struct sv_shared_object *shared)
{
	struct sv_exporter *exporter;

	has_ranges_key = has_ranges_key || !pthread_key_create(&ranges_key, free);
	if (!has_ranges_key || !(exporter = malloc(sizeof(*exporter))))
		return false;
	*exporter = (struct sv_exporter){ .keys = { .pd = pd->ibv.handle, .resolve = resolve, .release = release },
					  .pd = *shared,
					  .memory = -1 };
	open_memory(exporter); /* a failure is found again by whatever needs a region */
	LIST_INSERT_HEAD(&sv_adapter_of(pd->ibv.context)->foreign_keys, &exporter->keys, link);
	pd->foreign_keys = &exporter->keys;
	return true;
}

int sv_exporter_read_key(struct sv_exporter *exporter, uint32_t index, struct sv_key_record *record)
{
	int error = open_memory(exporter);
	uint64_t secret;

	if (error && error != ENOENT && error != ESRCH) {
		sv_refuse(sv_thread_why(), SV_NO_ATTACH,
			  "cannot open the memory of pid %" PRId64 ", which has the region: %s", exporter->pd.pid,
			  strerror(error));
		return error;
	}
	if (error || !read_secret(exporter, &secret))
		return sv_refuse(sv_thread_why(), SV_NO_SUCH_HANDLE,
				 "pid %" PRId64
				 ", which allocated the PD, has ended or closed the device, or is in another "
				 "PID namespace; its regions went with it",
				 exporter->pd.pid);
	if (!read_record(exporter, index, record))
		memset(record, 0, sizeof(*record));
	return 0;
}

void sv_exporter_withdraw_key(struct sv_exporter *exporter, uint32_t index, const struct sv_key_record *record)
{
	uint32_t version = record->version + 1;

	access_memory(SYS_pwrite64, exporter->memory, &version, sizeof(version),
		      address_of(exporter, index) + offsetof(struct sv_key_record, version));
}
