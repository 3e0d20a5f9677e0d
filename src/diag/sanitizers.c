/* The sanitizers' own interfaces. ASan's and MSan's are in the program if at all, so the references are weak. */
#include "diag/sanitizers.h"

/* A build for another system has no headers of valgrind's. */
#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length) ((void)(address), (void)(length), 0)
#define VALGRIND_DISABLE_ERROR_REPORTING ((void)0)
#define VALGRIND_ENABLE_ERROR_REPORTING ((void)0)
#endif

#define WEAK __attribute__((weak, visibility("default")))

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
WEAK void *__asan_region_is_poisoned(void *address, size_t length);
WEAK void __asan_report_error(void *pc, void *frame, void *stack, void *address, int writes, size_t length);
WEAK void __msan_unpoison(const volatile void *address, size_t length);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

bool sv_sanitizer_is_present(void)
{
#ifdef SOFTVERBS_SANITIZED
	/* The sanitizer is there to test this library, whose usual paths must therefore run. */
	return false;
#else
	char byte = 0;

	/* Only memcheck answers this request. */
	return __asan_region_is_poisoned || __msan_unpoison || VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(&byte, 1);
#endif
}

sv_noinline void sv_sanitizer_check(uintptr_t address, size_t length, bool writes)
{
#ifdef SOFTVERBS_SANITIZED
	(void)address, (void)length, (void)writes;
#else
	void *bad = __asan_region_is_poisoned ? __asan_region_is_poisoned((void *)address, length) : NULL;

	if (bad)
		__asan_report_error(__builtin_return_address(0), __builtin_frame_address(0), &bad, bad, writes, length);
#endif
}

void sv_sanitizer_define(uintptr_t address, size_t length)
{
	if (__msan_unpoison)
		__msan_unpoison((void *)address, length);
	(void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length);
}

void sv_sanitizer_look_away(bool away)
{
	if (away)
		VALGRIND_DISABLE_ERROR_REPORTING;
	else
		VALGRIND_ENABLE_ERROR_REPORTING;
}
