/* A process's published records as JSON objects, which `softverbs ls` prints as they are or as columns. */
#pragma once

#include <jansson.h>

#include "link/public.h"

struct sv_ls_column {
	const char *key; /* NULL ends the list */
	int width;
	const char *heading; /* if the key is too long for one */
};

struct sv_ls_table {
	const char *key, *label;
	uint32_t (*size)(const struct sv_public *public);
	json_t *(*row)(const struct sv_public *public, uint32_t index); /* NULL for a record that is unused */
	struct sv_ls_column columns[14];
};

#define SV_LS_TABLES 6
extern const struct sv_ls_table sv_ls_tables[SV_LS_TABLES];
