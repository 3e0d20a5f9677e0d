/* Reads the value of --chaos. */
#include "chaos/behaviours.h"

#include <stdio.h>
#include <string.h>

/* In the order of the bits. */
static const char *const names[] = { "late-read", "qp-order",   "relaxed",   "byte-order",
				     "unfenced",  "late-flush", "poison-wc", "poison-recv" };

_Static_assert(SV_CHAOS_ALL == (1 << SV_COUNT(names)) - 1, "a name for each behaviour");

static unsigned behaviour_named(const char *word, size_t length)
{
	for (unsigned i = 0; i < SV_COUNT(names); i++)
		if (strlen(names[i]) == length && memcmp(names[i], word, length) == 0)
			return 1U << i;
	return length == 1 && *word == '1' ? SV_CHAOS_ALL : 0;
}

static bool refuse(const char *word, size_t length, char *error, size_t size)
{
	size_t used =
		(size_t)snprintf(error, size, "--chaos: no behaviour is named '%.*s'; they are", (int)length, word);

	for (unsigned i = 0; i < SV_COUNT(names) && used < size; i++)
		used += (size_t)snprintf(error + used, size - used, "%s %s", i ? "," : "", names[i]);
	return false;
}

bool sv_chaos_parse(const char *setting, unsigned *behaviours, char *error, size_t size)
{
	*behaviours = setting && strncmp(setting, "no-", 3) == 0 ? SV_CHAOS_ALL : 0;
	for (const char *word = setting; word && *word; word += strspn(word, ", ")) {
		size_t length = strcspn(word, ", "), prefix = strncmp(word, "no-", 3) == 0 ? 3 : 0;
		unsigned behaviour = behaviour_named(word + prefix, length - prefix);

		if (!behaviour)
			return refuse(word, length, error, size);
		*behaviours = prefix ? *behaviours & ~behaviour : *behaviours | behaviour;
		word += length;
	}
	return true;
}
