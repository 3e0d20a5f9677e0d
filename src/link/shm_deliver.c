/* The way out of the link, for a user that does not bring its own. */
#include "link/shm.h"

__attribute__((weak)) bool sv_shm_deliver(struct sv_shm *shm, const struct sv_pkt *pkt, unsigned slot, uint8_t device,
					  bool may_wait)
{
	return shm->user.deliver(pkt, slot, device, may_wait);
}
