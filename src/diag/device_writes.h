/*
 * Remembers roughly where and when the device wrote, so that --strict does not blame the program for it. It may excuse
 * too much, where addresses share a cell, but never too little. The caller holds the adapter's lock.
 */
#pragma once

#include "base/compiler.h"

/* A moment, to ask about later. */
uint64_t sv_device_writes_now(void);
void sv_device_writes_note(uintptr_t address, size_t length);
bool sv_device_wrote_since(uint64_t moment, uintptr_t address, size_t length);
