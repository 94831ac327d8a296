/* Each rank puts one int to the next, in plain MPI. */
#include <mpi.h>

int main(int argc, char **argv) {
    int rank, size, *inbox;
    MPI_Win window;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &inbox, &window);
    *inbox = -1;
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    int wrong = *inbox != (rank + size - 1) % size;
    MPI_Win_free(&window);
    MPI_Finalize();
    return wrong;
}
