/* Windows, requests and progress, where the layer and the MPI library must work together. */
#include <pthread.h>
#include <stdint.h>

#include "check.h"

enum { CELLS = 64, THREADS = 3 };

static void check_attributes(MPI_Win win, void *base, MPI_Aint size, int unit, int flavor) {
    void *its_base;
    MPI_Aint *its_size;
    int *its_unit, *its_flavor, *model, found, same;
    MPI_Win_get_attr(win, MPI_WIN_BASE, &its_base, &found);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &its_size, &found);
    MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &its_unit, &found);
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &its_flavor, &found);
    MPI_Win_get_attr(win, MPI_WIN_MODEL, &model, &found);
    CHECK(its_base == base && *its_size == size && *its_unit == unit, "flavor %d", flavor);
    CHECK(*its_flavor == flavor && *model == MPI_WIN_UNIFIED);
    MPI_Group group, world;
    MPI_Win_get_group(win, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_compare(group, world, &same);
    CHECK(same == MPI_IDENT);
    MPI_Group_free(&group), MPI_Group_free(&world);
}

/* Each rank of `comm` puts to the next one's `cell`, which is at displacement `at` there. */
static void check_ring(MPI_Comm comm, MPI_Win win, MPI_Aint at, long *cell) {
    int me, size;
    MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &size);
    long sent = 100 + me;
    *cell = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(&sent, 1, MPI_LONG, (me + 1) % size, at, 1, MPI_LONG, win);
    MPI_Put(&sent, 1, MPI_LONG, MPI_PROC_NULL, at, 1, MPI_LONG, win);
    MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOSUCCEED, win);
    CHECK(*cell == 100 + (me + size - 1) % size, "%ld", *cell);
}

static void every_flavor_has_its_attributes_and_carries_data(void) {
    long stack[CELLS], *cells;
    MPI_Info aligned = hint("mpi_minimum_memory_alignment", "8192");
    MPI_Win win;
    MPI_Win_create(stack, sizeof stack, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    check_attributes(win, stack, sizeof stack, 8, MPI_WIN_FLAVOR_CREATE);
    check_ring(MPI_COMM_WORLD, win, 3, &stack[3]);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);

    MPI_Win_allocate(sizeof stack, 4, aligned, MPI_COMM_WORLD, &cells, &win);
    CHECK((uintptr_t)cells % 8192 == 0);
    check_attributes(win, cells, sizeof stack, 4, MPI_WIN_FLAVOR_ALLOCATE);
    check_ring(MPI_COMM_WORLD, win, 4, &cells[2]);
    MPI_Win_free(&win);

    MPI_Aint mine, theirs;
    MPI_Alloc_mem(sizeof stack, aligned, &cells);
    CHECK((uintptr_t)cells % 8192 == 0);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, cells, sizeof stack);
    MPI_Get_address(&cells[5], &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_attributes(win, MPI_BOTTOM, 0, 1, MPI_WIN_FLAVOR_DYNAMIC);
    check_ring(MPI_COMM_WORLD, win, theirs, &cells[5]);
    MPI_Win_detach(win, cells);
    MPI_Win_free(&win);
    MPI_Free_mem(cells);
    MPI_Info_free(&aligned);
}

static void memory_that_is_allocated_again_is_whole_and_in_use_once(void) {
    char *blocks[4] = {0};
    size_t sizes[4] = {0};
    for (int turn = 0; turn < 60; turn++) {
        int nth = turn * 7 % 11 % 4;
        for (size_t i = 0; i < sizes[nth]; i += 512) CHECK(blocks[nth][i] == nth, "turn %d", turn);
        if (blocks[nth]) MPI_Free_mem(blocks[nth]);
        sizes[nth] = 30000 * (1 + turn * 5 % 13);
        MPI_Alloc_mem(sizes[nth], MPI_INFO_NULL, &blocks[nth]);
        memset(blocks[nth], nth, sizes[nth]);
    }
    for (int nth = 0; nth < 4; nth++) MPI_Free_mem(blocks[nth]);
}

static void ranks_that_are_told_they_share_memory_do(void) {
    MPI_Comm node;
    MPI_Win win;
    MPI_Aint size;
    long *mine, *first;
    int me, here, unit, nodes = getenv("TRANSOM_NODES") ? atoi(getenv("TRANSOM_NODES")) : 1;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &me), MPI_Comm_size(node, &here);
    CHECK(here == ranks / nodes, "%d", here);
    MPI_Win_allocate_shared(sizeof(long), sizeof(long), MPI_INFO_NULL, node, &mine, &win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &first);
    CHECK(mine == first + me && size == sizeof(long) && unit == sizeof(long));
    check_ring(node, win, 0, mine);
    CHECK(*first == 100 + here - 1);
    MPI_Win_free(&win);
    MPI_Win_allocate_shared(me ? sizeof(long) : 0, 1, MPI_INFO_NULL, node, &mine, &win);
    MPI_Win_shared_query(win, 0, &size, &unit, &first);
    CHECK(size == 0 && first == NULL);
    MPI_Win_free(&win), MPI_Comm_free(&node);
}

static void a_window_counts_ranks_as_its_communicator_does(void) {
    MPI_Comm backwards;
    MPI_Group all, one;
    MPI_Win win;
    long *cell;
    int me;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
    MPI_Comm_rank(backwards, &me), MPI_Comm_group(backwards, &all);
    MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, backwards, &cell, &win);
    MPI_Comm_free(&backwards);
    /* The handle of each freed group comes round again for another rank. */
    for (long step = 1; step < ranks; step++) {
        int from = (me + ranks - step) % ranks, to = (me + step) % ranks;
        long sent = 10 * step + me;
        MPI_Group_incl(all, 1, &from, &one), MPI_Win_post(one, 0, win), MPI_Group_free(&one);
        MPI_Group_incl(all, 1, &to, &one), MPI_Win_start(one, 0, win), MPI_Group_free(&one);
        MPI_Put(&sent, 1, MPI_LONG, to, 0, 1, MPI_LONG, win);
        MPI_Win_complete(win), MPI_Win_wait(win);
        CHECK(*cell == 10 * step + from);
    }
    MPI_Win_free(&win), MPI_Group_free(&all);
}

static void every_wait_and_test_call_takes_our_requests_beside_the_librarys(void) {
    long cells[CELLS], got, heard, sent = rank;
    MPI_Win win;
    MPI_Request all[3];
    MPI_Status statuses[3];
    for (int i = 0; i < CELLS; i++) cells[i] = 1000 * rank + i;
    MPI_Win_create(cells, sizeof cells, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    for (int way = 0; way < 9; way++) {
        int over = 0, index, done, indices[3];
        got = heard = -1;
        MPI_Irecv(&heard, 1, MPI_LONG, left, way, MPI_COMM_WORLD, &all[0]);
        MPI_Rget(&got, 1, MPI_LONG, right, way, 1, MPI_LONG, win, &all[1]);
        MPI_Isend(&sent, 1, MPI_LONG, right, way, MPI_COMM_WORLD, &all[2]);
        switch (way) {
        case 0: MPI_Waitall(3, all, statuses); break;
        case 1: for (int i = 0; i < 3; i++) MPI_Waitany(3, all, &index, statuses); break;
        case 2: for (int n = 0; n < 3; n += done) MPI_Waitsome(3, all, &done, indices, statuses); break;
        case 3: while (!over) MPI_Testall(3, all, &over, MPI_STATUSES_IGNORE); break;
        case 4: for (int n = 0; n < 3; n += over) MPI_Testany(3, all, &index, &over, statuses); break;
        case 5: for (int n = 0; n < 3; n += done) MPI_Testsome(3, all, &done, indices, statuses); break;
        case 6: while (!over) MPI_Test(&all[1], &over, statuses); break;
        case 7: while (!over) MPI_Request_get_status(all[1], &over, statuses); break;
        case 8: MPI_Request_free(&all[1]), MPI_Win_flush(right, win); break;
        }
        CHECK(got == 1000 * right + way && (all[1] == MPI_REQUEST_NULL) == (way != 7), "way %d", way);
        MPI_Waitall(3, all, MPI_STATUSES_IGNORE);
        CHECK(heard == left);
    }
    MPI_Rget(&got, 1, MPI_LONG, right, 20, 1, MPI_LONG, win, all);
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
    MPI_Wait(all, MPI_STATUS_IGNORE);
    CHECK(got == 1000 * right + 20);
}

/* A long message with gaps moves only while its sender is inside the MPI library. */
static void a_rank_that_waits_or_spins_in_transom_still_sends_its_messages(void) {
    enum { LONG = 1 << 19 };
    static int message[2 * LONG];
    int *flag, one = 1, seen = 0;
    MPI_Datatype gapped;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Win win;
    MPI_Type_vector(LONG, 1, 2, MPI_INT, &gapped), MPI_Type_commit(&gapped);
    MPI_Win_allocate(sizeof *flag, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &flag, &win);
    for (int spin = 0; spin < 2; spin++) {
        message[2 * LONG - 2] = rank ? 0 : 7 + spin;
        if (rank == 0) MPI_Isend(message, 1, gapped, 1, 0, MPI_COMM_WORLD, &request);
        if (rank == 1) MPI_Recv(message, 1, gapped, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(rank > 1 || message[2 * LONG - 2] == 7 + spin);
        if (spin) {
            MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
            if (rank == 1) MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_REPLACE, win);
            while (rank == 0 && !seen) MPI_Fetch_and_op(NULL, &seen, MPI_INT, 0, 0, MPI_NO_OP, win), MPI_Win_flush(0, win);
            MPI_Win_unlock_all(win);
        } else {
            *flag = 0;
            MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_free(&win), MPI_Type_free(&gapped);
}

static MPI_Win counter;

static void *count_and_make_windows(void *comm) {
    for (long turn = 0, one = 1, *cell; turn < 20; turn++) {
        MPI_Win win;
        MPI_Datatype type;
        MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, *(MPI_Comm *)comm, &cell, &win);
        check_ring(*(MPI_Comm *)comm, win, 0, cell);
        MPI_Win_free(&win);
        MPI_Type_contiguous(1, MPI_LONG, &type), MPI_Type_commit(&type);
        MPI_Accumulate(&one, 1, type, 0, 0, 1, type, MPI_SUM, counter);
        MPI_Type_free(&type), MPI_Win_flush(0, counter);
    }
    return NULL;
}

static void threads_share_one_window_and_make_their_own(void) {
    pthread_t threads[THREADS];
    MPI_Comm comms[THREADS];
    long total = 0;
    MPI_Win_create(&total, sizeof total, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &counter);
    MPI_Win_lock_all(0, counter);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, count_and_make_windows, &comms[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), MPI_Comm_free(&comms[i]);
    MPI_Win_unlock_all(counter), MPI_Win_free(&counter);
    CHECK(total == (rank ? 0 : 20 * THREADS * ranks), "%ld", total);
}

static MPI_Win last;
static long last_cell;

static int use_the_last_window(MPI_Comm comm, int key, void *value, void *state) {
    check_ring(MPI_COMM_WORLD, last, 0, &last_cell);
    return MPI_SUCCESS;
}

static void a_window_works_inside_finalize_and_need_not_be_freed(void) {
    int key;
    MPI_Win_create(&last_cell, sizeof last_cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &last);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, use_the_last_window, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    every_flavor_has_its_attributes_and_carries_data();
    memory_that_is_allocated_again_is_whole_and_in_use_once();
    ranks_that_are_told_they_share_memory_do();
    a_window_counts_ranks_as_its_communicator_does();
    every_wait_and_test_call_takes_our_requests_beside_the_librarys();
    a_rank_that_waits_or_spins_in_transom_still_sends_its_messages();
    threads_share_one_window_and_make_their_own();
    a_window_works_inside_finalize_and_need_not_be_freed();
    return end();
}
