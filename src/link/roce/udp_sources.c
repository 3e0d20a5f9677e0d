/* Which socket a flow has, and how full it is. */
#include "link/roce/udp_sources.h"

#include "link/roce/udp_socket.h"
#include "os/system.h"
#include "packet/envelope.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

/*
 * How long a socket may fail to drain before it is replaced: the delay of healthy flows beside dead hosts, against
 * overfilling the queue of a very slow link. RC has a window to prevent that.
 */
#define RELIABLE_PATIENCE (10 * SV_MS)
#define UNRELIABLE_PATIENCE (100 * SV_MS)

enum {
	PORTS_PER_PEER = 8,    /* the routes that ECMP can use to one process */
	DESCRIPTOR_SHARE = 32, /* each IP version may take this fraction of the program's limit */
};

static sv_cold unsigned budget(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return (unsigned)sv_max(sv_min(limit.rlim_cur / DESCRIPTOR_SHARE, SV_UDP_MOST_SOURCES), PORTS_PER_PEER);
}

static sv_cold bool open_source(struct sv_udp_source *source, unsigned index, bool ipv4)
{
	uint16_t port = (uint16_t)index;
	int fd = sv_udp_open_sender(ipv4, &port), buffer = 0;

	if (fd < 0) {
		errno = -fd;
		return false;
	}
	getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer, &(socklen_t){ sizeof(buffer) });
	*source = (struct sv_udp_source){ .fd = fd, .port = port, .buffer = (uint32_t)buffer };
	return true;
}

/* A program that is out of descriptors still sends, with less spread. */
static sv_cold struct sv_udp_source *any_open(struct sv_udp_source *family, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (family[i].port)
			return &family[i];
	return NULL;
}

/* A receiver merges neighbours from one source port, and steers them as one. So each process gets its own ports. */
struct sv_udp_source *sv_udp_source_for(struct sv_udp_sources *sources, const struct sv_pkt *pkt,
					const struct sv_path *path, bool *opened)
{
	uint32_t label = path->flow_label, flow = label ? label ^ label >> 7 ^ label >> 14 : pkt->dest_qp;
	bool ipv4 = sv_path_is_ipv4(path);
	struct sv_udp_source *family = sources->all[ipv4];
	unsigned index;

	if (sv_unlikely(!sources->count))
		sources->count = budget();
	index = ((sv_pkt_slot(pkt) + path->dgid[15]) * PORTS_PER_PEER + flow % PORTS_PER_PEER) % sources->count;
	if (sv_likely(family[index].port))
		return &family[index];
	*opened = open_source(&family[index], index, ipv4);
	return *opened ? &family[index] : any_open(family, sources->count);
}

enum sv_udp_room sv_udp_source_measure(struct sv_udp_source *source, bool reliable)
{
	int queued = 0, saved = errno;
	sv_time now;

	ioctl(source->fd, SIOCOUTQ, &queued);
	errno = saved;
	source->queued = (uint32_t)queued;
	if (sv_udp_source_has_room(source, reliable)) {
		source->stuck_since = 0;
		return SV_UDP_ROOM;
	}
	now = sv_now();
	if (!source->stuck_since || source->queued < source->last_queued)
		source->stuck_since = now;
	source->last_queued = source->queued;
	return now - source->stuck_since < (reliable ? RELIABLE_PATIENCE : UNRELIABLE_PATIENCE) ? SV_UDP_DRAINING
												: SV_UDP_STUCK;
}

void sv_udp_source_close(struct sv_udp_source *source)
{
	if (source->port)
		sv_close(source->fd);
	*source = (struct sv_udp_source){ 0 };
}

void sv_udp_sources_close(struct sv_udp_sources *sources)
{
	for (size_t family = 0; family < SV_COUNT(sources->all); family++)
		for (unsigned i = 0; i < sources->count; i++)
			sv_udp_source_close(&sources->all[family][i]);
}
