/* Every value is read from the view of sysfs, so the two cannot disagree. */
#include "shim/nldev.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/sysfs_view.h"

#define PORT "ports/1/"
#define ABSENT UINT32_MAX

struct answer {
	const struct nlmsghdr *request;
	uint32_t port_id;
	struct sv_nldev_reply *reply;
	struct nlmsghdr *message; /* the one being written */
};

struct line {
	char text[64];
};

/* Empty if there is no such file. */
static struct line read_line(uint32_t device, const char *file)
{
	struct line line = { "" };
	char path[128];

	snprintf(path, sizeof(path), SV_VIEW_SYS "/softverbs%u/%s", device, file);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd >= 0 && read(fd, line.text, sizeof(line.text) - 1) > 0)
		line.text[strcspn(line.text, "\n")] = '\0';
	if (fd >= 0)
		close(fd);
	return line;
}

static uint32_t read_number(uint32_t device, const char *file)
{
	return (uint32_t)strtoul(read_line(device, file).text, NULL, 0);
}

/* The first four groups of hexadecimal digits. */
static uint64_t read_guid(uint32_t device, const char *file)
{
	struct line line = read_line(device, file);
	char *group = line.text;
	uint64_t guid = 0;

	for (int i = 0; i < 4; i++)
		guid = guid << 16 | strtoul(group + (*group == ':'), &group, 16);
	return guid;
}

static void append(struct answer *answer, const void *bytes, size_t size)
{
	struct sv_nldev_reply *reply = answer->reply;
	char *end = reply->bytes + reply->length;

	if (NLMSG_ALIGN(size) > sizeof(reply->bytes) - reply->length)
		return;
	memset(mempcpy(end, bytes, size), 0, NLMSG_ALIGN(size) - size);
	reply->length += NLMSG_ALIGN(size);
	answer->message->nlmsg_len = (uint32_t)(reply->bytes + reply->length - (char *)answer->message);
}

static void begin(struct answer *answer, uint16_t type, uint16_t flags)
{
	struct nlmsghdr header = { 0, type, flags, answer->request->nlmsg_seq, answer->port_id };

	answer->message = (struct nlmsghdr *)(answer->reply->bytes + answer->reply->length);
	append(answer, &header, sizeof(header));
}

static void put(struct answer *answer, uint16_t type, const void *value, size_t size)
{
	append(answer, &(struct nlattr){ (uint16_t)(NLA_HDRLEN + size), type }, NLA_HDRLEN);
	append(answer, value, size);
}

static void put_text(struct answer *answer, uint16_t type, const char *text)
{
	put(answer, type, text, strlen(text) + 1);
}

#define PUT(answer, name, type, value) put(answer, RDMA_NLDEV_ATTR_##name, &(type){ (type)(value) }, sizeof(type))

static bool is_ethernet(uint32_t device)
{
	return strcmp(read_line(device, PORT "link_layer").text, "Ethernet") == 0;
}

static void put_device(struct answer *answer, uint32_t device)
{
	put_text(answer, RDMA_NLDEV_ATTR_FW_VERSION, read_line(device, "fw_ver").text);
	PUT(answer, NODE_GUID, uint64_t, read_guid(device, "node_guid"));
	PUT(answer, SYS_IMAGE_GUID, uint64_t, read_guid(device, "sys_image_guid"));
	PUT(answer, DEV_NODE_TYPE, uint8_t, read_number(device, "node_type"));
	put_text(answer, RDMA_NLDEV_ATTR_DEV_PROTOCOL, is_ethernet(device) ? "roce" : "ib");
}

static void put_port(struct answer *answer, uint32_t device)
{
	struct line interface = read_line(device, PORT "gid_attrs/ndevs/0");

	if (!is_ethernet(device)) {
		PUT(answer, CAP_FLAGS, uint64_t, read_number(device, PORT "cap_mask"));
		PUT(answer, SUBNET_PREFIX, uint64_t, read_guid(device, PORT "gids/0"));
		PUT(answer, LID, uint32_t, read_number(device, PORT "lid"));
		PUT(answer, SM_LID, uint32_t, read_number(device, PORT "sm_lid"));
		PUT(answer, LMC, uint8_t, read_number(device, PORT "lid_mask_count"));
	}
	PUT(answer, PORT_STATE, uint8_t, read_number(device, PORT "state"));
	PUT(answer, PORT_PHYS_STATE, uint8_t, read_number(device, PORT "phys_state"));
	if (*interface.text) {
		PUT(answer, NDEV_INDEX, uint32_t, if_nametoindex(interface.text));
		put_text(answer, RDMA_NLDEV_ATTR_NDEV_NAME, interface.text);
	}
}

static uint32_t find_number(const struct nlmsghdr *request, uint16_t type)
{
	struct nlattr attribute;
	uint32_t value = ABSENT;

	for (size_t at = NLMSG_HDRLEN; at + NLA_HDRLEN + sizeof(value) <= request->nlmsg_len;
	     at += NLA_ALIGN(sv_max(attribute.nla_len, NLA_HDRLEN))) {
		memcpy(&attribute, (const char *)request + at, sizeof(attribute));
		if (attribute.nla_type == type)
			memcpy(&value, (const char *)request + at + NLA_HDRLEN, sizeof(value));
	}
	return value;
}

/* Returns 0 or an errno. A device has one port, so its count of ports and that port's number are the same. */
static int describe(struct answer *answer, bool dump)
{
	const struct nlmsghdr *request = answer->request;
	bool ports = request->nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET);
	uint32_t wanted = find_number(request, RDMA_NLDEV_ATTR_DEV_INDEX);
	int error = EINVAL;

	if (!ports && request->nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET))
		return EOPNOTSUPP;
	if (ports && !dump && find_number(request, RDMA_NLDEV_ATTR_PORT_INDEX) != 1)
		return EINVAL;
	for (uint32_t device = 0; device < SV_MAX_DEVICES; device++) {
		char name[32];

		if (((ports || !dump) && device != wanted) || !*read_line(device, "node_type").text)
			continue;
		snprintf(name, sizeof(name), "softverbs%u", device);
		begin(answer, request->nlmsg_type, dump ? NLM_F_MULTI : 0);
		PUT(answer, DEV_INDEX, uint32_t, device);
		put_text(answer, RDMA_NLDEV_ATTR_DEV_NAME, name);
		PUT(answer, PORT_INDEX, uint32_t, 1);
		(ports ? put_port : put_device)(answer, device);
		error = 0;
	}
	return dump && !ports ? 0 : error;
}

void sv_nldev_answer(const struct nlmsghdr *request, uint32_t port_id, struct sv_nldev_reply *reply)
{
	struct answer answer = { request, port_id, reply, NULL };
	bool dump = (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;

	reply->length = 0;
	struct nlmsgerr result = { -describe(&answer, dump), *request };

	if (dump && !result.error) {
		begin(&answer, NLMSG_DONE, NLM_F_MULTI);
		append(&answer, &result.error, sizeof(result.error));
	} else if (result.error || (request->nlmsg_flags & NLM_F_ACK)) {
		begin(&answer, NLMSG_ERROR, NLM_F_CAPPED);
		append(&answer, &result, sizeof(result));
	}
}
