/* Writes the classic pcap format, with nanosecond stamps, in this host's byte order. */
#include "diag/pcap.h"

#include "os/descriptor.h"
#include "packet/roce.h"

#include <errno.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NANOSECOND_MAGIC 0xa1b23c4d
#define LINKTYPE_ETHERNET 1
#define SOURCE_PORT 0xc000

struct file_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2];
	uint32_t snap_length, link_type;
};

struct record {
	uint32_t seconds, nanoseconds, captured, length;
	uint8_t frame[ETH_HLEN + SV_ROCE_MAX_FRAME];
};

static int append(int fd, const void *bytes, size_t size)
{
	ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes, size));

	return written < 0 ? errno : (size_t)written < size ? ENOSPC : 0;
}

/* Each writer holds a shared lock, so whoever gets the exclusive one is alone with the file. */
static int join(int fd, bool fresh)
{
	static const struct file_header header = { NANOSECOND_MAGIC, 2, 4, { 0, 0 }, 65535, LINKTYPE_ETHERNET };
	bool others_write = flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
	int error = 0;

	if (!others_write && fresh && ftruncate(fd, 0) != 0)
		return errno;
	if (!others_write && lseek(fd, 0, SEEK_END) == 0)
		error = append(fd, &header, sizeof(header));
	TEMP_FAILURE_RETRY(flock(fd, LOCK_SH));
	return error;
}

int sv_pcap_open(const char *path, bool fresh, char *error, size_t size)
{
	struct stat status;

	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
		snprintf(error, size, "cannot capture to %s: it is not a regular file", path);
		return -1;
	}
	/* A capture holds the program's data and keys. */
	int fd = sv_own_fd(open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
	int err = fd < 0 ? errno : join(fd, fresh);

	if (!err)
		return fd;
	snprintf(error, size, "cannot capture to %s: %s", path, strerror(err));
	if (fd >= 0)
		close(fd);
	return -1;
}

/* A locally administered address that follows from the IP address. */
static void write_mac(uint8_t mac[ETH_ALEN], const uint8_t gid[16])
{
	mac[0] = sv_gid_is_group(gid) ? 0x03 : 0x02;
	mac[1] = 0;
	memcpy(mac + 2, gid + 12, 4);
}

int sv_pcap_write(int fd, const struct sv_pkt *pkt, const struct sv_path *path)
{
	struct sv_envelope envelope = { .path = path, .src_port = SOURCE_PORT };
	uint16_t type = sv_path_is_ipv4(path) ? ETHERTYPE_IP : ETHERTYPE_IPV6;
	struct record record;
	struct timespec now;

	if ((sv_traits[pkt->opcode] & SV_HAS_PAYLOAD) && pkt->length > SV_ROCE_MAX_PAYLOAD)
		return EMSGSIZE;
	size_t size = sv_roce_encode_frame(pkt, &envelope, record.frame + ETH_HLEN);

	if (size == 0)
		return 0;
	write_mac(record.frame, path->dgid);
	write_mac(record.frame + ETH_ALEN, path->sgid);
	record.frame[2 * ETH_ALEN] = (uint8_t)(type >> 8);
	record.frame[2 * ETH_ALEN + 1] = (uint8_t)type;
	clock_gettime(CLOCK_REALTIME, &now);
	record.seconds = (uint32_t)now.tv_sec;
	record.nanoseconds = (uint32_t)now.tv_nsec;
	record.captured = record.length = (uint32_t)(ETH_HLEN + size);
	return append(fd, &record, offsetof(struct record, frame) + record.length);
}
