/* Ping-pong and allreduce between two ranks of Open MPI, over whatever transport mpirun chose.
 *
 *   mpirun -n 2 mpi ROUNDS
 *
 * Large messages get a hundredth of the rounds. Each figure is a median, and every result is checked. */
#include "harness.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define LARGE (1 << 17) /* words: 1 MiB */
#define NAPS 5
#define NAP_US 50000

static uint64_t *outgoing, *incoming;
static int rank;

static void ping_pong(int words, uint64_t round)
{
	outgoing[words - 1] = round;
	if (!rank)
		MPI_Send(outgoing, words, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(incoming, words, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank)
		MPI_Send(outgoing, words, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD);
	CHECK(incoming[words - 1] == round);
}

static void allreduce(int words, uint64_t round)
{
	outgoing[words - 1] = round + (uint64_t)rank;
	MPI_Allreduce(outgoing, incoming, words, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	CHECK(incoming[words - 1] == 2 * round + 1);
}

static void measure(const char *name, void (*step)(int words, uint64_t round), int words, unsigned rounds, int trips)
{
	double *cycles = bench_pages(rounds * sizeof(double), MAP_PRIVATE | MAP_POPULATE);
	uint64_t last = bench_cycles();

	for (unsigned round = 0; round < rounds; round++) {
		step(words, round);

		uint64_t now = bench_cycles();

		cycles[round] = (double)(now - last);
		last = now;
	}
	if (!rank)
		bench_report(name, bench_quantile(cycles, rounds, 0.5) / bench_cycles_per_ns() / trips, "ns");
	MPI_Barrier(MPI_COMM_WORLD);
}

/* How long a send of 1 MiB takes when its receiver has posted the receive and then sleeps. */
static void measure_send_to_sleeper(void)
{
	double cycles[NAPS];

	for (unsigned round = 0; round < NAPS; round++) {
		MPI_Request request;

		if (rank) {
			MPI_Irecv(incoming, LARGE, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, &request);
			MPI_Send(NULL, 0, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
			usleep(NAP_US);
			MPI_Wait(&request, MPI_STATUS_IGNORE);
			CHECK(incoming[LARGE - 1] == round);
			continue;
		}
		outgoing[LARGE - 1] = round;
		MPI_Recv(NULL, 0, MPI_CHAR, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		uint64_t start = bench_cycles();

		MPI_Send(outgoing, LARGE, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
		cycles[round] = (double)(bench_cycles() - start);
	}
	if (!rank)
		bench_report("send_to_sleeper", bench_quantile(cycles, NAPS, 0.5) / bench_cycles_per_ns(), "ns");
}

int main(int argc, char **argv)
{
	const char *own_rank = getenv("OMPI_COMM_WORLD_RANK");

	if (argc != 2 || !own_rank) {
		fputs("usage: mpirun -n 2 mpi ROUNDS\n", stderr);
		return 2;
	}

	unsigned rounds = bench_number(argv[1]), large_rounds = rounds / 100 + 1;

	/* Before MPI_Init, so that the threads that it starts are confined too. */
	rank = (int)bench_number(own_rank);
	bench_pin((unsigned)rank);
	outgoing = bench_pages(LARGE * sizeof(uint64_t), MAP_PRIVATE | MAP_POPULATE);
	incoming = bench_pages(LARGE * sizeof(uint64_t), MAP_PRIVATE | MAP_POPULATE);
	MPI_Init(&argc, &argv);
	measure("pingpong_8b", ping_pong, 1, rounds, 2);
	measure("pingpong_1m", ping_pong, LARGE, large_rounds, 2);
	measure("allreduce_8b", allreduce, 1, rounds, 1);
	measure("allreduce_1m", allreduce, LARGE, large_rounds, 1);
	measure_send_to_sleeper();
	return MPI_Finalize();
}
