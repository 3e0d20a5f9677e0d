/* A walk over this process's mappings, in order of address. It allocates nothing, and mappings may change under it. */
#pragma once

#include "base/compiler.h"

struct sv_mapping {
	uint64_t start, end;
	uint64_t offset, device, inode; /* of the file; inode 0 if there is none */
	int protection;                 /* PROT_* */
	bool shared;
	bool plain; /* private memory with no file behind it: not the main stack, and none of the kernel's own */
};

struct sv_mappings {
	int fd;
	bool as_text; /* set when the kernel cannot be asked about one address, which it can from Linux 6.11 on */
	bool failed;  /* the walk ended early */
	uint64_t address;
	uint64_t file_position;
	unsigned used, filled;
	char text[1024];
};

/* The descriptor for walks, or -1. It shows the process that opened it, also after a fork. */
int sv_mappings_open(void);

/* The walk starts at the first mapping that ends above `address`. */
void sv_mappings_start(struct sv_mappings *walk, int fd, uint64_t address);
bool sv_mappings_next(struct sv_mappings *walk, struct sv_mapping *mapping);
