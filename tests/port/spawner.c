/* spawner PROGRAM [ARGUMENT]: starts it in each of ten ways. With no argument, it gets the way's name. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const ways[] = { "execve", "execv",  "execvp",      "execvpe",      "execl",
				    "execlp", "execle", "posix_spawn", "posix_spawnp", "system" };

static int start(size_t way, char *program, char *argument)
{
	char *argv[] = { program, argument, NULL }, line[4096];
	pid_t child;
	int status;

	switch (way) {
	case 0:
		return execve(program, argv, environ);
	case 1:
		return execv(program, argv);
	case 2:
		return execvp(program, argv);
	case 3:
		return execvpe(program, argv, environ);
	case 4:
		return execl(program, program, argument, NULL);
	case 5:
		return execlp(program, program, argument, NULL);
	case 6:
		return execle(program, program, argument, NULL, environ);
	case 7:
		return posix_spawn(&child, program, NULL, NULL, argv, environ) || wait(&status) != child || status;
	case 8:
		return posix_spawnp(&child, program, NULL, NULL, argv, environ) || wait(&status) != child || status;
	default:
		snprintf(line, sizeof(line), "%s %s", program, argument);
		return system(line) != 0; /* NOLINT(cert-env33-c): this is what is tested */
	}
}

int main(int argc, char **argv)
{
	for (size_t way = 0; way < sizeof(ways) / sizeof(*ways); way++) {
		pid_t child = fork();
		int status;

		if (child == 0)
			_exit(start(way, argv[1], argc > 2 ? argv[2] : (char *)ways[way]));
		if (waitpid(child, &status, 0) != child || status) {
			fprintf(stderr, "%s failed\n", ways[way]);
			return 1;
		}
	}
	return 0;
}
