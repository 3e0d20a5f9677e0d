/* Which regions have their pages moved for peers to map. */
#include "datapath/map_memory.h"

#include "link/shm/direct.h"
#include "os/pages.h"
#include "os/restartable.h"
#include "process/runtime.h"

static struct sv_pages *pages;

static void hold_off(bool on)
{
	sv_direct_hold_off(&sv_rt.shm, sv_rt.public, on);
}

static unsigned own_threads(void)
{
	return sv_rt.progress.started;
}

void sv_map_memory_open(void)
{
	if (sv_rt.settings.map_memory && !sv_rt.tapped && sv_restartable_works())
		pages = sv_pages_open(&sv_rt.public->extents, (struct sv_pages_user){ hold_off, own_threads });
}

void sv_map_memory_close(void)
{
	if (pages)
		sv_pages_close(pages);
	pages = NULL;
}

int sv_map_memory_fd(void)
{
	return pages ? pages->fd : -1;
}

void sv_map_memory_cover(struct sv_mr *mr, const struct sv_region *region)
{
	if (!pages)
		return;
	if (!region)
		sv_pages_release(pages, mr);
	else if (region->null || (region->access & IBV_ACCESS_ON_DEMAND))
		return;
	else if ((region->access & (SV_REMOTE_ACCESS | IBV_ACCESS_MW_BIND)) && !region->dm)
		sv_pages_hold(pages, mr, (uintptr_t)region->address, region->length);
	else
		sv_pages_verify(pages, (uintptr_t)region->address, region->length);
}

void sv_map_memory_before_fork(void)
{
	if (pages)
		sv_pages_park(pages);
}

void sv_map_memory_after_fork(void)
{
	if (pages)
		sv_pages_unpark(pages);
}
