/* What `softverbs doctor` tries out: the things that users do first, started as they start them. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"

/* It tests this machine and the user's fabric, not the other settings of an enclosing run. */
static pid_t start(char **command, int input)
{
	fflush(stdout);
	pid_t child = fork();

	if (child != 0)
		return child;
	for (size_t i = 0; i < SV_SETTING_COUNT; i++) {
		const char *variable = sv_setting_table[i].variable;

		if (strcmp(variable, "SOFTVERBS_ALLOW_PTRACE") != 0 && strcmp(variable, "SOFTVERBS_FABRIC") != 0)
			unsetenv(variable);
	}
	dup2(input, STDIN_FILENO);
	_exit(sv_exec_command(command));
}

static bool succeeds(pid_t child)
{
	int status;

	return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool sv_try_two_commands(char *self)
{
	char test[2 * PATH_MAX];
	int sockets[2];
	pid_t sides[2];

	snprintf(test, sizeof(test), "%.*s/%s/self-test", (int)(strrchr(self, '/') - self), self,
		 SOFTVERBS_LIBRARY_DIR);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
		return false;
	for (int i = 0; i < 2; i++) {
		sides[i] = start((char *[]){ self, "run", "--expect-traffic", "--", test, i ? "1" : "0", NULL },
				 sockets[i]);
		close(sockets[i]);
	}
	bool first = succeeds(sides[0]);

	return succeeds(sides[1]) && first;
}

/* A stat, a directory listing, an open and an exec, each through the shim. */
bool sv_try_shell(char *self)
{
	char script[] = "test -d / && test -c /dev/infiniband/uverbs0 && set -- /sys/class/infiniband/*/node_type && "
			"read -r type <\"$1\" && /bin/sh -c :";

	return succeeds(start((char *[]){ self, "run", "--", "/bin/sh", "-c", script, NULL }, STDIN_FILENO));
}
