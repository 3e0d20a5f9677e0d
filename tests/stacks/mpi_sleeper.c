/*
 * mpi_sleeper FILE: rank 1 posts a receive of 1 MiB and makes no more calls until FILE exists, which rank 0 creates
 * when its send has completed. So this ends only if the device finishes the rendezvous by itself.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
	BYTES = 1 << 20
};

static char buffer[BYTES];

static void send_twice(const char *file)
{
	MPI_Send(buffer, BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
	memset(buffer, 'x', BYTES);
	MPI_Recv(NULL, 0, MPI_CHAR, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Send(buffer, BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
	close(open(file, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
}

/* UCX offloads receives only once it has had an unexpected message. */
static void receive_twice(const char *file)
{
	MPI_Request request;

	MPI_Recv(buffer, BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Irecv(buffer, BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
	MPI_Send(NULL, 0, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
	while (access(file, F_OK) != 0)
		usleep(1000);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	if (buffer[0] == 'x' && memcmp(buffer, buffer + 1, BYTES - 1) == 0)
		puts("received while asleep");
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	if (argc != 2)
		MPI_Abort(MPI_COMM_WORLD, 2);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0)
		send_twice(argv[1]);
	else if (rank == 1)
		receive_twice(argv[1]);
	MPI_Finalize();
	return 0;
}
