/* The twin of launch.rs: join, allgather and exit. */

#include "twin.h"

int main(void) {
    join(MPI_THREAD_SINGLE);
    int ranks[size];
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size; i++) require(ranks[i] == i, "MPI_Allgather gave a wrong result");
    if (rank == 0) printf("ranks %d\n", size);
    return MPI_Finalize();
}
