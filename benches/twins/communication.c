/* The twin of operations/rank.rs, which describes the operations.
 *
 * Usage: communication SECONDS [OPERATION BYTES]... */

#include "twin.h"

#include <math.h>

#define WORLD MPI_COMM_WORLD
#define THREADS 4

enum operation {
    PING_PONG, STREAM, THREADED_STREAM, BARRIER, BROADCAST, REDUCE, ALL_REDUCE, GATHER, ALL_GATHER,
    SCATTER, ALL_TO_ALL, SCAN, EXCLUSIVE_SCAN, OPERATIONS
};
static const char *const names[OPERATIONS] = {
    "ping_pong", "stream", "threaded_stream", "barrier", "broadcast", "reduce", "all_reduce",
    "gather", "all_gather", "scatter", "all_to_all", "scan", "exclusive_scan"};

static double *data, *received;
/* The elements of the whole buffer, and of one rank's part of it. */
static int length, part;

static double input(int owner, int index) { return owner + 1 + 8.0 * index; }

static double sum_of_inputs(int ranks, int index) {
    return ranks * (ranks + 1) / 2 + 8.0 * index * ranks;
}

static void call(enum operation operation, int root) {
    switch (operation) {
    case PING_PONG:
        if (rank == 0) MPI_Send(data, length, MPI_DOUBLE, 1, 0, WORLD);
        MPI_Recv(received, length, MPI_DOUBLE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(data, length, MPI_DOUBLE, 0, 0, WORLD);
        break;
    case BARRIER: MPI_Barrier(WORLD); break;
    case BROADCAST: MPI_Bcast(data, length, MPI_DOUBLE, root, WORLD); break;
    case REDUCE:
        MPI_Reduce(rank == root ? MPI_IN_PLACE : data, rank == root ? data : NULL, length,
                   MPI_DOUBLE, MPI_SUM, root, WORLD);
        break;
    case ALL_REDUCE: MPI_Allreduce(MPI_IN_PLACE, data, length, MPI_DOUBLE, MPI_SUM, WORLD); break;
    case GATHER: MPI_Gather(data, part, MPI_DOUBLE, received, part, MPI_DOUBLE, root, WORLD); break;
    case ALL_GATHER:
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, data, part, MPI_DOUBLE, WORLD);
        break;
    case SCATTER:
        MPI_Scatter(data, part, MPI_DOUBLE, received, part, MPI_DOUBLE, root, WORLD);
        break;
    case ALL_TO_ALL: MPI_Alltoall(data, part, MPI_DOUBLE, received, part, MPI_DOUBLE, WORLD); break;
    case SCAN: MPI_Scan(MPI_IN_PLACE, data, length, MPI_DOUBLE, MPI_SUM, WORLD); break;
    case EXCLUSIVE_SCAN: MPI_Exscan(MPI_IN_PLACE, data, length, MPI_DOUBLE, MPI_SUM, WORLD); break;
    default: require(0, "no such operation");
    }
}

#define ALL(array, count, expected) \
    for (int i = 0; i < (count); i++) require((array)[i] == (expected), names[operation]); \
    break

/* Checks one call with rank 0 as the root. */
static void check(enum operation operation) {
    int whole = part * size;
    switch (operation) {
    case PING_PONG: ALL(received, length, input(1 - rank, i));
    case BROADCAST: ALL(data, length, input(0, i));
    case REDUCE: ALL(data, rank == 0 ? length : 0, sum_of_inputs(size, i));
    case ALL_REDUCE: ALL(data, length, sum_of_inputs(size, i));
    case GATHER: ALL(received, rank == 0 ? whole : 0, input(i / part, i % part));
    case ALL_GATHER: ALL(data, whole, input(i / part, i));
    case SCATTER: ALL(received, part, input(0, rank * part + i));
    case ALL_TO_ALL: ALL(received, whole, input(i / part, rank * part + i % part));
    case SCAN: ALL(data, length, sum_of_inputs(rank + 1, i));
    case EXCLUSIVE_SCAN: ALL(data, rank == 0 ? 0 : length, sum_of_inputs(rank, i));
    default: break;
    }
}

static void stream(int threads, long calls) {
    if (rank == 0) {
#pragma omp parallel num_threads(threads)
        for (long i = 0; i < calls; i++) MPI_Send(&i, 1, MPI_LONG, 1, 0, WORLD);
        return;
    }
    long sum = 0, value;
    for (long i = 0; i < threads * calls; i++) {
        MPI_Recv(&value, 1, MPI_LONG, 0, 0, WORLD, MPI_STATUS_IGNORE);
        sum += value;
    }
    require(sum == threads * calls * (calls - 1) / 2, "the stream gave a wrong sum");
}

static void repeat(enum operation operation, long calls) {
    if (operation == STREAM || operation == THREADED_STREAM)
        stream(operation == STREAM ? 1 : THREADS, calls);
    else
        for (long i = 0; i < calls; i++) call(operation, i % size);
}

static double time_per_call(enum operation operation, double budget) {
    for (double calls = 1;;) {
        double start = common_start();
        repeat(operation, calls);
        double seconds = slowest_since(start);
        if (seconds >= budget / 2) return seconds / calls;
        calls = ceil(calls * fmin(budget / seconds, 16));
    }
}

int main(int argc, char **argv) {
    int has_threads = 0, most = 0;
    for (int word = 2; word + 1 < argc; word += 2) {
        has_threads |= is(argv[word], names[THREADED_STREAM]);
        most = fmax(most, atoi(argv[word + 1]) / sizeof(double));
    }
    join(has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    data = malloc((most + size) * sizeof(double));
    received = malloc((most + size) * sizeof(double));
    require(data && received, "out of memory");
    /* Connections open on demand, and no case should pay for that. */
    for (int distance = 1; distance < size; distance++)
        MPI_Sendrecv_replace(&(char){0}, 1, MPI_CHAR, (rank + distance) % size, 0,
                             (rank + size - distance) % size, 0, WORLD, MPI_STATUS_IGNORE);

    for (int word = 2; word + 1 < argc; word += 2) {
        enum operation operation = 0;
        while (operation < OPERATIONS && !is(argv[word], names[operation])) operation++;
        length = atoi(argv[word + 1]) / sizeof(double);
        part = (length + size - 1) / size;
        for (int i = 0; i < part * size; i++) data[i] = input(rank, i), received[i] = 0;
        repeat(operation, 1);
        check(operation);
        int messages = operation == PING_PONG ? 2 : operation == THREADED_STREAM ? THREADS : 1;
        double seconds = time_per_call(operation, atof(argv[1])) / messages;
        if (rank == 0) printf("seconds %g\n", seconds);
    }
    return MPI_Finalize();
}
