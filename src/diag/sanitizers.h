/* Tells valgrind's memcheck, ASan and MSan what the device does to memory, which none of them sees by itself. */
#pragma once

#include "base/compiler.h"

/* Whether the program runs under one of them. */
bool sv_sanitizer_is_present(void);

/* Before the device touches this memory. ASan reports it if it is freed or out of bounds. */
void sv_sanitizer_check(uintptr_t address, size_t length, bool writes);

/* The device has written it, so it is defined. */
void sv_sanitizer_define(uintptr_t address, size_t length);

/* Between true and false, this thread's reads are the checker's own, and not the program's errors. */
void sv_sanitizer_look_away(bool away);
