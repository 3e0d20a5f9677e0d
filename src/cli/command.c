/* Starts the user's command, and stands in for it towards whoever sends signals or waits. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"

int sv_exec_command(char **command)
{
	execvp(command[0], command);
	if (errno == ENOENT)
		return sv_cli_fail(SV_EXIT_NOT_FOUND, "cannot run '%s': command not found", command[0]);
	return sv_cli_fail(SV_EXIT_CANNOT_RUN, "cannot run '%s': %s", command[0], strerror(errno));
}

static void raise_with_default_action(int number)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, number);
	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	sigprocmask(SIG_BLOCK, &one, NULL);
}

static bool is_job_stop(int number)
{
	return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

/* Orphans among the command's descendants become our children too. */
static bool has_changed(pid_t child, int *status)
{
	pid_t pid;

	while ((pid = waitpid(-1, status, WNOHANG | WUNTRACED)) > 0 && pid != child)
		continue;
	return pid == child;
}

bool sv_command_left_descendants(void)
{
	pid_t pid;

	while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
		continue;
	return pid == 0;
}

static int wait_and_forward(pid_t child, const sigset_t *signals)
{
	for (;;) {
		siginfo_t info;
		int status;
		int number = sigwaitinfo(signals, &info);

		if (number == SIGCHLD && has_changed(child, &status)) {
			if (!WIFSTOPPED(status))
				return status;
			/* The shell learns of Ctrl-Z from our stopping. */
			if (is_job_stop(WSTOPSIG(status)))
				raise_with_default_action(WSTOPSIG(status));
		} else if (number > 0 && number != SIGCHLD) {
			/* The terminal signals the whole group, except that a hang-up goes only to a session leader. */
			if (info.si_code != SI_KERNEL || (number == SIGHUP && getsid(0) == getpid()) ||
			    number == SIGALRM)
				kill(child, number);
		}
	}
}

int sv_supervise_command(char **command)
{
	sigset_t all, inherited;
	pid_t launcher = getpid();

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &inherited);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	/* Ignoring SIGCHLD would discard the command's status. */
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t child = fork();

	if (child < 0)
		return W_EXITCODE(sv_cli_fail(SV_EXIT_SETUP, "cannot start '%s': %s", command[0], strerror(errno)), 0);
	if (child > 0)
		return wait_and_forward(child, &all);

	/* SIGKILL cannot be passed on, so the kernel does it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != launcher)
		raise(SIGKILL);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &inherited, NULL);
	_exit(sv_exec_command(command));
}

int sv_end_like(int wait_status)
{
	if (WIFEXITED(wait_status))
		return WEXITSTATUS(wait_status);
	/* Our core file would overwrite the command's. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	prctl(PR_SET_DUMPABLE, 0);
	raise_with_default_action(WTERMSIG(wait_status));
	return 128 + WTERMSIG(wait_status);
}
