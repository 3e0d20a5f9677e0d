/* Compiler attributes and the small arithmetic that every folder uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SV_EXPORT __attribute__((visibility("default")))
#define sv_always_inline inline __attribute__((always_inline))
#define sv_noinline __attribute__((noinline))
/* Inlines all that the function calls, across files too under LTO, but for what is sv_noinline or sv_cold. */
#define sv_flatten __attribute__((flatten))
#define sv_cold __attribute__((cold, noinline))
#define sv_printf(fmt, first) __attribute__((format(printf, fmt, first)))
#define sv_unused __attribute__((unused))
#define sv_likely(c) __builtin_expect(!!(c), 1)
#define sv_unlikely(c) __builtin_expect(!!(c), 0)
#define sv_assume(c) ((c) ? (void)0 : __builtin_unreachable())

#define SV_CACHE_LINE 64
#define SV_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define sv_container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

/* Monotonic nanoseconds. */
typedef uint64_t sv_time;
#define SV_NEVER UINT64_MAX
#define SV_US UINT64_C(1000)
#define SV_MS (1000 * SV_US)
#define SV_SEC (1000 * SV_MS)

static inline uint64_t sv_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t sv_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline uint64_t sv_round_up(uint64_t n, uint64_t unit)
{
	return (n + unit - 1) & ~(unit - 1);
}

static inline uint32_t sv_power_of_two_at_least(uint32_t n)
{
	return n <= 1 ? 1 : UINT32_C(1) << (32 - __builtin_clz(n - 1));
}

/* Tells the processor that this is a spin loop. */
static inline void sv_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

static inline void sv_prefetch_for_writing(const void *address)
{
#if defined(__x86_64__)
	__asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

/* Orders earlier stores before later loads. A locked no-op does that faster than mfence, which some compilers emit. */
static inline void sv_full_fence(void)
{
#if defined(__x86_64__)
	__asm__ volatile("lock orq $0, -8(%%rsp)" : : : "memory", "cc");
#else
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}
