/* An MPI program that checks its own messages, collectives and one-sided operations. Rank 0 prints "all correct". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* From eager messages to ones that every MPI sends by rendezvous. */
static const int counts[] = { 1, 100, 5000, 300000 };
#define LARGEST 300000
#define INCREMENTS 50

static int rank, ranks;
static int *out, *in;

static void expect(const char *what, int index, long got, long wanted)
{
	if (got == wanted)
		return;
	fprintf(stderr, "rank %d: %s: element %d is %ld, not %ld\n", rank, what, index, got, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static int value(int from, int index)
{
	return from * 1000003 + index;
}

static void fill(int *buffer, int count, int from)
{
	for (int i = 0; i < count; i++)
		buffer[i] = value(from, i);
}

static void expect_from(const char *what, const int *buffer, int count, int from, int first)
{
	for (int i = 0; i < count; i++)
		expect(what, i, buffer[i], value(from, first + i));
}

static int neighbour(int step)
{
	return (rank + ranks + step) % ranks;
}

static void check_messages_and_collectives(int count)
{
	fill(out, count * ranks, rank);
	MPI_Sendrecv(out, count, MPI_INT, neighbour(1), count % 100, in, count, MPI_INT, MPI_ANY_SOURCE, count % 100,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	expect_from("MPI_Sendrecv", in, count, neighbour(-1), 0);

	fill(in, count, rank);
	MPI_Bcast(in, count, MPI_INT, ranks - 1, MPI_COMM_WORLD);
	expect_from("MPI_Bcast", in, count, ranks - 1, 0);

	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		expect("MPI_Allreduce", i, in[i], value(ranks * (ranks - 1) / 2, ranks * i));

	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect_from("MPI_Allgather", in + from * count, count, from, 0);

	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect_from("MPI_Alltoall", in + from * count, count, from, rank * count);
}

static void check_put_and_get(int count)
{
	int *exposed = calloc(count, sizeof(int));
	MPI_Win window;

	MPI_Win_create(exposed, count * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	fill(out, count, rank);
	MPI_Win_fence(0, window);
	MPI_Put(out, count, MPI_INT, neighbour(1), 0, count, MPI_INT, window);
	MPI_Win_fence(0, window);
	expect_from("MPI_Put", exposed, count, neighbour(-1), 0);
	MPI_Get(in, count, MPI_INT, neighbour(-1), 0, count, MPI_INT, window);
	MPI_Win_fence(0, window);
	expect_from("MPI_Get", in, count, neighbour(-2), 0);
	MPI_Win_free(&window);
	free(exposed);
}

/* Everyone draws tickets from a counter in rank 0, and each ticket must be drawn once. */
static void check_atomics(void)
{
	long *counter = calloc(1, sizeof(long));
	long one = 1, mine = 0, sum, total = (long)ranks * INCREMENTS;
	MPI_Win window;

	MPI_Win_create(counter, sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		long ticket;

		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		mine += ticket;
	}
	MPI_Win_unlock_all(window);
	MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	expect("the sum of the tickets", 0, sum, total * (total - 1) / 2);
	MPI_Win_free(&window);
	expect("MPI_Fetch_and_op", 0, *counter, rank == 0 ? total : 0);
	free(counter);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	out = calloc((size_t)ranks * LARGEST, sizeof(int));
	in = calloc((size_t)ranks * LARGEST, sizeof(int));
	for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
		check_messages_and_collectives(counts[i]);
		check_put_and_get(counts[i]);
	}
	check_atomics();
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks: all correct\n", ranks);
	free(in);
	free(out);
	MPI_Finalize();
	return 0;
}
