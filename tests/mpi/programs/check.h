/* What the test programs share. Each prints "No Errors" if every rank passes every check. */
#pragma once
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition, ...) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: rank %d: not %s: ", __func__, __LINE__, rank, #condition), \
                              fprintf(stderr, " " __VA_ARGS__), fputc('\n', stderr), (void)failures++))

static int rank, ranks, left, right, failures;

static void begin(int thread_level) {
    int given;
    MPI_Init_thread(NULL, NULL, thread_level, &given);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    CHECK(given >= thread_level);
}

static int end(void) {
    MPI_Finalize();
    if (!failures && rank == 0) puts("No Errors");
    return failures != 0;
}

static inline MPI_Info hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}
