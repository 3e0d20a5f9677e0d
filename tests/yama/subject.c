/*
 * yama_subject hold [idle|nobody|anybody]   makes a QP, prints its pid, and waits until it is killed. First it may
 *                                           choose a ptracer itself; `idle` leaves the device alone
 * yama_subject attach PID                   prints whether cross-memory attach to that process is allowed
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

static int make_qp(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && list[0] ? ibv_open_device(list[0]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_cq *cq = pd ? ibv_create_cq(context, 1, NULL, NULL, 0) : NULL;
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	return cq && ibv_create_qp(pd, &attr) ? 0 : -1;
}

static int hold(const char *how)
{
	if ((!strcmp(how, "nobody") && prctl(PR_SET_PTRACER, 0UL)) ||
	    (!strcmp(how, "anybody") && prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)) ||
	    (strcmp(how, "idle") != 0 && make_qp())) {
		perror("yama_subject");
		return 1;
	}
	printf("%d\n", (int)getpid());
	fflush(stdout);
	return pause();
}

/* Nothing is read: the kernel checks the permission first, and then finds that address 0 is not mapped. */
static int attach(pid_t pid)
{
	char byte;

	process_vm_readv(pid, &(struct iovec){ &byte, 1 }, 1, &(struct iovec){ NULL, 1 }, 1, 0);
	puts(errno == EFAULT ? "allowed" : errno == EPERM ? "refused" : strerror(errno));
	return 0;
}

int main(int argc, char **argv)
{
	if (argc >= 2 && !strcmp(argv[1], "hold"))
		return hold(argc > 2 ? argv[2] : "");
	if (argc == 3 && !strcmp(argv[1], "attach"))
		return attach((pid_t)strtol(argv[2], NULL, 10));
	fputs("usage: yama_subject hold [idle|nobody|anybody] | attach PID\n", stderr);
	return 2;
}
