/* The MPI + OpenMP twin of balance/rank.rs, on a workload that balance/workload.rs describes.
 *
 * Usage: balance equal|by-cores|dispatcher WORKLOAD CUE */

#include "twin.h"

#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <time.h>

enum { WAIT, COMPUTE, MANDELBROT };
enum { WIDTH = 1000, LIMIT = 1000 };

static int kind, count, cores, cores_before, total_cores;
static double *items, slowdown, onset, start;

static void read_workload(const char *path) {
    FILE *file = fopen(path, "r");
    int nodes;
    require(file && fscanf(file, "%d %d %d", &kind, &nodes, &count) == 3 && nodes == size, path);
    for (int node = 0; node < nodes; node++) {
        int its_cores;
        double factor, second;
        require(fscanf(file, "%d %lf %lf", &its_cores, &factor, &second) == 3, path);
        if (node == rank)
            cores = its_cores, cores_before = total_cores, slowdown = factor, onset = second;
        total_cores += its_cores;
    }
    items = malloc(count * sizeof *items);
    for (int i = 0; i < count; i++) require(fscanf(file, "%lf", &items[i]) == 1, path);
    fclose(file);
}

/* The launcher's mask has one CPU for each rank. */
static void pin(void) {
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    for (int cpu = 0, place = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &mask) && place++ != rank) CPU_CLR(cpu, &mask);
    require(sched_setaffinity(0, sizeof mask, &mask) == 0, "cannot pin");
}

static void nap(double seconds) {
    nanosleep(&(struct timespec){seconds, fmod(seconds, 1) * 1e9}, NULL);
}

static uint64_t compute(uint64_t seed, uint64_t steps) {
    uint64_t state = seed + 1;
    while (steps--) state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state >> 48;
}

static uint64_t mandelbrot_row(double imaginary) {
    uint64_t total = 0;
    for (int column = 0; column < WIDTH; column++) {
        double real = -2.0 + 2.5 * column / WIDTH, x = 0, y = 0;
        for (int i = 0; i < LIMIT && x * x + y * y <= 4; i++, total++) {
            double next = x * x - y * y + real;
            y = 2 * x * y + imaginary, x = next;
        }
    }
    return total;
}

static uint64_t run(int index, double *busy) {
    double begun = omp_get_wtime(), number = items[index];
    if (kind == WAIT) nap(number * (begun - start >= onset ? slowdown : 1));
    uint64_t value =
        kind == MANDELBROT ? mandelbrot_row(number) : compute(index, kind == WAIT ? 4 : number);
    *busy += omp_get_wtime() - begun;
    return value;
}

static uint64_t run_range(int first, int end, double *busy) {
    uint64_t sum = 0;
#pragma omp parallel for num_threads(cores) schedule(dynamic) reduction(+ : sum, busy[:1])
    for (int index = first; index < end; index++) sum += run(index, busy);
    return sum;
}

/* The dispatcher scheme. Workers take one item at a time from their rank's queue, and rank 0's
 * starts with every item. One more thread on each rank does the talking: on rank 0 it hands out
 * chunks, which shrink towards the end, and on the others it asks for one before the queue runs
 * dry. It naps between polls, because a blocking call would spin on a worker's core. */

static const double POLL_SECONDS = 200e-6, CHUNK_SECONDS = 4e-3;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, drained;
    int *indices, head, tail, low_water, is_closed;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .filled = PTHREAD_COND_INITIALIZER,
           .drained = PTHREAD_COND_INITIALIZER};

/* An empty range closes the queue. */
static void push(int first, int end) {
    pthread_mutex_lock(&queue.lock);
    queue.is_closed = first == end;
    while (first < end) queue.indices[queue.tail++] = first++;
    pthread_cond_broadcast(&queue.filled);
    pthread_mutex_unlock(&queue.lock);
}

static int pop(void) {
    pthread_mutex_lock(&queue.lock);
    while (queue.head == queue.tail && !queue.is_closed)
        pthread_cond_wait(&queue.filled, &queue.lock);
    int index = queue.head < queue.tail ? queue.indices[queue.head++] : -1;
    if (queue.tail - queue.head <= queue.low_water) pthread_cond_signal(&queue.drained);
    pthread_mutex_unlock(&queue.lock);
    return index;
}

/* Returns the sender. */
static int receive(int pair[2], int from) {
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(pair, 2, MPI_INT, from, 0, MPI_COMM_WORLD, &request);
    for (int is_done;; nap(POLL_SECONDS)) {
        MPI_Test(&request, &is_done, &status);
        if (is_done) return status.MPI_SOURCE;
    }
}

static void dispatch(void) {
    for (int askers = size - 1; askers > 0;) {
        int request[2], asker = receive(request, MPI_ANY_SOURCE);
        int wanted = request[0], its_cores = request[1];
        pthread_mutex_lock(&queue.lock);
        int fair = ceil(0.5 * (queue.tail - queue.head) * its_cores / total_cores);
        int grant[2] = {queue.head, queue.head + (wanted < fair ? wanted : fair)};
        queue.head = grant[1];
        pthread_mutex_unlock(&queue.lock);
        MPI_Send(grant, 2, MPI_INT, asker, 0, MPI_COMM_WORLD);
        askers -= grant[0] == grant[1];
    }
}

static void fetch(void) {
    for (int wanted = 2 * cores, grant[2];;) {
        MPI_Send((int[]){wanted, cores}, 2, MPI_INT, 0, 0, MPI_COMM_WORLD);
        receive(grant, 0);
        push(grant[0], grant[1]);
        if (grant[0] == grant[1]) return;
        pthread_mutex_lock(&queue.lock);
        wanted = fmax(cores, ceil(CHUNK_SECONDS * queue.head / (omp_get_wtime() - start)));
        wanted = fmin(wanted, 4 * cores);
        queue.low_water = grant[1] - grant[0] < wanted ? grant[1] - grant[0] : wanted;
        while (queue.tail - queue.head > queue.low_water)
            pthread_cond_wait(&queue.drained, &queue.lock);
        pthread_mutex_unlock(&queue.lock);
    }
}

static uint64_t run_dispatched(double *busy) {
    uint64_t sum = 0;
    queue.indices = malloc(count * sizeof(int));
    if (rank == 0) push(0, count), push(0, 0);
#pragma omp parallel num_threads(cores + 1) reduction(+ : sum, busy[:1])
    if (omp_get_thread_num() > 0)
        for (int index; (index = pop()) >= 0;) sum += run(index, busy);
    else if (rank == 0)
        dispatch();
    else
        fetch();
    return sum;
}

int main(int argc, char **argv) {
    join(MPI_THREAD_FUNNELED);
    require(argc == 4, "usage: balance SCHEME WORKLOAD CUE");
    read_workload(argv[2]);
    if (kind != WAIT) pin();
    int dispatches = is(argv[1], "dispatcher");
    /* Start the threads off the clock, as ragtag's are. */
#pragma omp parallel num_threads(cores + dispatches)
    sched_yield();

    MPI_Barrier(MPI_COMM_WORLD);
    FILE *cue = fopen(argv[3], "w");
    require(cue && fclose(cue) == 0, argv[3]);

    double busy = 0, wall_start = common_start();
    start = omp_get_wtime();
    uint64_t sum;
    if (dispatches)
        sum = run_dispatched(&busy);
    else if (is(argv[1], "equal"))
        sum = run_range(count * rank / size, count * (rank + 1) / size, &busy);
    else
        sum = run_range(count * cores_before / total_cores,
                        count * (cores_before + cores) / total_cores, &busy);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    double seconds = slowest_since(wall_start);

    MPI_Allreduce(MPI_IN_PLACE, &busy, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("result %g %g\nsum %.0f\n", seconds, busy / (total_cores * seconds), (double)sum);
    return MPI_Finalize();
}
