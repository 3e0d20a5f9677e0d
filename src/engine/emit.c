/* The way out of the engine, for a host that does not bring its own. */
#include "engine/engine.h"

__attribute__((weak)) enum sv_sent sv_engine_emit(struct sv_qp *qp, const struct sv_route *route,
						  const struct sv_pkt *pkt)
{
	return (enum sv_sent)qp->adapter->host->send(qp, route, pkt);
}
