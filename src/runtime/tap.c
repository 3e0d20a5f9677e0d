/* The tap, which passes every packet on unchanged. */
#include "runtime/tap.h"

#include "runtime/routing.h"

int sv_tap_open(void)
{
	sv_rt.tapped = sv_rt.settings.pcap || sv_faults_touch_packets(&sv_rt.faults);
	return 0;
}

void sv_tap_close(void)
{
}

void sv_tap_forget(void)
{
}

enum sv_sent sv_tap_send(sv_unused struct sv_qp *qp, struct sv_device *device, const struct sv_route *route,
			 unsigned slot, const struct sv_pkt *pkt)
{
	return sv_route_send(device, route, slot, pkt);
}

bool sv_tap_receive(sv_unused const struct sv_pkt *pkt)
{
	return true;
}
