#include "found.h"

#include <stdio.h>
#include <stdlib.h>

static char run_dir[] = "run.XXXXXX";

void judge_apart(void)
{
	OK(setenv("SOFTVERBS_RUN_DIR", MADE(mkdtemp(run_dir)), 1));
}

struct ibv_qp *strict_qp(void)
{
	judge_apart();
	open_side();
	return looped_qp(here.cq, IBV_QPT_RC);
}

bool run_fails(void)
{
	char mark[64];

	snprintf(mark, sizeof(mark), "%s/strict", run_dir);
	return access(mark, F_OK) == 0;
}
