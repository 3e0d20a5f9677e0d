/* The packet socket. */
#include "raw/interface.h"

#include "flow/offload.h"
#include "os/descriptor.h"

#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	RECEIVE_BUFFER = 4 << 20 /* frames that outlast a descheduled thread, against the kernel's memory */
};

static int bind_to(int fd, int index, uint16_t protocol)
{
	struct sockaddr_ll link = { .sll_family = AF_PACKET, .sll_protocol = htobe16(protocol), .sll_ifindex = index };

	return syscall(SYS_bind, fd, &link, sizeof(link)) ? errno : 0;
}

static bool bind_if_ethernet(struct sv_interface *interface, int fd, int index)
{
	struct sockaddr_ll link = { 0 };
	socklen_t length = sizeof(link);

	if (!index || bind_to(fd, index, 0) || syscall(SYS_getsockname, fd, &link, &length) ||
	    link.sll_hatype != ARPHRD_ETHER)
		return false;
	interface->index = index;
	memcpy(interface->mac, link.sll_addr, sizeof(interface->mac));
	return true;
}

static void set_option(int fd, int level, int name, int value)
{
	syscall(SYS_setsockopt, fd, level, name, &value, sizeof(value));
}

int sv_interface_open(struct sv_interface *interface, struct sv_device *device)
{
	int fd = sv_socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return sv_refuse_system(errno, errno == EPERM ? "open a packet socket, which takes CAP_NET_RAW"
							      : "open a packet socket");
	for (size_t i = 0; i < SV_MAX_GIDS; i++) {
		if (!bind_if_ethernet(interface, fd, (int)device->gids[i].ifindex))
			continue;
		set_option(fd, SOL_PACKET, PACKET_AUXDATA, 1);
		set_option(fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
		interface->device = device;
		interface->watch.fd = fd;
		return 0;
	}
	close(fd);
	return sv_refuse(sv_thread_why(), SV_SYSTEM, "no Ethernet interface gives %s an address", device->ibv.name);
}

int sv_interface_listen(struct sv_interface *interface)
{
	return bind_to(interface->watch.fd, interface->index, ETH_P_ALL);
}

void sv_interface_admit(const struct sv_interface *interface, const struct sv_flow_rule *rule, bool admit)
{
	static const uint8_t whole[ETH_ALEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	struct packet_mreq request = { .mr_ifindex = interface->index };
	const uint8_t *mac = rule->value.dst_mac;

	/* A rule that says nothing of the destination takes what the interface receives already. */
	if (rule->type == IBV_FLOW_ATTR_MC_DEFAULT) {
		request.mr_type = PACKET_MR_ALLMULTI;
	} else if (rule->type != IBV_FLOW_ATTR_NORMAL) {
		request.mr_type = PACKET_MR_PROMISC;
	} else if (memcmp(rule->mask.dst_mac, whole, ETH_ALEN) == 0 && memcmp(mac, interface->mac, ETH_ALEN) != 0) {
		request.mr_type = mac[0] & 1 ? PACKET_MR_MULTICAST : PACKET_MR_UNICAST;
		request.mr_alen = ETH_ALEN;
		memcpy(request.mr_address, mac, ETH_ALEN);
	} else {
		return;
	}
	syscall(SYS_setsockopt, interface->watch.fd, SOL_PACKET, admit ? PACKET_ADD_MEMBERSHIP : PACKET_DROP_MEMBERSHIP,
		&request, sizeof(request));
}

void sv_interface_send(const struct sv_interface *interface, const uint8_t *frame, uint32_t length)
{
	int saved = errno;

	if (syscall(SYS_sendto, interface->watch.fd, frame, (size_t)length, MSG_DONTWAIT, NULL, 0) < 0)
		sv_count(interface->device->counters,
			 errno == EMSGSIZE ? SV_COUNT_DROP_TOO_BIG : SV_COUNT_DROP_NOT_SENT, 1);
	errno = saved;
}

int sv_interface_receive(const struct sv_interface *interface, uint8_t *room, uint32_t most, uint8_t **frame)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
	struct iovec piece = { room + SV_VLAN_BYTES, most };
	struct tpacket_auxdata about = { 0 };
	struct sockaddr_ll from = { 0 };
	struct msghdr message = { .msg_name = &from,
				  .msg_namelen = sizeof(from),
				  .msg_iov = &piece,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	long length = syscall(SYS_recvmsg, interface->watch.fd, &message, MSG_DONTWAIT);
	struct sv_headers headers;

	if (length < 0)
		return -1;
	/* What the fabric's own QPs send has come through shared memory. */
	if (from.sll_pkttype == PACKET_OUTGOING || length < SV_ETHERNET_HEADER)
		return 0;
	if (message.msg_flags & MSG_TRUNC) {
		sv_count(interface->device->counters, SV_COUNT_DROP_TOO_BIG, 1);
		return 0;
	}
	if (CMSG_FIRSTHDR(&message))
		memcpy(&about, CMSG_DATA((struct cmsghdr *)control), sizeof(about));
	*frame = piece.iov_base;
	/* A virtual interface leaves the checksum to an adapter that never comes. */
	if (about.tp_status & TP_STATUS_CSUMNOTREADY) {
		sv_headers_parse(*frame, (uint32_t)length, &headers);
		sv_checksums_fill(*frame, &headers);
	}
	if (!(about.tp_status & TP_STATUS_VLAN_VALID))
		return (int)length;
	uint16_t tag[] = { htobe16(about.tp_status & TP_STATUS_VLAN_TPID_VALID ? about.tp_vlan_tpid : ETHERTYPE_VLAN),
			   htobe16(about.tp_vlan_tci) };

	*frame = memmove(room, *frame, SV_VLAN_OFFSET);
	memcpy(room + SV_VLAN_OFFSET, tag, sizeof(tag));
	return (int)length + SV_VLAN_BYTES;
}
