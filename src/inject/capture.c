/* Gathers the records of --pcap, and writes them with no lock held. A packet that has no IP addresses is given some. */
#include "inject/capture.h"

#include "datapath/progress.h"
#include "device/port.h"
#include "diag/log.h"
#include "diag/pcap.h"
#include "os/system.h"
#include "packet/envelope.h"
#include "queue/qp.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define REMINDER (500 * SV_US)

enum {
	HOP_LIMIT = 64,
	FIRST_ROOM = 64 << 10,
	BEHIND = 256 << 10,   /* larger batches save writes, and keep their packets waiting */
	MOST_ROOM = 64 << 20, /* for arrivals, which cannot be told to wait */
};

int sv_capture_open(struct sv_inject *inject, uint32_t *identity)
{
	char error[SV_WHY_TEXT];
	struct stat status = { 0 };

	inject->capture.fd = sv_pcap_open(inject->node->settings.pcap, false, error, sizeof(error));
	if (inject->capture.fd < 0)
		return sv_refuse(sv_thread_why(), SV_SYSTEM, "--pcap: %s", error);
	inject->capture.written = 0;
	fstat(inject->capture.fd, &status);
	*identity = (uint32_t)(sv_mix(sv_mix(status.st_dev) + status.st_ino) >> 34) | 1;
	return 0;
}

void sv_capture_close(struct sv_inject *inject)
{
	struct sv_capture *capture = &inject->capture;

	if (capture->fd >= 0)
		sv_close(capture->fd);
	free(capture->gathering.bytes);
	free(capture->spare.bytes);
	sv_timer_cancel(sv_adapter_timers(&inject->node->adapter), &capture->reminder);
	*capture = (struct sv_capture){ .fd = -1, .written = UINT64_MAX };
}

bool sv_capture_is_behind(const struct sv_inject *inject)
{
	return inject->capture.gathering.size >= BEHIND;
}

bool sv_capture_write(struct sv_inject *inject)
{
	struct sv_capture *capture = &inject->capture;
	struct sv_records_batch batch = capture->gathering;
	int fd = capture->fd, error, cancel_state;
	struct sv_holds holds;

	if (!capture->unwritten || capture->writing)
		return false;
	capture->gathering = (struct sv_records_batch){ capture->spare.bytes, 0, capture->spare.room };
	capture->spare = batch;
	capture->unwritten = false;
	capture->writing = true;
	capture->taken++;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	holds = sv_unlock_shards(inject->datapath);
	error = sv_pcap_append(fd, batch.bytes, batch.size);
	if (error)
		sv_log_explainf(SV_LOG_SETUP, "--pcap: the capture ends here: %s", strerror(error));
	sv_relock_shards(inject->datapath, &holds);
	pthread_setcancelstate(cancel_state, NULL);
	capture->writing = false;
	capture->written = capture->taken;
	if (error)
		sv_capture_close(inject);
	return true;
}

/* Arming it wakes a sleeping progress thread. One that stands back is called only if nobody else has written. */
static void remind(struct sv_timer *timer, sv_time now)
{
	struct sv_inject *inject = sv_container_of(timer, struct sv_inject, capture.reminder);
	struct sv_capture *capture = &inject->capture;

	if (!capture->unwritten)
		return;
	if (capture->reminded_of == capture->taken + 1)
		sv_progress_wake(inject->datapath->io);
	capture->reminded_of = capture->taken + 1;
	sv_timer_arm(sv_adapter_timers(&inject->node->adapter), timer, now + REMINDER);
}

static bool make_room(struct sv_records_batch *batch)
{
	size_t room = sv_max(2 * batch->room, FIRST_ROOM);
	uint8_t *bytes;

	if (batch->size + SV_PCAP_MAX_RECORD <= batch->room)
		return true;
	if (room > MOST_ROOM || !(bytes = realloc(batch->bytes, room)))
		return false;
	batch->bytes = bytes;
	batch->room = room;
	return true;
}

/* Between LIDs, each process appears as 127.0.0.SLOT. */
static void invent_address(uint8_t gid[16], unsigned slot)
{
	memcpy(gid, (const uint8_t[16]){ [10] = 0xff, 0xff, 127, 0, 0, (uint8_t)slot }, 16);
}

static void record(struct sv_inject *inject, const struct sv_pkt *pkt, struct sv_path path, unsigned from_slot,
		   unsigned to_slot)
{
	struct sv_capture *capture = &inject->capture;
	int saved_errno = errno;

	if (!path.global || sv_gid_is_ipv4(path.sgid) != sv_path_is_ipv4(&path)) {
		invent_address(path.sgid, from_slot);
		if (!path.global || !sv_path_is_ipv4(&path))
			invent_address(path.dgid, to_slot);
	}
	path.hop_limit = path.hop_limit ? path.hop_limit : HOP_LIMIT;
	if (make_room(&capture->gathering)) {
		capture->gathering.size +=
			sv_pcap_format(pkt, &path, capture->gathering.bytes + capture->gathering.size);
	} else if (!capture->overflowed) {
		capture->overflowed = true;
		sv_log_explain(SV_LOG_SETUP, "--pcap: the file cannot keep up, so packets are missing from it");
	}
	capture->unwritten = true;
	capture->reminder.fire = remind;
	if (!capture->reminder.armed)
		sv_timer_arm(sv_adapter_timers(&inject->node->adapter), &capture->reminder, sv_now());
	errno = saved_errno;
}

uint64_t sv_capture_departure(struct sv_inject *inject, const struct sv_pkt *pkt, const struct sv_route *route,
			      unsigned slot)
{
	if (inject->capture.fd < 0)
		return 0;
	record(inject, pkt, route->path, inject->node->fabric.slot, slot);
	return inject->capture.taken + 1;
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

	if (inject->capture.fd < 0 || (pkt->flags & SV_PKT_BY_REF))
		return;
	/* Under --wire-only the host's own packets come back by UDP, and were captured as they left. */
	if (from_wire && inject->node->settings.wire_only && sv_device_with_address(inject->node, pkt->path->sgid))
		return;
	struct sv_path path = pkt->path ? *pkt->path : path_to(inject, pkt->dest_qp);

	path.global |= from_wire;
	record(inject, pkt, path, slot, inject->node->fabric.slot);
}
