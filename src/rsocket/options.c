/* rsetsockopt() and rgetsockopt(), and the defaults that a socket starts with. */
#include "rsocket/stream.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	MIN_DEPTH = 16,
	/* Credits are counted in 16 bits. */
	MAX_DEPTH = 0xfffe,
	MIN_BUFFER_BYTES = 4096,
	MAX_BUFFER_BYTES = 1 << 30,
	DEFAULT_BUFFER_BYTES = 128 * 1024,
	DEFAULT_DEPTH = 384,
	DEFAULT_SEGMENT_BYTES = 2048,
};

enum trait {
	FLAG = 1 << 0,
	SIZES_QUEUES = 1 << 1, /* has no effect once they exist */
	DOUBLED = 1 << 2,      /* as the kernel doubles SO_SNDBUF and SO_RCVBUF */
};

/* An option that is an int. One that sizes the queues is brought into its range; any other is refused outside it. */
static const struct int_option {
	int level;
	int name;
	size_t offset;
	unsigned traits;
	int least;
	int most;
	const char *file; /* in /etc/rdma/rsocket, with its default */
} int_options[] = {
#define FIELD(field) offsetof(struct sv_rs_options, field)
	{ SOL_SOCKET, SO_SNDBUF, FIELD(send_bytes), SIZES_QUEUES | DOUBLED, MIN_BUFFER_BYTES, MAX_BUFFER_BYTES,
	  "wmem_default" },
	{ SOL_SOCKET, SO_RCVBUF, FIELD(receive_bytes), SIZES_QUEUES | DOUBLED, MIN_BUFFER_BYTES, MAX_BUFFER_BYTES,
	  "mem_default" },
	{ SOL_RDMA, RDMA_SQSIZE, FIELD(send_depth), SIZES_QUEUES, MIN_DEPTH, MAX_DEPTH, "sqsize_default" },
	{ SOL_RDMA, RDMA_RQSIZE, FIELD(receive_depth), SIZES_QUEUES, MIN_DEPTH, MAX_DEPTH, "rqsize_default" },
	{ SOL_RDMA, RDMA_INLINE, FIELD(inline_bytes), SIZES_QUEUES, 0, UINT16_MAX, "inline_default" },
	{ SOL_RDMA, RDMA_IOMAPSIZE, FIELD(mapping_slots), SIZES_QUEUES, 0, SV_RS_MAX_MAPPINGS, "iomap_size" },
	{ SOL_SOCKET, SO_REUSEADDR, FIELD(reuse_address), FLAG, 0, 1, NULL },
	{ SOL_SOCKET, SO_KEEPALIVE, FIELD(keepalive), FLAG, 0, 1, NULL },
	{ SOL_SOCKET, SO_OOBINLINE, FIELD(oob_inline), FLAG, 0, 1, NULL },
	{ IPPROTO_IP, IP_TOS, FIELD(tos), 0, 0, UINT8_MAX, NULL },
	{ IPPROTO_IPV6, IPV6_V6ONLY, FIELD(ipv6_only), FLAG, 0, 1, NULL },
	{ IPPROTO_TCP, TCP_NODELAY, FIELD(no_delay), FLAG, 0, 1, NULL },
	{ IPPROTO_TCP, TCP_KEEPIDLE, FIELD(keepalive_idle_s), 0, 1, INT_MAX, NULL },
	{ IPPROTO_TCP, TCP_KEEPINTVL, FIELD(keepalive_interval_s), 0, 1, INT_MAX, NULL },
	{ IPPROTO_TCP, TCP_KEEPCNT, FIELD(keepalive_count), 0, 1, INT_MAX, NULL },
#undef FIELD
};

static struct sv_rs_defaults defaults = {
	.options = { .send_bytes = DEFAULT_BUFFER_BYTES,
		     .receive_bytes = DEFAULT_BUFFER_BYTES,
		     .send_depth = DEFAULT_DEPTH,
		     .receive_depth = DEFAULT_DEPTH,
		     .inline_bytes = 64,
		     .ipv6_only = -1,
		     .keepalive_idle_s = 7200,
		     .keepalive_count = 1,
		     .keepalive_interval_s = 1 },
	.spin_us = 50,
};

static int *field_of(struct sv_rs_options *options, const struct int_option *option)
{
	return (int *)(void *)((char *)options + option->offset);
}

static void store(struct sv_rs_options *options, const struct int_option *option, int64_t value)
{
	*field_of(options, option) =
		(int)sv_min(sv_max(value < 0 ? 0 : (uint64_t)value, (uint64_t)option->least), (uint64_t)option->most);
	options->mapping_slots = (int)sv_rs_mapping_slots((uint32_t)options->mapping_slots);
}

/* Returns -1 if the file is absent or does not begin with a number. */
static long read_default(const char *name)
{
	char text[64];
	char *end = text;

	snprintf(text, sizeof(text), "/etc/rdma/rsocket/%s", name);
	FILE *file = fopen(text, "re");

	if (!file)
		return -1;
	long value = fgets(text, sizeof(text), file) ? strtol(text, &end, 10) : -1;

	fclose(file);
	return end == text ? -1 : value;
}

static void read_defaults(void)
{
	long value = read_default("polling_time");

	if (value >= 0)
		defaults.spin_us = (int)sv_min((uint64_t)value, INT_MAX);
	for (size_t i = 0; i < SV_COUNT(int_options); i++) {
		value = int_options[i].file ? read_default(int_options[i].file) : -1;
		if (value >= 0)
			store(&defaults.options, &int_options[i], value);
	}
}

const struct sv_rs_defaults *sv_rs_defaults(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_defaults);
	return &defaults;
}

static const struct int_option *find_int_option(int level, int name)
{
	for (size_t i = 0; i < SV_COUNT(int_options); i++) {
		if (int_options[i].level == level && int_options[i].name == name)
			return &int_options[i];
	}
	return NULL;
}

static int set_int(struct sv_rs_socket *socket, const struct int_option *option, int value)
{
	struct sv_rs_options before = socket->options;

	if (option->traits & FLAG)
		value = value != 0;
	if (option->traits & SIZES_QUEUES) {
		if (socket->has_queues)
			return option->level == SOL_RDMA ? -EINVAL : 0;
	} else if (value < option->least || value > option->most) {
		return -EINVAL;
	}
	store(&socket->options, option, (int64_t)value * (option->traits & DOUBLED ? 2 : 1));
	int result = socket->ops->apply_option ? socket->ops->apply_option(socket, option->level, option->name) : 0;

	if (result != 0)
		socket->options = before;
	return result;
}

static struct timeval *find_timeout(struct sv_rs_socket *socket, int level, int name)
{
	if (level != SOL_SOCKET || (name != SO_SNDTIMEO && name != SO_RCVTIMEO))
		return NULL;
	return name == SO_SNDTIMEO ? &socket->options.send_timeout : &socket->options.receive_timeout;
}

static int set_timeout(struct timeval *timeout, const void *value, socklen_t length)
{
	struct timeval wanted;

	if (length < sizeof(wanted))
		return -EINVAL;
	memcpy(&wanted, value, sizeof(wanted));
	if (wanted.tv_sec < 0 || wanted.tv_usec < 0 || (sv_time)wanted.tv_usec >= SV_SEC / SV_US)
		return -EDOM;
	*timeout = wanted;
	return 0;
}

static int set_linger(struct linger *linger, const void *value, socklen_t length)
{
	if (length < sizeof(*linger))
		return -EINVAL;
	memcpy(linger, value, sizeof(*linger));
	if (linger->l_linger < 0)
		linger->l_linger = INT_MAX;
	return 0;
}

static int set_route(struct sv_rs_stream *stream, const void *value, socklen_t length)
{
	if (stream->state != SV_RS_IDLE || length == 0 || length % sizeof(struct ibv_path_data) != 0)
		return -EINVAL;
	struct ibv_path_data *paths = realloc(stream->paths, length);

	if (!paths)
		return -ENOMEM;
	stream->paths = memcpy(paths, value, length);
	stream->paths_bytes = length;
	return 0;
}

/* A datagram rsocket's UDP socket takes every option that a UDP socket has. */
static bool belongs_to_udp(const struct sv_rs_socket *socket, int level)
{
	return socket->type == SOCK_DGRAM && level != SOL_RDMA;
}

static int set_option(struct sv_rs_socket *socket, int level, int name, const void *value, socklen_t length)
{
	const struct int_option *option = find_int_option(level, name);
	struct timeval *timeout = find_timeout(socket, level, name);
	int number;

	if (!value)
		return -EFAULT;
	if (belongs_to_udp(socket, level) && setsockopt(socket->fd, level, name, value, length) != 0)
		return -errno;
	if (option && length >= sizeof(number)) {
		memcpy(&number, value, sizeof(number));
		return set_int(socket, option, number);
	}
	if (timeout)
		return set_timeout(timeout, value, length);
	if (level == SOL_SOCKET && name == SO_LINGER)
		return set_linger(&socket->options.linger, value, length);
	if (belongs_to_udp(socket, level))
		return 0;
	if (level == SOL_RDMA && name == RDMA_ROUTE && socket->type == SOCK_STREAM)
		return set_route(sv_rs_stream_of(socket), value, length);
	/* The device settles these for an RC QP. */
	if (level == IPPROTO_TCP && (name == TCP_CONGESTION || name == TCP_MAXSEG))
		return 0;
	return option ? -EINVAL : -EOPNOTSUPP;
}

SV_EXPORT int rsetsockopt(int socket, int level, int optname, const void *optval, socklen_t optlen)
{
	struct sv_rs_socket *held = sv_rs_enter(socket);

	return held ? (int)sv_rs_leave(held, set_option(held, level, optname, optval, optlen)) : -1;
}

/* Where rgetsockopt() puts its answer. */
struct answer {
	void *bytes;
	socklen_t *length;
};

static int answer(struct answer to, const void *value, size_t length)
{
	*to.length = (socklen_t)sv_min(*to.length, length);
	memcpy(to.bytes, value, *to.length);
	return 0;
}

static int answer_int(struct answer to, int value)
{
	return answer(to, &value, sizeof(value));
}

static const struct ibv_sa_path_rec *path_in_use(const struct sv_rs_stream *stream)
{
	return stream->socket.has_peer && stream->id->route.num_paths > 0 ? stream->id->route.path_rec : NULL;
}

static int get_route(const struct sv_rs_stream *stream, struct answer to)
{
	enum {
		EXACTLY = 2 << 6,
		REVERSIBLE = 1 << 7
	};
	const struct ibv_sa_path_rec *path = path_in_use(stream);

	if (*to.length < sv_max(stream->paths_bytes, sizeof(struct ibv_path_data)))
		return -EINVAL;
	if (stream->paths)
		return answer(to, stream->paths, stream->paths_bytes);
	if (!path)
		return answer(to, "", 0);
	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .dgid = path->dgid,
			  .sgid = path->sgid,
			  .dlid = path->dlid,
			  .slid = path->slid,
			  .flowlabel_hoplimit = htonl(ntohl(path->flow_label) << 8 | path->hop_limit),
			  .tclass = path->traffic_class,
			  .reversible_numpath = path->reversible ? REVERSIBLE | 1 : 1,
			  .pkey = path->pkey,
			  .qosclass_sl = htons(path->sl),
			  .mtu = EXACTLY | path->mtu,
			  .rate = EXACTLY | path->rate,
			  .packetlifetime = EXACTLY | path->packet_life_time },
	};

	return answer(to, &data, sizeof(data));
}

static int get_stream_option(struct sv_rs_stream *stream, int level, int name, struct answer to)
{
	static const uint8_t tcp_states[] = {
		[SV_RS_IDLE] = TCP_CLOSE,          [SV_RS_LISTENING] = TCP_LISTEN,
		[SV_RS_CONNECTING] = TCP_SYN_SENT, [SV_RS_CONNECTED] = TCP_ESTABLISHED,
		[SV_RS_ENDED] = TCP_CLOSE,
	};
	const struct ibv_sa_path_rec *path = path_in_use(stream);
	struct tcp_info info = {
		.tcpi_state = tcp_states[stream->state],
		.tcpi_snd_mss = path ? 256U << (path->mtu - IBV_MTU_256) : DEFAULT_SEGMENT_BYTES,
		.tcpi_snd_cwnd = (uint32_t)stream->socket.options.send_depth,
	};

	if (level == SOL_RDMA && name == RDMA_ROUTE)
		return get_route(stream, to);
	if (level == SOL_SOCKET && name == SO_ACCEPTCONN)
		return answer_int(to, stream->state == SV_RS_LISTENING);
	if (level == SOL_SOCKET && name == SO_BROADCAST)
		return answer_int(to, 0);
	if (level == IPPROTO_TCP && name == TCP_MAXSEG)
		return answer_int(to, (int)info.tcpi_snd_mss);
	if (level == IPPROTO_TCP && name == TCP_INFO)
		return answer(to, &info, sizeof(info));
	if (level == IPPROTO_TCP && name == TCP_CONGESTION)
		return answer(to, "none", sizeof("none"));
	return -EOPNOTSUPP;
}

static int get_option(struct sv_rs_socket *socket, int level, int name, struct answer to)
{
	const struct int_option *option = find_int_option(level, name);
	const struct timeval *timeout = find_timeout(socket, level, name);

	if (!to.bytes || !to.length)
		return -EFAULT;
	if (option) {
		int value = *field_of(&socket->options, option);

		return answer_int(to, value < 0 ? 0 : value);
	}
	if (timeout)
		return answer(to, timeout, sizeof(*timeout));
	if (level == SOL_SOCKET && name == SO_LINGER)
		return answer(to, &socket->options.linger, sizeof(struct linger));
	if (level == SOL_SOCKET && name == SO_ERROR)
		return answer_int(to, -sv_rs_take_error(socket, 0));
	if (level == SOL_SOCKET && name == SO_TYPE)
		return answer_int(to, socket->type);
	if (level == SOL_SOCKET && name == SO_DOMAIN)
		return answer_int(to, socket->family);
	if (belongs_to_udp(socket, level))
		return getsockopt(socket->fd, level, name, to.bytes, to.length) == 0 ? 0 : -errno;
	return socket->type == SOCK_STREAM ? get_stream_option(sv_rs_stream_of(socket), level, name, to) : -EOPNOTSUPP;
}

SV_EXPORT int rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen)
{
	struct sv_rs_socket *held = sv_rs_enter(socket);

	return held ? (int)sv_rs_leave(held, get_option(held, level, optname, (struct answer){ optval, optlen })) : -1;
}
