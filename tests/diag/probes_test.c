/* A refusal that the program recovers from is not explained, and every other one is, however the program ends. */
#include "said.h"

#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static void close_in_silence(void)
{
	OK(ibv_close_device(here.ctx));
	SILENT();
}

TEST(probe_for_a_free_port_is_quiet)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	struct rdma_cm_id *id;

	for (int server = 0; server < 12; server++) {
		uint16_t port = 2600;

		OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
		do
			address.sin_port = htobe16(port++);
		while (rdma_bind_addr(id, (struct sockaddr *)&address));
		EQ(port, 2601 + server);
	}
	close_in_silence();
}

BARE_TEST(probe_of_extended_cqs_is_quiet)
{
	open_with("PROFILE", "pvrdma");
	REFUSED(ibv_create_cq_ex(here.ctx, &(struct ibv_cq_init_attr_ex){ .cqe = 4 }), EOPNOTSUPP);
	plain_cq(4);
	close_in_silence();
}

TEST(probe_of_a_buffers_rights_is_quiet)
{
	void *read_only = mmap(NULL, BUF, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REFUSED(ibv_reg_mr(here.pd, read_only, BUF, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	MADE(ibv_reg_mr(here.pd, read_only, BUF, 0));
	close_in_silence();
}

TEST(probe_is_not_what_another_buffer_or_kind_makes_of_a_refusal)
{
	REFUSED(ibv_reg_mr(here.pd, here.tx, BUF, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	REFUSED(ibv_create_cq(here.ctx, here.dev.max_cqe + 1, NULL, NULL, 0), EINVAL);
	MADE(ibv_reg_mr(here.pd, here.rx, BUF, ACCESS_ALL));
	plain_srq(4, 1);
	SAID("ibv_reg_mr failed with EINVAL");
	SAID("ibv_create_cq failed with EINVAL");
}

static void crash(void)
{
	*(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 0;
}

static void leave(void)
{
	exit(1);
}

BARE_TEST(probe_that_was_none_is_explained_as_the_program_ends)
{
	static void (*const ends[])(void) = { leave, abort, crash };
	static const int signals[] = { 0, SIGABRT, SIGSEGV };
	int status;

	OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
	/* A sanitizer has its own idea of how a process ends. */
	for (size_t i = 0; i < (*MADE(getenv("SV_SANITIZE")) ? 1 : COUNT(ends)); i++) {
		if (!fork()) {
			struct ibv_context *context = MADE(ibv_open_device(MADE(ibv_get_device_list(NULL))[0]));

			REFUSED(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
			ends[i]();
		}
		CHECK(wait(&status) > 0);
		EQ(WIFSIGNALED(status) ? WTERMSIG(status) : 0, signals[i]);
		EQ(times_said("ibv_create_cq failed with EINVAL"), i + 1);
	}
}
