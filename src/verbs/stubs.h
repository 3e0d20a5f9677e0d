/*
 * Exports that refuse with EOPNOTSUPP, one macro for each way that a verb reports failure. They read no argument,
 * so they need no prototype, and a file of them must not include verbs.h.
 */
#pragma once

#include <errno.h>

#include "base/compiler.h"

#define SV_STUB(type, name, result)                                                                                    \
	SV_EXPORT type name(void)                                                                                      \
	{                                                                                                              \
		errno = EOPNOTSUPP;                                                                                    \
		return result;                                                                                         \
	}                                                                                                              \
	type name(void)

#define SV_STUB_ERRNO(name) SV_STUB(int, name, EOPNOTSUPP)
#define SV_STUB_MINUS_ONE(name) SV_STUB(int, name, -1)
#define SV_STUB_NULL(name) SV_STUB(void *, name, NULL)

#define SV_STUB_VOID(name)                                                                                             \
	SV_EXPORT void name(void)                                                                                      \
	{                                                                                                              \
	}                                                                                                              \
	void name(void)
