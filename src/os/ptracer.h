/*
 * Cross-memory attach under Yama, which lets only a process's ancestors attach to it. A process may name one ptracer
 * besides, and that admits the ptracer's descendants too. So each process of a command names the command's root.
 */
#pragma once

#include "base/settings.h"

#define SV_ROOT_SIZE 64

/* Names a process in a way that no later one with the same pid, in any pid namespace, is named. False without /proc. */
bool sv_root_describe(int pid, char text[SV_ROOT_SIZE]);

/* The pid that such a text names, or 0 if the text is NULL or that process is not to be seen from here. */
int sv_root_find(const char *text);

/* Lets those attach to this process whom the settings admit. Where there is no Yama it changes nothing. */
void sv_ptracer_admit(const struct sv_settings *settings);
