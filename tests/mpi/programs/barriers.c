/* MPI_Barrier holds every rank until the last arrives, on each kind of communicator, and the
 * program's messages and windows are served meanwhile. */
#include <unistd.h>

#include "check.h"

static MPI_Win win;
static volatile int stamp;
static int round_number;

/* Rank `late` of the world stamps every window just before it enters. */
static void check_barrier(MPI_Comm comm, int late, int waits) {
    round_number++;
    if (rank == late) {
        usleep(20000);
        for (int to = 0; to < ranks; to++) MPI_Put(&round_number, 1, MPI_INT, to, 0, 1, MPI_INT, win);
        MPI_Win_flush_all(win);
    }
    CHECK(MPI_Barrier(comm) == MPI_SUCCESS);
    MPI_Win_sync(win);
    CHECK(!waits || stamp == round_number, "round %d saw %d", round_number, stamp);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Win_create((void *)&stamp, sizeof stamp, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    MPI_Comm copy, half, across;
    check_barrier(MPI_COMM_WORLD, 0, 1);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    check_barrier(copy, ranks - 1, 1);
    MPI_Comm_split(copy, rank % 2, 0, &half);
    MPI_Comm_free(&copy);
    check_barrier(half, 0, rank % 2 == 0);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &across);
    check_barrier(across, 0, rank % 2 == 1);
    MPI_Comm_free(&across);
    MPI_Comm_free(&half);

    /* The send ends only if the receiver's library works while it is in the barrier. */
    static char message[1 << 20];
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) MPI_Irecv(message, sizeof message, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
    if (rank == 0) MPI_Ssend(memset(message, 7, sizeof message), sizeof message, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(rank != 1 || message[sizeof message - 1] == 7);

    int class;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Barrier(MPI_COMM_NULL), &class);
    CHECK(class == MPI_ERR_COMM, "%d", class);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return end();
}
