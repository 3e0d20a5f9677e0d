/* Gives each captured packet IP addresses, also one that never had any. */
#include "inject/capture.h"

#include "core/qp.h"
#include "diag/log.h"
#include "diag/pcap.h"
#include "packet/envelope.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
	HOP_LIMIT = 64
};

static int file = -1;

int sv_capture_open(uint32_t *identity)
{
	char error[SV_WHY_TEXT];
	struct stat status = { 0 };

	file = sv_pcap_open(sv_rt.settings.pcap, false, error, sizeof(error));
	if (file < 0)
		return sv_refuse(sv_thread_why(), SV_SYSTEM, "--pcap: %s", error);
	fstat(file, &status);
	*identity = (uint32_t)(sv_mix(sv_mix(status.st_dev) + status.st_ino) >> 34) | 1;
	return 0;
}

void sv_capture_close(void)
{
	if (file >= 0)
		close(file);
	file = -1;
}

/* Between LIDs, each process appears as 127.0.0.SLOT. */
static void invent_address(uint8_t gid[16], unsigned slot)
{
	memcpy(gid, (const uint8_t[16]){ [10] = 0xff, 0xff, 127, 0, 0, (uint8_t)slot }, 16);
}

static void capture(const struct sv_pkt *pkt, struct sv_path path, unsigned from_slot, unsigned to_slot)
{
	int cancel_state, saved_errno = errno;

	if (!path.global || sv_gid_is_ipv4(path.sgid) != sv_path_is_ipv4(&path)) {
		invent_address(path.sgid, from_slot);
		if (!path.global || !sv_path_is_ipv4(&path))
			invent_address(path.dgid, to_slot);
	}
	path.hop_limit = path.hop_limit ? path.hop_limit : HOP_LIMIT;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	int error = sv_pcap_write(file, pkt, &path);

	if (error && error != EMSGSIZE) {
		sv_log_explainf(SV_LOG_SETUP, "--pcap: the capture ends here: %s", strerror(error));
		sv_capture_close();
	}
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

void sv_capture_departure(const struct sv_pkt *pkt, const struct sv_route *route, unsigned slot)
{
	if (file >= 0)
		capture(pkt, route->path, sv_rt.fabric.slot, slot);
}

/* Shared memory carries no path with a connected QP's packet: it is that QP's own, reversed. */
static struct sv_path path_to(uint32_t qp_num)
{
	const struct sv_qp *qp = sv_qp_find(&sv_rt.adapter, qp_num);
	struct sv_path path = { 0 };

	if (qp) {
		path = qp->route.path;
		memcpy(path.sgid, qp->route.path.dgid, 16);
		memcpy(path.dgid, qp->route.path.sgid, 16);
	}
	return path;
}

void sv_capture_arrival(const struct sv_pkt *pkt, unsigned slot)
{
	bool from_wire = pkt->flags & SV_PKT_FROM_WIRE;

	if (file < 0 || (pkt->flags & SV_PKT_BY_REF))
		return;
	/* Under --wire-only the host's own packets come back by UDP, and were captured as they left. */
	if (from_wire && sv_rt.settings.wire_only && sv_gid_index(&sv_rt.devices[0], pkt->path->sgid) >= 0)
		return;
	struct sv_path path = pkt->path ? *pkt->path : path_to(pkt->dest_qp);

	path.global |= from_wire;
	capture(pkt, path, slot, sv_rt.fabric.slot);
}
