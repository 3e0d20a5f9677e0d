/*
 * Moving pages. Every step is a bare system call: UCX hooks libc's mmap to drop registrations, and the sanitizers
 * would take a copy of whole pages for the program's own reads.
 */
#include "os/remap.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The pages of one step exist twice for a moment. */
#define STEP_PAGES 512

/* In /proc/self/pagemap: present, or swapped out. */
#define PAGE_HAS_DATA (UINT64_C(3) << 62)

unsigned sv_thread_count(void)
{
	struct stat tasks;

	return stat("/proc/self/task", &tasks) || tasks.st_nlink < 3 ? 0 : (unsigned)tasks.st_nlink - 2;
}

static uint64_t page_bytes(void)
{
	return (uint64_t)getpagesize();
}

static bool map_over(uint64_t address, uint64_t length, int flags, int fd, uint64_t offset)
{
	return syscall(SYS_mmap, address, length, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, offset) != -1;
}

/* A handler could store to a page between its copy and its replacement. */
static sigset_t block_signals(void)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	return before;
}

/* Pages that were never touched stay holes. Without the page map, all count as touched. */
static bool write_touched(int fd, int page_map, uint64_t offset, uint64_t address, uint64_t length)
{
	uint64_t page = page_bytes(), count = length / page, entries[STEP_PAGES];
	bool known = syscall(SYS_pread64, page_map, entries, count * 8, address / page * 8) == (long)(count * 8);

	for (uint64_t first = 0, end; first < count; first = end + 1) {
		for (end = first; end < count && (!known || entries[end] & PAGE_HAS_DATA); end++)
			;

		uint64_t skip = first * page, bytes = (end - first) * page;

		if (bytes && syscall(SYS_pwrite64, fd, address + skip, bytes, offset + skip) != (long)bytes)
			return false;
	}
	return true;
}

uint64_t sv_remap_into_file(int fd, uint64_t offset, uint64_t address, uint64_t length, void (*between_steps)(void))
{
	int page_map = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	sigset_t signals = block_signals();
	uint64_t moved = 0;

	while (moved < length) {
		uint64_t step = sv_min(length - moved, STEP_PAGES * page_bytes());

		if (!write_touched(fd, page_map, offset + moved, address + moved, step) ||
		    !map_over(address + moved, step, MAP_SHARED, fd, offset + moved)) {
			sv_remap_discard(fd, offset + moved, step);
			break;
		}
		moved += step;
		if (moved < length)
			between_steps();
	}
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	if (page_map >= 0)
		syscall(SYS_close, page_map);
	return moved;
}

/* Fresh anonymous memory, which merges with its neighbours again. It reads as zeros until it is filled. */
static bool read_back(int fd, uint64_t offset, uint64_t address, uint64_t length)
{
	if (!map_over(address, length, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
		return false;
	for (uint64_t at = offset, end = offset + length; at < end;) {
		off_t data = lseek(fd, (off_t)at, SEEK_DATA);

		if (data < 0 || (uint64_t)data >= end)
			break;
		at = sv_min((uint64_t)lseek(fd, data, SEEK_HOLE), end);
		if (syscall(SYS_pread64, fd, address + (data - offset), at - data, data) != (long)(at - data)) {
			map_over(address, length, MAP_SHARED, fd, offset);
			return false;
		}
	}
	return true;
}

/* Storing to a page of a private mapping parts it from the file. */
__attribute__((no_sanitize("address", "thread"))) static void store_to_each_page(uint64_t start, uint64_t end)
{
	for (uint64_t at = start; at < end; at += page_bytes()) {
		char *byte = (char *)(uintptr_t)at, seen = __atomic_load_n(byte, __ATOMIC_RELAXED);

		/* This fails only if another thread has stored there, which does as well. */
		__atomic_compare_exchange_n(byte, &seen, seen, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	}
}

/*
 * A private mapping of the same file takes the shared one's place in one step, so no other thread's load or store goes
 * astray. Holes need no copy, since that part of the file is never written again.
 */
static bool copy_on_write(int fd, uint64_t offset, uint64_t address, uint64_t length)
{
	if (!map_over(address, length, MAP_PRIVATE, fd, offset))
		return false;
	for (uint64_t at = offset, end = offset + length; at < end;) {
		off_t data = lseek(fd, (off_t)at, SEEK_DATA);

		if (data < 0 || (uint64_t)data >= end)
			break;
		at = sv_min((uint64_t)lseek(fd, data, SEEK_HOLE), end);
		store_to_each_page(address + (data - offset), address + (at - offset));
	}
	return true;
}

bool sv_remap_out_of_file(int fd, const struct sv_mapping *mapping, bool alone, void (*between_steps)(void))
{
	uint64_t length = mapping->end - mapping->start, moved = 0;
	sigset_t signals = block_signals();

	while (moved < length) {
		uint64_t step = sv_min(length - moved, STEP_PAGES * page_bytes());

		if (!(alone ? read_back : copy_on_write)(fd, mapping->offset + moved, mapping->start + moved, step))
			break;
		sv_remap_discard(fd, mapping->offset + moved, step);
		moved += step;
		if (moved < length)
			between_steps();
	}
	if (mapping->protection != (PROT_READ | PROT_WRITE))
		syscall(SYS_mprotect, mapping->start, length, mapping->protection);
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	return moved == length;
}

void sv_remap_discard(int fd, uint64_t offset, uint64_t length)
{
	syscall(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}
