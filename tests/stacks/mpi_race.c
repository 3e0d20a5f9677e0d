/*
 * mpi_race SEED ROUNDS: races receives, with and without wildcards, against cancels and against sends of every size,
 * and checks MPI's rules of matching. Rank 0 prints "all in order".
 *
 * In a round every rank sends MESSAGES to every other, and each message says what it is. The receiver posts whatever
 * the seed says, cancels all that is left over, and takes the remaining messages by probing. Then each message must
 * have arrived once and whole, and none may have overtaken another.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
	MESSAGES = 12,
	TAGS = 3,
	MOST_RANKS = 8,
	MOST_RECEIVES = 3 * MOST_RANKS * MESSAGES,
	LARGEST = 20000, /* words; far enough above every limit for eager messages */
};

struct receive {
	MPI_Request request;
	int source, tag; /* as posted */
	bool cancel_asked;
	int from, number; /* of the message that it took; `from` is -1 if it was cancelled */
	uint32_t *words;
};

static int rank, ranks, round_number;
static uint64_t seed, own_state;
static struct receive receives[MOST_RECEIVES];
static int receive_count;
static long cancelled, cancelled_too_late;

static void expect(bool holds, const char *what, int index)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d, seed %llu, round %d, receive %d: %s\n", rank, (unsigned long long)seed, round_number,
		index, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
	value = (value ^ value >> 29) * 0xd6e8feb86659fd93;
	return value ^ value >> 32;
}

static int below(int bound)
{
	return (int)(mix(++own_state) % (uint64_t)bound);
}

/* Both ends work out a message's tag, length and contents from this. */
static uint64_t identity(int from, int to, int number)
{
	return mix(mix(seed) + (((uint64_t)round_number * MOST_RANKS + from) * MOST_RANKS + to) * MESSAGES + number);
}

static int tag_of(uint64_t message)
{
	return (int)(message % TAGS);
}

static int length_of(uint64_t message)
{
	static const int longest[] = { 4, 60, 500, 2100, LARGEST };

	return 1 + (int)((message >> 16) % (uint64_t)longest[(message >> 8 & 0xff) % 5]);
}

static uint32_t word_of(uint64_t message, int number, int index)
{
	return index ? (uint32_t)(message >> 32) + (uint32_t)index : (uint32_t)number;
}

static void send_message(int to, int number, uint32_t *words, MPI_Request *request)
{
	uint64_t message = identity(rank, to, number);

	for (int i = 0; i < length_of(message); i++)
		words[i] = word_of(message, number, i);
	(below(8) ? MPI_Isend : MPI_Issend)(words, length_of(message), MPI_UINT32_T, to, tag_of(message),
					    MPI_COMM_WORLD, request);
}

static int another_rank(void)
{
	return (rank + 1 + below(ranks - 1)) % ranks;
}

static void post_receive(int source, int tag)
{
	struct receive *receive = &receives[receive_count++];

	expect(receive_count <= MOST_RECEIVES, "there are more messages than were sent", receive_count);
	if (!receive->words)
		receive->words = malloc(LARGEST * sizeof(uint32_t));
	*receive = (struct receive){ .source = source, .tag = tag, .from = -1, .words = receive->words };
	MPI_Irecv(receive->words, LARGEST, MPI_UINT32_T, source, tag, MPI_COMM_WORLD, &receive->request);
}

static void take_result(int index, const MPI_Status *status)
{
	struct receive *receive = &receives[index];
	int was_cancelled, length;

	MPI_Test_cancelled(status, &was_cancelled);
	expect(!was_cancelled || receive->cancel_asked, "it was cancelled unasked", index);
	cancelled += was_cancelled;
	if (was_cancelled)
		return;
	cancelled_too_late += receive->cancel_asked;
	receive->from = status->MPI_SOURCE;
	receive->number = (int)receive->words[0];
	expect(receive->number >= 0 && receive->number < MESSAGES, "it holds no message", index);

	uint64_t message = identity(receive->from, rank, receive->number);

	MPI_Get_count(status, MPI_UINT32_T, &length);
	expect(length == length_of(message) && status->MPI_TAG == tag_of(message), "its status is wrong", index);
	for (int i = 0; i < length; i++)
		expect(receive->words[i] == word_of(message, receive->number, i), "its data is wrong", index);
}

static void test_receive(int index)
{
	MPI_Status status;
	int done = 0;

	if (receives[index].request != MPI_REQUEST_NULL)
		MPI_Test(&receives[index].request, &done, &status);
	if (done)
		take_result(index, &status);
}

static void wait_for_receive(int index)
{
	MPI_Status status;

	if (receives[index].request == MPI_REQUEST_NULL)
		return;
	MPI_Wait(&receives[index].request, &status);
	take_result(index, &status);
}

static void cancel_receive(int index)
{
	if (receives[index].request == MPI_REQUEST_NULL || receives[index].cancel_asked)
		return;
	receives[index].cancel_asked = true;
	MPI_Cancel(&receives[index].request);
}

static bool fits(const struct receive *receive, int from, int number)
{
	return (receive->source == MPI_ANY_SOURCE || receive->source == from) &&
	       (receive->tag == MPI_ANY_TAG || receive->tag == tag_of(identity(from, rank, number)));
}

/* No receive may pass over a message that fits it, for a later one of that sender, and leave it to a later receive. */
static void check_order(void)
{
	for (int early = 0; early < receive_count; early++) {
		const struct receive *first = &receives[early];

		if (first->from < 0)
			continue;
		expect(fits(first, first->from, first->number), "it took a message that does not fit", early);
		for (const struct receive *later = first + 1; later < receives + receive_count; later++) {
			if (later->from != first->from)
				continue;
			expect(later->number != first->number, "its message arrived twice", early);
			expect(later->number > first->number || !fits(first, later->from, later->number),
			       "its message overtook an earlier one", early);
		}
	}
}

/* The device takes only the receives that name their source unless told otherwise, so some rounds have no others. */
static void race(MPI_Request *sends, uint32_t *outgoing)
{
	int sent[MOST_RANKS] = { 0 }, left = (ranks - 1) * MESSAGES, wildcards = below(3), posting = 2 + below(6);

	for (int send_count = 0; left;) {
		int choice = below(16), to = another_rank();

		if (choice < posting && receive_count < 2 * ranks * MESSAGES) {
			post_receive(below(4) < wildcards ? MPI_ANY_SOURCE : to,
				     below(4) < wildcards ? MPI_ANY_TAG : below(TAGS));
		} else if (choice < 12 && sent[to] < MESSAGES) {
			send_message(to, sent[to]++, outgoing + (size_t)send_count * LARGEST, &sends[send_count]);
			send_count++;
			left--;
		} else if (choice == 12 && receive_count) {
			cancel_receive(below(receive_count));
		} else if (choice == 13 && !below(40)) {
			usleep((useconds_t)below(2500)); /* the device goes on by itself */
		} else if (receive_count) {
			test_receive(below(receive_count));
		}
	}
}

static void play_round(MPI_Request *sends, uint32_t *outgoing)
{
	int missing = (ranks - 1) * MESSAGES;
	MPI_Status status;

	receive_count = 0;
	race(sends, outgoing);
	for (int i = 0; i < receive_count; i++)
		cancel_receive(i);
	for (int i = 0; i < receive_count; i++) {
		wait_for_receive(i);
		missing -= receives[i].from >= 0;
	}
	for (; missing > 0; missing--) {
		MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		post_receive(status.MPI_SOURCE, status.MPI_TAG);
		wait_for_receive(receive_count - 1);
	}
	MPI_Waitall((ranks - 1) * MESSAGES, sends, MPI_STATUSES_IGNORE);
	check_order();
	MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
	static MPI_Request sends[MOST_RANKS * MESSAGES];
	static uint32_t outgoing[MOST_RANKS * MESSAGES * LARGEST];

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	expect(argc == 3 && ranks >= 2 && ranks <= MOST_RANKS, "usage: mpirun -n 2..8 mpi_race SEED ROUNDS", 0);
	seed = strtoull(argv[1], NULL, 0);
	own_state = mix(seed * MOST_RANKS + (uint64_t)rank + 1);
	for (long rounds = strtol(argv[2], NULL, 0); round_number < rounds; round_number++)
		play_round(sends, outgoing);
	if (rank == 0)
		printf("%d ranks: all in order; rank 0 cancelled %ld receives, and %ld too late\n", ranks, cancelled,
		       cancelled_too_late);
	MPI_Finalize();
	return 0;
}
