/* Gives each captured packet IP addresses, also one that never had any. */
#include "inject/capture.h"

#include "core/qp.h"
#include "device/port.h"
#include "diag/log.h"
#include "diag/pcap.h"
#include "packet/envelope.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
	HOP_LIMIT = 64
};

int sv_capture_open(struct sv_inject *inject, uint32_t *identity)
{
	char error[SV_WHY_TEXT];
	struct stat status = { 0 };

	inject->capture_fd = sv_pcap_open(inject->node->settings.pcap, false, error, sizeof(error));
	if (inject->capture_fd < 0)
		return sv_refuse(sv_thread_why(), SV_SYSTEM, "--pcap: %s", error);
	fstat(inject->capture_fd, &status);
	*identity = (uint32_t)(sv_mix(sv_mix(status.st_dev) + status.st_ino) >> 34) | 1;
	return 0;
}

void sv_capture_close(struct sv_inject *inject)
{
	if (inject->capture_fd >= 0)
		close(inject->capture_fd);
	inject->capture_fd = -1;
}

/* Between LIDs, each process appears as 127.0.0.SLOT. */
static void invent_address(uint8_t gid[16], unsigned slot)
{
	memcpy(gid, (const uint8_t[16]){ [10] = 0xff, 0xff, 127, 0, 0, (uint8_t)slot }, 16);
}

static void capture(struct sv_inject *inject, const struct sv_pkt *pkt, struct sv_path path, unsigned from_slot,
		    unsigned to_slot)
{
	int cancel_state, saved_errno = errno;

	if (!path.global || sv_gid_is_ipv4(path.sgid) != sv_path_is_ipv4(&path)) {
		invent_address(path.sgid, from_slot);
		if (!path.global || !sv_path_is_ipv4(&path))
			invent_address(path.dgid, to_slot);
	}
	path.hop_limit = path.hop_limit ? path.hop_limit : HOP_LIMIT;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	int error = sv_pcap_write(inject->capture_fd, pkt, &path);

	if (error && error != EMSGSIZE) {
		sv_log_explainf(SV_LOG_SETUP, "--pcap: the capture ends here: %s", strerror(error));
		sv_capture_close(inject);
	}
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

void sv_capture_departure(struct sv_inject *inject, const struct sv_pkt *pkt, const struct sv_route *route,
			  unsigned slot)
{
	if (inject->capture_fd >= 0)
		capture(inject, pkt, route->path, inject->node->fabric.slot, slot);
}

/* Shared memory carries no path with a connected QP's packet: it is that QP's own, reversed. */
static struct sv_path path_to(const struct sv_inject *inject, uint32_t qp_num)
{
	const struct sv_qp *qp = sv_qp_find(&inject->node->adapter, qp_num);
	struct sv_path path = { 0 };

	if (qp) {
		path = qp->route.path;
		memcpy(path.sgid, qp->route.path.dgid, 16);
		memcpy(path.dgid, qp->route.path.sgid, 16);
	}
	return path;
}

void sv_capture_arrival(struct sv_inject *inject, const struct sv_pkt *pkt, unsigned slot)
{
	bool from_wire = pkt->flags & SV_PKT_FROM_WIRE;

	if (inject->capture_fd < 0 || (pkt->flags & SV_PKT_BY_REF))
		return;
	/* Under --wire-only the host's own packets come back by UDP, and were captured as they left. */
	if (from_wire && inject->node->settings.wire_only && sv_device_with_address(inject->node, pkt->path->sgid))
		return;
	struct sv_path path = pkt->path ? *pkt->path : path_to(inject, pkt->dest_qp);

	path.global |= from_wire;
	capture(inject, pkt, path, slot, inject->node->fabric.slot);
}
