/* Expecting findings. These cases run under `softverbs run --strict`, which preloads the allocator's hooks. */
#pragma once

#include "diag/said.h"

/* From now on a finding marks a directory of the case's own, and not the launcher's. Pairs call it before they fork. */
void judge_apart(void);
/* That, and then a QP that talks to itself. */
struct ibv_qp *strict_qp(void);
bool run_fails(void);

#define FOUND(...) (SAID(__VA_ARGS__), SAID("backtrace of"), CHECK(run_fails()))
#define WARNED(...) (SAID(__VA_ARGS__), SAID("strict warning"), CHECK(!run_fails()))
