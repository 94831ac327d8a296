/* Windows that transom cannot serve are the MPI library's on every rank, and work. */
#include <sys/mman.h>

#include "check.h"

/* Rank 0 has nothing in some of these windows, so only the others are targets. */
static void check_and_free(MPI_Win win, int *cell) {
    int sent = 5;
    if (rank) *cell = 0;
    MPI_Win_fence(0, win);
    if (right) MPI_Put(&sent, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(rank == 0 || *cell == 5);
    MPI_Win_free(&win);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Info declined = hint("transom", "False");
    MPI_Win win;
    int *cell;
    MPI_Win_allocate(sizeof *cell, 1, rank ? declined : MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &win);
    check_and_free(win, cell);
    MPI_Info_free(&declined);

    /* To the CPU, a GPU's memory looks like rank 0's. */
    cell = mmap(NULL, 4096, rank ? PROT_READ | PROT_WRITE : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Win_create(cell, 4096, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    check_and_free(win, cell);

    MPI_Win_allocate_shared(sizeof *cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &win);
    check_and_free(win, cell);
    return end();
}
