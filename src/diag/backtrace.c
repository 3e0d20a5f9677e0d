/* Takes backtraces, and names their frames from the symbol tables on disk, which also know static functions. */
#include "diag/backtrace.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
	FRAMES_SHOWN = 8,
	NAME_SIZE = sizeof(((struct sv_frame *)NULL)->function)
};

void sv_backtrace_take(struct sv_backtrace *trace)
{
	trace->count = backtrace(trace->frames, SV_BACKTRACE_DEPTH);
}

static bool read_section(int fd, const ElfW(Ehdr) * file, unsigned index, ElfW(Shdr) * section)
{
	return pread(fd, section, sizeof(*section), (off_t)(file->e_shoff + index * sizeof(*section))) ==
	       sizeof(*section);
}

/* The place in the string table of the function that holds `address`, or 0. */
static uint32_t find_function(int fd, const ElfW(Shdr) * table, uintptr_t address)
{
	ElfW(Sym) symbols[128];

	for (size_t at = 0; at < table->sh_size; at += sizeof(symbols)) {
		ssize_t got = pread(fd, symbols, sv_min(sizeof(symbols), table->sh_size - at),
				    (off_t)(table->sh_offset + at));

		if (got <= 0)
			break;
		for (size_t i = 0; i < (size_t)got / sizeof(*symbols); i++)
			if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
			    address - symbols[i].st_value < symbols[i].st_size)
				return symbols[i].st_name;
	}
	return 0;
}

/* Leaves `name` alone if the file is stripped. */
static void look_up(const char *path, uintptr_t address, char name[NAME_SIZE])
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ElfW(Shdr) table, strings;
	ElfW(Ehdr) file;

	if (fd < 0)
		return;
	if (pread(fd, &file, sizeof(file), 0) != sizeof(file))
		file.e_shnum = 0;
	for (unsigned i = 0; i < file.e_shnum && read_section(fd, &file, i, &table); i++) {
		uint32_t at = table.sh_type == SHT_SYMTAB ? find_function(fd, &table, address) : 0;

		if (at && read_section(fd, &file, table.sh_link, &strings) &&
		    pread(fd, name, NAME_SIZE - 1, (off_t)(strings.sh_offset + at)) > 0)
			break;
	}
	close(fd);
}

struct sv_frame sv_frame_describe(void *address, bool with_function)
{
	struct sv_frame frame = { .object = "", .offset = (uintptr_t)address };
	struct link_map *module;
	Dl_info info;

	if (!dladdr1(address, &info, (void **)&module, RTLD_DL_LINKMAP))
		return frame;
	frame.object = module->l_name[0] ? module->l_name : program_invocation_name;
	frame.offset -= 1 + module->l_addr;
	if (info.dli_sname)
		snprintf(frame.function, sizeof(frame.function), "%s", info.dli_sname);
	else if (with_function)
		look_up(module->l_name[0] ? module->l_name : "/proc/self/exe", frame.offset, frame.function);
	return frame;
}

static void *module_of(const void *address)
{
	Dl_info info;

	return dladdr(address, &info) ? info.dli_fbase : NULL;
}

int sv_backtrace_first(const struct sv_backtrace *trace)
{
	static const char in_this_library;
	void *ours = module_of(&in_this_library);
	int first = 0;

	/* A sanitizer's interceptor may come before our own frames. */
	while (first < trace->count && module_of(trace->frames[first]) != ours)
		first++;
	while (first < trace->count && module_of(trace->frames[first]) == ours)
		first++;
	return first;
}

void sv_backtrace_append(const struct sv_backtrace *trace, const char *title, char *text, size_t size)
{
	int first = sv_backtrace_first(trace);
	size_t used = strlen(text);

	snprintf(text + used, size - used, "\nbacktrace of %s:", title);
	for (int i = first; i < trace->count && i < first + FRAMES_SHOWN; i++) {
		struct sv_frame frame = sv_frame_describe(trace->frames[i], true);

		used += strlen(text + used);
		snprintf(text + used, size - used, "\n    #%d %s (%s+%#zx)", i - first,
			 frame.function[0] ? frame.function : "??", frame.object, (size_t)frame.offset);
	}
}
