/* What the twins share. */

#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, size;

static inline void require(int condition, const char *problem) {
    if (!condition) {
        fprintf(stderr, "rank %d: %s\n", rank, problem);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static inline int is(const char *a, const char *b) { return strcmp(a, b) == 0; }

/* Ask for no more thread support than is needed: it slows every call. */
static inline void join(int thread_support) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_support, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(provided >= thread_support, "this MPI lacks the thread support");
}

static inline double common_start(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

static inline double slowest_since(double start) {
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static inline double sum_of_ranks(double part) {
    MPI_Allreduce(MPI_IN_PLACE, &part, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return part;
}
