/* The restartable sequences that glibc registers for each thread, from 2.35 on. */
#pragma once

#if __has_include_next(<sys/rseq.h>)
#include_next <sys/rseq.h>
#else
#include <linux/rseq.h>

#ifdef __x86_64__
#define RSEQ_SIG 0x53053053
#endif

/* A size of 0 says that there is no registration, and then nothing reads the offset. */
extern const unsigned __rseq_size __attribute__((weak, visibility("default")));
__asm__(".weak __rseq_offset");
#define __rseq_size (&__rseq_size ? __rseq_size : 0)
#endif
