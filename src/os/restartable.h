/*
 * Loads and stores that another process can call off without waiting for this one to run.
 *
 * Each routine checks that `*allowed` is not 0 and then does its work, as one restartable sequence (rseq): a thread
 * that is stopped or preempted inside it fails when it resumes, and touches nothing more. So whoever zeroes `*allowed`,
 * and then sees the thread not running, knows that it is done. The last store is the sequence's last instruction, so
 * failure means that it was not made.
 */
#pragma once

#include "base/compiler.h"

#include <stdatomic.h>

#define SV_RESTARTABLE_NEEDS "it needs x86-64, and the restartable sequences of glibc 2.35 and Linux 4.18"

/* If not, the others must not be called. */
bool sv_restartable_works(void);

/* The areas do not overlap, and `length` is not 0. A fault on either is a failure, as with sv_copy(). */
bool sv_restartable_copy(void *to, const void *from, size_t length, const _Atomic uintptr_t *allowed);

bool sv_restartable_fetch_add(uint64_t *word, uint64_t add, uint64_t *old, const _Atomic uintptr_t *allowed);
/* `*old` brings the value to compare with. */
bool sv_restartable_compare_swap(uint64_t *word, uint64_t swap, uint64_t *old, const _Atomic uintptr_t *allowed);

/* For the signal handler: true if the fault was in one of the above, which fails once the handler returns. */
bool sv_restartable_recover(const void *ucontext);
