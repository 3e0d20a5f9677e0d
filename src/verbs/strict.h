/* What --strict checks about objects: that they are alive, the process's own, portable, and not left behind. */
#pragma once

#include "verbs/subject.h"

/* Reports a destroyed or inherited object, and returns EINVAL if it is destroyed. Needs no lock. */
int sv_strict_check_use(const char *verb, struct sv_subject subject);
int sv_strict_check_uses(const char *verb, const struct sv_subject *subjects, size_t count);

/* Warns of a new object that would not do everywhere. */
void sv_strict_check_made(const char *verb, struct sv_subject subject);

/* Warns of the objects that remain at exit. */
void sv_strict_check_left_over(void);
