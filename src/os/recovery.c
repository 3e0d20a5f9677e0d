/* The fault handler, and the check of a range against the process's mappings. */
#include "os/recovery.h"

#include "base/copy.h"
#include "os/mappings.h"
#include "os/restartable.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* Up to here one system call both checks a range and faults it in. A larger one may be sparse, and is left so. */
#define MOST_POPULATED (16 << 20)

static struct sigaction previous[2];
static void (*_Atomic last_words)(void);

static void say_last_words(void)
{
	void (*say)(void) = last_words;

	if (say)
		say();
}

/* A handler without SA_SIGINFO is called so too: the kernel also passes it all three. */
typedef void handler(int number, siginfo_t *info, void *context);

/* Does what the kernel would before it calls the earlier handler, and returns that; or NULL if there is none. */
static sv_noinline handler *prepare_to_pass_on(int number, const siginfo_t *info)
{
	struct sigaction action = previous[number == SIGBUS];
	bool sent = info->si_code <= 0;

	if (action.sa_handler == SIG_IGN && sent)
		return NULL;
	say_last_words();
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		signal(number, SIG_DFL); /* a real fault happens again on return */
		if (sent)
			raise(number);
		return NULL;
	}
	if (action.sa_flags & SA_RESETHAND)
		previous[number == SIGBUS].sa_handler = SIG_DFL;
	if (!(action.sa_flags & SA_NODEFER))
		sigaddset(&action.sa_mask, number);
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &action.sa_mask, NULL, sizeof(uint64_t));
	return action.sa_sigaction;
}

/*
 * The earlier handler is reached by a tail call, so that its backtrace of the program's own crash has no frame of ours.
 * Putting it back in our place would not do: a runtime that handles faults and goes on would leave us without one.
 */
static void on_fault(int number, siginfo_t *info, void *context)
{
	handler *earlier;

	if (info->si_code > 0 && (sv_copy_recover(context) || sv_restartable_recover(context)))
		return;
	earlier = prepare_to_pass_on(number, info);
	if (earlier)
		earlier(number, info, context);
}

static void install(void)
{
	struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER };

	sigaction(SIGSEGV, &action, &previous[0]);
	sigaction(SIGBUS, &action, &previous[1]);
}

void sv_recovery_install(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static _Thread_local bool unblocked;
	sigset_t faults;

	if (unblocked)
		return;
	pthread_once(&once, install);
	sigemptyset(&faults);
	sigaddset(&faults, SIGSEGV);
	sigaddset(&faults, SIGBUS);
	unblocked = !pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

static void on_fatal_signal(int number, siginfo_t *info, sv_unused void *context)
{
	say_last_words();
	signal(number, SIG_DFL); /* a real fault happens again on return */
	if (info->si_code <= 0)
		raise(number);
}

void sv_recovery_last_words(void (*say)(void))
{
	static const int fatal[] = { SIGABRT, SIGSEGV };
	const struct sigaction ours = { .sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK },
			       none = { .sa_handler = SIG_DFL };
	struct sigaction now;

	if (atomic_exchange(&last_words, say) == say)
		return;
	for (size_t i = 0; i < SV_COUNT(fatal); i++)
		if (!sigaction(fatal[i], NULL, &now) && now.sa_handler == (say ? none : ours).sa_handler)
			sigaction(fatal[i], say ? &ours : &none, NULL);
}

static char *page_of(const void *address)
{
	return (char *)((uintptr_t)address & ~((uintptr_t)getpagesize() - 1));
}

bool sv_memory_populate(const void *start, size_t length, bool write)
{
	char *page = page_of(start);

	return !madvise(page, length + (size_t)((const char *)start - page),
			write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

enum sv_memory sv_memory_check(const void *start, size_t length, bool write, uint64_t *where)
{
	uint64_t end = (uintptr_t)start + length;
	enum sv_memory verdict = SV_MEMORY_USABLE;
	struct sv_mappings walk;
	struct sv_mapping mapping;
	int fd;

	*where = (uintptr_t)start;
	if (!length || (length <= MOST_POPULATED && sv_memory_populate(start, length, write)))
		return SV_MEMORY_USABLE;
	fd = sv_mappings_open();
	if (fd < 0) /* without /proc, or a descriptor, only holes can be found */
		return msync(page_of(start), end - (uintptr_t)page_of(start), MS_ASYNC) ? SV_MEMORY_UNMAPPED : verdict;
	sv_mappings_start(&walk, fd, *where);
	while (!verdict && *where < end) {
		if (!sv_mappings_next(&walk, &mapping) || mapping.start > *where)
			verdict = SV_MEMORY_UNMAPPED;
		else if (!(mapping.protection & (write ? PROT_WRITE : PROT_READ | PROT_WRITE)))
			verdict = SV_MEMORY_PROTECTED;
		else
			*where = mapping.end;
	}
	close(fd);
	return verdict;
}
