/* The MPI + OpenMP twin of examples/nas_cg.rs: the same matrix, row kernel and fused passes. Nearly
 * every rank needs nearly every entry of this matrix's vector, so the vector is allgathered.
 *
 * Usage: nas_cg S|W|A|B */

#include "twin.h"

#include <math.h>
#include <stdint.h>

enum { MOST = 14 };
static const double FLOOR = 0.1;
static const struct Class {
    const char *name;
    int n, nonzeros, solves;
    double shift;
} CLASSES[] = {
    {"S", 1400, 7, 15, 10}, {"W", 7000, 8, 15, 12}, {"A", 14000, 11, 15, 20}, {"B", 75000, 13, 75, 60}};

struct Vector {
    int len, index[MOST];
    double value[MOST], weight;
};

static int n, first, rows, *counts, *firsts;
static long *starts;
static uint32_t *columns;
static double *values;

static double draw(void) {
    static uint64_t state = 314159265;
    state = state * 1220703125 % (1ull << 46);
    return (double)state / (1ull << 46);
}

static int find(const struct Vector *vector, int index) {
    int at = 0;
    while (at < vector->len && vector->index[at] != index) at++;
    return at;
}

static struct Vector *random_vectors(int nonzeros) {
    struct Vector *vectors = calloc(n, sizeof *vectors);
    int span = 1;
    while (span < n) span *= 2;
    draw();
    for (int own = 0; own < n; own++) {
        struct Vector *vector = &vectors[own];
        while (vector->len < nonzeros) {
            double value = draw();
            int index = draw() * span;
            if (index < n && find(vector, index) == vector->len)
                vector->index[vector->len] = index, vector->value[vector->len++] = value;
        }
        int at = find(vector, own);
        vector->index[at] = own, vector->value[at] = 0.5, vector->len += at == vector->len;
        vector->weight = pow(FLOOR, (double)own / n);
    }
    return vectors;
}

static int ascending(const void *a, const void *b) { return *(uint32_t *)a - *(uint32_t *)b; }

static void build_matrix(const struct Class *class) {
    struct Vector *vectors = random_vectors(class->nonzeros);
    /* For each row, a chain of the entries that name it, as vector * MOST + place + 1. */
    int *chain = calloc(n, sizeof *chain), *rest = calloc((long)n * MOST + 1, sizeof *rest);
    for (int vector = 0; vector < n; vector++)
        for (int at = 0; at < vectors[vector].len; at++) {
            int link = vector * MOST + at + 1, row = vectors[vector].index[at];
            rest[link] = chain[row], chain[row] = link;
        }
    long room = (long)n * MOST * MOST, end = 0;
    starts = calloc(rows + 1, sizeof *starts);
    columns = malloc(room * sizeof *columns), values = malloc(room * sizeof *values);
    double *dense = calloc(n, sizeof *dense);
    for (int row = 0; row < rows; row++) {
        for (int link = chain[first + row]; link; link = rest[link]) {
            const struct Vector *vector = &vectors[(link - 1) / MOST];
            double scale = vector->weight * vector->value[(link - 1) % MOST];
            for (int at = 0; at < vector->len; at++) {
                if (dense[vector->index[at]] == 0) columns[end++] = vector->index[at];
                dense[vector->index[at]] += scale * vector->value[at];
            }
        }
        dense[first + row] += FLOOR - class->shift;
        qsort(columns + starts[row], end - starts[row], sizeof *columns, ascending);
        for (long at = starts[row]; at < end; at++) values[at] = dense[columns[at]], dense[columns[at]] = 0;
        starts[row + 1] = end;
    }
}

static inline double row_times(int row, const double *x) {
    double sums[4] = {0};
    long at = starts[row], end = starts[row + 1];
    for (; at + 4 <= end; at += 4)
        for (int lane = 0; lane < 4; lane++) sums[lane] += values[at + lane] * x[columns[at + lane]];
    double sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (; at < end; at++) sum += values[at] * x[columns[at]];
    return sum;
}

/* `whole` has room for every rank's entries. Returns its dot product with the result. */
static double multiply(double *whole, double *product) {
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DOUBLE, whole, counts, firsts, MPI_DOUBLE, MPI_COMM_WORLD);
    double dot = 0;
#pragma omp parallel for schedule(static) reduction(+ : dot)
    for (int i = 0; i < rows; i++) dot += whole[first + i] * (product[i] = row_times(i, whole));
    return sum_of_ranks(dot);
}

int main(int argc, char **argv) {
    join(MPI_THREAD_FUNNELED);
    const struct Class *class = CLASSES;
    require(argc == 2 && strchr("SWAB", *argv[1]), "usage: nas_cg S|W|A|B");
    while (*class->name != *argv[1]) class++;
    n = class->n;
    counts = malloc(size * sizeof *counts), firsts = malloc(size * sizeof *firsts);
    for (long other = 0; other < size; other++)
        firsts[other] = n * other / size, counts[other] = n * (other + 1) / size - firsts[other];
    first = firsts[rank], rows = counts[rank];
    build_matrix(class);

    double *vectors = calloc(5l * n, sizeof *vectors), zeta = 0, residual = 0;
    double *whole_p = vectors, *whole_z = vectors + n, *p = whole_p + first, *z = whole_z + first;
    double *x = vectors + 2 * n, *r = vectors + 3 * n, *q = vectors + 4 * n;
    for (int i = 0; i < rows; i++) x[i] = 1;

    double start = common_start();
    for (int solve = 0; solve < class->solves; solve++) {
        double rho = 0;
#pragma omp parallel for simd schedule(static) reduction(+ : rho)
        for (int i = 0; i < rows; i++) z[i] = 0, r[i] = p[i] = x[i], rho += x[i] * x[i];
        rho = sum_of_ranks(rho);
        for (int step = 0; step < 25; step++) {
            double alpha = rho / multiply(whole_p, q), square = 0;
#pragma omp parallel for simd schedule(static) reduction(+ : square)
            for (int i = 0; i < rows; i++) r[i] -= alpha * q[i], square += r[i] * r[i];
            square = sum_of_ranks(square);
            double beta = square / rho;
            rho = square;
#pragma omp parallel for simd schedule(static)
            for (int i = 0; i < rows; i++) z[i] += alpha * p[i], p[i] = r[i] + beta * p[i];
        }
        multiply(whole_z, q);
        double left = 0, along = 0, square = 0;
#pragma omp parallel for simd schedule(static) reduction(+ : left, along, square)
        for (int i = 0; i < rows; i++)
            left += (x[i] - q[i]) * (x[i] - q[i]), along += x[i] * z[i], square += z[i] * z[i];
        double sums[3] = {left, along, square};
        MPI_Allreduce(MPI_IN_PLACE, sums, 3, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        double scale = 1 / sqrt(sums[2]);
#pragma omp parallel for simd schedule(static)
        for (int i = 0; i < rows; i++) x[i] = scale * z[i];
        residual = sqrt(sums[0]), zeta = class->shift + 1 / sums[1];
    }
    double seconds = slowest_since(start);
    if (rank == 0) printf("residual %.1e\nzeta %.13f\nseconds %.6f\n", residual, zeta, seconds);
    return MPI_Finalize();
}
