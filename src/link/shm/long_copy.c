/* The choice between ordinary and non-temporal stores. */
#include "link/shm/long_copy.h"

#include "base/copy.h"
#include "os/system.h"

/* Copies: the cost of trying the slower kind, against how soon a move of either process is noticed. */
#define TIME_EVERY 64

/* They make the reader read from memory, which the writer's clock does not show, and can double the next ordinary
 * copy's time. So they must win by more than that. */
static bool prefers_non_temporal(const struct sv_long_copy *state)
{
	return state->ns_per_mib[true] && state->ns_per_mib[true] < state->ns_per_mib[false] / 5 * 2;
}

/* An interruption can only lengthen a copy, so one sample may raise the estimate by little. */
static void learn(uint32_t *estimate, sv_time took, uint32_t length)
{
	uint64_t sample = sv_min(((uint64_t)took << 20) / length, UINT32_MAX / 2);

	*estimate = (uint32_t)(*estimate ? (*estimate + sv_min(sample, 3 * (uint64_t)*estimate / 2)) / 2 : sample);
}

static bool copy(void *to, const void *from, uint32_t length, bool non_temporal)
{
	return non_temporal ? sv_copy_non_temporal(to, from, length) : sv_copy(to, from, length);
}

bool sv_long_copy(struct sv_long_copy *state, void *to, const void *from, uint32_t length)
{
	bool non_temporal, done;
	sv_time start;

	/* Publishing reads the cell after the frame. */
	__builtin_prefetch((char *)to + sv_round_up(length, SV_CACHE_LINE));
	if (sv_likely(++state->count % TIME_EVERY))
		return copy(to, from, length, prefers_non_temporal(state));
	non_temporal = state->count / TIME_EVERY % 2;
	start = sv_now();
	done = copy(to, from, length, non_temporal);
	learn(&state->ns_per_mib[non_temporal], sv_now() - start, length);
	return done;
}
