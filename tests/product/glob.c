/* Prints what glob(3) finds for a pattern, after checking that a null path still gives EFAULT. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	glob_t found;

	if (argc != 2 || access(argv[argc], F_OK) != -1 || errno != EFAULT || glob(argv[1], 0, NULL, &found) != 0)
		return 1;
	for (size_t i = 0; i < found.gl_pathc; i++)
		puts(found.gl_pathv[i]);
	globfree(&found);
	return 0;
}
