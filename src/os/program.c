/* The main thread's end is announced by a destructor. Only from then on are the others looked for, in /proc. */
#include "os/program.h"

#include "os/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREAD_NAME "softverbs"
/* Wake-ups of a process that has lost its main thread, against how long it outlives its last one. */
#define LOOK_AGAIN (100 * SV_MS)

static pthread_key_t main_key;
static _Atomic bool main_runs; /* false too if another thread loaded the library */
static _Atomic int watcher = -1;
static cpu_set_t first_cpus; /* those that the process began with */

static void main_ends(sv_unused void *value)
{
	int fd;

	main_runs = false;
	fd = watcher;
	if (fd >= 0)
		sv_eventfd_post(fd);
}

static void begin(void)
{
	watcher = -1;
	main_runs = syscall(SYS_gettid) == getpid() && !pthread_setspecific(main_key, &main_key);
	sched_getaffinity(0, sizeof(first_cpus), &first_cpus);
}

static __attribute__((constructor)) void load(void)
{
	if (pthread_key_create(&main_key, main_ends))
		return;
	begin();
	pthread_atfork(NULL, NULL, begin);
}

/* A real-time thread that spins never lets another of its own priority run on its processor. */
void sv_program_adopt_thread(void)
{
	int policy = sched_getscheduler(0);
	struct sched_param param;
	cpu_set_t cpus;

	prctl(PR_SET_NAME, THREAD_NAME);
	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		return;
	CPU_OR(&cpus, &cpus, &first_cpus);
	if ((policy == SCHED_FIFO || policy == SCHED_RR) && !sched_getparam(0, &param)) {
		param.sched_priority++;
		if (sched_setparam(0, &param))
			memset(&cpus, 0xff, sizeof(cpus));
	}
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

void sv_program_watch(int eventfd)
{
	watcher = eventfd;
}

sv_time sv_program_patience(void)
{
	return main_runs ? SV_NEVER : LOOK_AGAIN;
}

/* The file begins "TID (NAME) STATE". A thread that goes as we look may have started another, so it counts. */
static bool is_of_the_program(DIR *tasks, const char *tid)
{
	char path[NAME_MAX + sizeof("/stat")], stat[64] = "";
	const char *end;
	int fd;

	snprintf(path, sizeof(path), "%s/stat", tid);
	fd = openat(dirfd(tasks), path, O_RDONLY | O_CLOEXEC);
	end = fd >= 0 && read(fd, stat, sizeof(stat) - 1) > 0 ? strrchr(stat, ')') : NULL;
	if (fd >= 0)
		close(fd);
	return !end || (end[2] != 'Z' && !strstr(stat, " (" THREAD_NAME ") "));
}

bool sv_program_has_ended(void)
{
	static _Thread_local sv_time next_look;
	bool ended = true;
	sigset_t none;
	DIR *tasks;

	if (sv_likely(main_runs) || sv_now() < next_look)
		return false;
	next_look = sv_now() + LOOK_AGAIN / 2;
	if (!(tasks = opendir("/proc/self/task")))
		return false;
	for (const struct dirent *entry; ended && (entry = readdir(tasks));)
		ended = entry->d_name[0] == '.' || !is_of_the_program(tasks, entry->d_name);
	closedir(tasks);
	if (ended) {
		sigemptyset(&none);
		pthread_sigmask(SIG_SETMASK, &none, NULL);
	}
	return ended;
}
