/* The MPI + OpenMP twin of examples/heat.rs: the same cells, with halos that overlap the interior.
 * Every rank has as many threads as the others, so an equal split is the split by cores.
 *
 * Usage: heat SIZE STEPS */

#include "twin.h"

#include <math.h>

static const double RATE = 0.2;
static const double WAVES[3][3] = {{0.5, 1, 1}, {0.3, 2, 3}, {0.2, 7, 4}};

static long n;

static inline double next(double up, double down, double left, double own, double right) {
    return (1 - 4 * RATE) * own + RATE * ((up + down) + (left + right));
}

static inline void diffuse(const double *restrict own, double *restrict new) {
    const double *up = own - n, *down = own + n;
    long last = n - 1;
    new[0] = next(up[0], down[0], 0, own[0], own[1]);
    for (long j = 1; j < last; j++) new[j] = next(up[j], down[j], own[j - 1], own[j], own[j + 1]);
    new[last] = next(up[last], down[last], own[last - 1], own[last], 0);
}

static double initial(long row, long column) {
    double sum = 0, angle = M_PI / (n + 1);
    for (int wave = 0; wave < 3; wave++)
        sum += WAVES[wave][0] * sin(WAVES[wave][1] * angle * (row + 1)) *
               sin(WAVES[wave][2] * angle * (column + 1));
    return sum;
}

/* `rows` rows that start on a cache line, with a row of zeros on each side. */
static double *plate(long rows) {
    long margin = (n + 7) / 8 * 8;
    double *cells = (double *)aligned_alloc(64, (rows + 2) * margin * sizeof(double)) + margin;
    memset(cells - n, 0, n * sizeof(double));
    memset(cells + rows * n, 0, n * sizeof(double));
    return cells;
}

int main(int argc, char **argv) {
    join(MPI_THREAD_FUNNELED);
    require(argc == 3, "usage: heat SIZE STEPS");
    n = atol(argv[1]);
    long steps = atol(argv[2]), first = n * rank / size, rows = n * (rank + 1) / size - first;
    int above = rank > 0, below = rank < size - 1;
    double *old = plate(rows), *new = plate(rows);
#pragma omp parallel for schedule(static)
    for (long i = 0; i < rows; i++)
        for (long j = 0; j < n; j++) old[i * n + j] = initial(first + i, j);

    double start = common_start();
    for (long step = 0; step < steps; step++) {
        MPI_Request requests[4], *request = requests;
        if (above) {
            MPI_Irecv(old - n, n, MPI_DOUBLE, rank - 1, 0, MPI_COMM_WORLD, request++);
            MPI_Isend(old, n, MPI_DOUBLE, rank - 1, 0, MPI_COMM_WORLD, request++);
        }
        if (below) {
            MPI_Irecv(old + rows * n, n, MPI_DOUBLE, rank + 1, 0, MPI_COMM_WORLD, request++);
            MPI_Isend(old + (rows - 1) * n, n, MPI_DOUBLE, rank + 1, 0, MPI_COMM_WORLD, request++);
        }
#pragma omp parallel for schedule(static)
        for (long i = above; i < rows - below; i++) diffuse(old + i * n, new + i * n);
        MPI_Waitall(request - requests, requests, MPI_STATUSES_IGNORE);
        if (above) diffuse(old, new);
        if (below) diffuse(old + (rows - 1) * n, new + (rows - 1) * n);
        double *spare = old;
        old = new, new = spare;
    }
    double seconds = slowest_since(start), square = 0;

    for (long cell = 0; cell < rows * n; cell++) square += old[cell] * old[cell];
    if (rank == 0) printf("seconds %.6f\n", seconds);
    square = sum_of_ranks(square);
    if (rank == 0) printf("norm %.17g\n", sqrt(square));
    return MPI_Finalize();
}
