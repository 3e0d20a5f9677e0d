/* Writes the classic pcap format, with nanosecond stamps, in this host's byte order. */
#include "diag/pcap.h"

#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <pthread.h>
#include <signal.h>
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

struct record_header {
	uint32_t seconds, nanoseconds, captured, length;
};

_Static_assert(SV_PCAP_MAX_RECORD == sizeof(struct record_header) + ETH_HLEN + SV_ROCE_MAX_FRAME, "a record's parts");

/* A write at RLIMIT_FSIZE sends this thread SIGXFSZ, which would end the program. */
int sv_pcap_append(int fd, const void *records, size_t size)
{
	sigset_t too_large, before;
	ssize_t written;
	int error;

	sigemptyset(&too_large);
	sigaddset(&too_large, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &too_large, &before);
	written = TEMP_FAILURE_RETRY(write(fd, records, size));
	/* Only the next write tells why this one fell short. */
	while (written > 0 && (size -= (size_t)written))
		written = TEMP_FAILURE_RETRY(write(fd, records = (const char *)records + written, size));
	error = written < 0 ? errno : size ? ENOSPC : 0;
	if (error == EFBIG)
		sigtimedwait(&too_large, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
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
		error = sv_pcap_append(fd, &header, sizeof(header));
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

size_t sv_pcap_format(const struct sv_pkt *pkt, const struct sv_path *path, uint8_t *out)
{
	struct sv_envelope envelope = { .path = path, .src_port = SOURCE_PORT };
	uint16_t type = sv_path_is_ipv4(path) ? ETHERTYPE_IP : ETHERTYPE_IPV6;
	uint8_t *frame = out + sizeof(struct record_header);
	struct record_header header;
	struct timespec now;

	if ((sv_traits[pkt->opcode] & SV_HAS_PAYLOAD) && pkt->length > SV_ROCE_MAX_PAYLOAD)
		return 0;
	size_t size = sv_roce_encode_frame(pkt, &envelope, frame + ETH_HLEN);

	if (size == 0)
		return 0;
	write_mac(frame, path->dgid);
	write_mac(frame + ETH_ALEN, path->sgid);
	frame[2 * ETH_ALEN] = (uint8_t)(type >> 8);
	frame[2 * ETH_ALEN + 1] = (uint8_t)type;
	clock_gettime(CLOCK_REALTIME, &now);
	header.seconds = (uint32_t)now.tv_sec;
	header.nanoseconds = (uint32_t)now.tv_nsec;
	header.captured = header.length = (uint32_t)(ETH_HLEN + size);
	memcpy(out, &header, sizeof(header));
	return sizeof(header) + header.length;
}
