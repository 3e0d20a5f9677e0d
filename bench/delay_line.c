/*
 * delay_line NAME MTU ROUND-TRIP-MS PID PID: gives the network namespaces of two processes an Ethernet interface each,
 * and carries frames between them, late but never lost. It does what netem does, on kernels that lack it.
 */
#include "harness.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	RING_BYTES = 64 << 20,
	BLOCK_BYTES = 1 << 16,
	FRAME_HEADROOM = 256,
	TICK_NS = 100000,
};

/* A frame waits in the kernel's receive ring until it is due. */
struct end {
	int socket;
	char *ring;
	unsigned frame_bytes, next;
};

static void run(const char *command)
{
	pid_t pid = fork();
	int status;

	if (!pid)
		_exit(execlp("sh", "sh", "-c", command, NULL));
	CHECK(waitpid(pid, &status, 0) == pid && !status);
}

static void set(int socket, int option, int value)
{
	CHECK(!setsockopt(socket, SOL_PACKET, option, &value, sizeof(value)));
}

/* With gso_max_segs 1 the sender cuts its batches into packets, as a NIC would. */
static struct end open_end(const char *inner, const char *outer, unsigned mtu, unsigned pid)
{
	struct end end = { .socket = socket(AF_PACKET, SOCK_RAW, 0), .frame_bytes = 2048 };
	struct sockaddr_ll address = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	char command[256];

	snprintf(command, sizeof(command),
		 "ip link add name %s mtu %u type veth peer name %s mtu %u gso_max_segs 1 netns %u && "
		 "ip link set %s addrgenmode none",
		 inner, mtu, outer, mtu, pid, inner);
	run(command);
	while (end.frame_bytes < mtu + FRAME_HEADROOM)
		end.frame_bytes *= 2;
	struct tpacket_req ring = { BLOCK_BYTES, RING_BYTES / BLOCK_BYTES, end.frame_bytes,
				    RING_BYTES / end.frame_bytes };

	set(end.socket, PACKET_VERSION, TPACKET_V2);
	set(end.socket, PACKET_VNET_HDR, 1); /* it says that the checksum is yet to be made */
	CHECK(!setsockopt(end.socket, SOL_PACKET, PACKET_RX_RING, &ring, sizeof(ring)));
	end.ring = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, end.socket, 0);
	address.sll_ifindex = (int)if_nametoindex(inner);
	CHECK(end.ring != MAP_FAILED && !bind(end.socket, (struct sockaddr *)&address, sizeof(address)));
	return end;
}

/* Returns whether a frame is left waiting. */
static int pass_on(struct end *from, const struct end *to, uint64_t delay_ns)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	for (;; from->next = (from->next + from->frame_bytes) % RING_BYTES) {
		struct tpacket2_hdr *frame = (struct tpacket2_hdr *)(from->ring + from->next);
		const size_t extra = sizeof(struct virtio_net_hdr);

		if (!(__atomic_load_n(&frame->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
			return 0;
		if ((now.tv_sec - frame->tp_sec) * 1000000000 + now.tv_nsec - frame->tp_nsec < (int64_t)delay_ns)
			return 1;
		send(to->socket, (char *)frame + frame->tp_mac - extra, frame->tp_snaplen + extra, 0);
		__atomic_store_n(&frame->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 6 && !unshare(CLONE_NEWNET));
	unsigned mtu = bench_number(argv[2]);
	uint64_t delay_ns = bench_number(argv[3]) * UINT64_C(500000);
	struct end ends[2] = { open_end("left", argv[1], mtu, bench_number(argv[4])),
			       open_end("right", argv[1], mtu, bench_number(argv[5])) };

	run("ip link set left up && ip link set right up");
	/* Binding to an interface that is down has left an error on each socket. */
	for (int i = 0; i < 2; i++)
		getsockopt(ends[i].socket, SOL_SOCKET, SO_ERROR, &(int){ 0 }, &(socklen_t){ sizeof(int) });
	puts("ready");
	fflush(stdout);
	for (;;) {
		if (pass_on(&ends[0], &ends[1], delay_ns) + pass_on(&ends[1], &ends[0], delay_ns))
			nanosleep(&(struct timespec){ .tv_nsec = TICK_NS }, NULL);
		else
			poll((struct pollfd[]){ { ends[0].socket, POLLIN, 0 }, { ends[1].socket, POLLIN, 0 } }, 2, -1);
	}
}
