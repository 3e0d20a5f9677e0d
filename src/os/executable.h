/* What a program's file says about whether our libraries can be preloaded into it. Safe after vfork. */
#pragma once

#include "base/compiler.h"

#include <limits.h>

struct sv_executable {
	char path[PATH_MAX]; /* for a script, its interpreter */
	const char
		*obstacle; /* such as "it is statically linked", or NULL if there is none or the file cannot be read */
	bool is_static;
	bool cannot_load; /* with our libraries in LD_PRELOAD it would fail, or its loader would complain */
};

/* With `search`, a name without a slash is looked for in PATH. */
void sv_executable_examine(struct sv_executable *program, const char *file, bool search);

/* Whether these bytes are anywhere in its file. */
bool sv_executable_mentions(const struct sv_executable *program, const char *text);
