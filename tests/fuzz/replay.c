/* Stands in for libFuzzer in an ordinary build: feeds a fuzz target the files, or folders of files, that are named. */
#include "fuzz.h"

#include <ftw.h>
#include <sys/stat.h>

static unsigned replayed;

static int replay(const char *path, const struct stat *status, int type, struct FTW *position)
{
	(void)position;
	if (type != FTW_F)
		return type == FTW_D ? 0 : -1;

	FILE *file = fopen(path, "rbe");
	if (!file)
		return -1;

	/* No spare bytes, so that a sanitizer sees a read past the end. */
	size_t size = (size_t)status->st_size;
	uint8_t *data = malloc(size ? size : 1);
	fuzz_check(data && fread(data, 1, size, file) == size);
	fclose(file);

	fprintf(stderr, "%s\n", path);
	LLVMFuzzerTestOneInput(data, size);
	free(data);
	replayed++;
	return 0;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (nftw(argv[i], replay, 8, 0)) {
			perror(argv[i]);
			return 1;
		}
	}
	printf("%u inputs replayed\n", replayed);
	return replayed ? 0 : 1;
}
