/* Times what the scoreboard leaves out: every size, block length and reduction, and the costs of
 * datatypes, windows, requests, contention and threads. Plain MPI, on 2 or more ranks.
 *
 *   features [PREFIX...]
 *
 * Prints "name nanoseconds" for each measurement whose name has one of the prefixes: the median of
 * three rounds on the slowest rank. Results are not checked here; rma_bench.c and the tests do that.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 3, BLOCKS = 1024, THREADS = 4, THREAD_PUTS = 20000 };
static const double ROUND_SECONDS = 0.004;
static const long MOST = 1L << 30; /* the largest transfer, in bytes */

static int rank, right, prefix_count;
static char **prefixes, *local;
static MPI_Win win, gate;

/* The arguments of the step that is being timed. */
static MPI_Aint at;
static int count, block;
static MPI_Datatype type, origin_type;
static MPI_Op op;

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Idle ranks wait in a fence on another window, which lets any library make progress for them. */
static double round_of(void (*step)(void), int everyone, long steps) {
    MPI_Win_fence(0, gate);
    double start = MPI_Wtime();
    for (long i = 0; (everyone || rank == 0) && i < steps; i++) step();
    double seconds = MPI_Wtime() - start;
    MPI_Win_fence(0, gate);
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void measure(void (*step)(void), int everyone, const char *format, ...) {
    char name[80];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    int wanted = prefix_count == 0;
    for (int i = 0; i < prefix_count; i++) wanted |= !strncmp(name, prefixes[i], strlen(prefixes[i]));
    if (!wanted) return;

    long steps = 1;
    round_of(step, everyone, 1);
    while (round_of(step, everyone, steps) < ROUND_SECONDS) steps *= 4;
    double seconds[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) seconds[i] = round_of(step, everyone, steps);
    qsort(seconds, ROUNDS, sizeof *seconds, ascending);
    if (rank == 0) printf("%s %.1f\n", name, seconds[ROUNDS / 2] * 1e9 / steps);
    fflush(stdout);
}

static void put(void) {
    MPI_Put(local, count, origin_type, right, at, type == origin_type ? count : 1, type, win);
    MPI_Win_flush(right, win);
}
static void get(void) {
    MPI_Get(local, count, origin_type, right, at, type == origin_type ? count : 1, type, win);
    MPI_Win_flush(right, win);
}
static void accumulate(void) {
    MPI_Accumulate(local, count, type, right, at, count, type, op, win);
    MPI_Win_flush(right, win);
}
static void get_request(void) {
    MPI_Request request;
    MPI_Rget(local, 8, MPI_BYTE, right, at, 8, MPI_BYTE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void make_vector(int blocks) {
    MPI_Type_vector(blocks, block, 2 * block + 1, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    count = blocks * block;
    origin_type = MPI_DOUBLE;
}
static void put_with_new_type(void) {
    make_vector(16);
    put();
    MPI_Type_free(&type);
}
static void contended_add(void) {
    long one = 1, before;
    MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, at, MPI_SUM, win);
    MPI_Win_flush(0, win);
}
static void contended_lock(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Put(local, 8, MPI_BYTE, 0, at, 8, MPI_BYTE, win);
    MPI_Win_unlock(0, win);
}
static void *put_from_thread(void *offset) {
    for (int i = 0; i < THREAD_PUTS; i++) MPI_Put(local, 8, MPI_BYTE, right, at + (long)offset, 8, MPI_BYTE, win);
    return NULL;
}
static void put_from_threads(void) {
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, put_from_thread, (void *)(i * 128));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MPI_Win_flush(right, win);
}

static void allocate_and_free(void) {
    void *base;
    MPI_Win made;
    MPI_Win_allocate(count, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &made);
    MPI_Win_free(&made);
}
static void create_and_free(void) {
    MPI_Win made;
    MPI_Win_create(local, count, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &made);
    MPI_Win_free(&made);
}
static void attach_and_detach(void) {
    MPI_Win_attach(win, local, 4096);
    MPI_Win_detach(win, local);
}

/* Zeroes the start of both sides, as other bytes could be slow or invalid numbers. */
static void reset_operands(void) {
    int bytes = count * 32;
    memset(local, 0, bytes);
    MPI_Put(local, bytes, MPI_BYTE, right, at, bytes, MPI_BYTE, win);
    MPI_Win_flush(right, win);
}

static void time_reductions(const char *kind) {
    const struct { const char *name; MPI_Datatype type; MPI_Op op; } cases[] = {
        {"sum_char", MPI_SIGNED_CHAR, MPI_SUM},     {"prod_int", MPI_INT, MPI_PROD},
        {"max_long", MPI_LONG, MPI_MAX},            {"bxor_short", MPI_SHORT, MPI_BXOR},
        {"lor_int", MPI_INT, MPI_LOR},              {"min_float", MPI_FLOAT, MPI_MIN},
        {"prod_complex", MPI_C_DOUBLE_COMPLEX, MPI_PROD}, {"sum_long_double", MPI_LONG_DOUBLE, MPI_SUM},
        {"maxloc_double", MPI_DOUBLE_INT, MPI_MAXLOC},    {"replace_double", MPI_DOUBLE, MPI_REPLACE},
    };
    count = 3000;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        type = cases[i].type;
        op = cases[i].op;
        reset_operands();
        measure(accumulate, 0, "%s/%s", kind, cases[i].name);
    }
}

/* Times operations on `win`, whose memory on the next rank starts at displacement `base`. */
static void time_window(const char *kind, MPI_Aint base, int threads) {
    MPI_Win_lock_all(0, win);
    type = origin_type = MPI_BYTE;
    for (long bytes = 1; bytes <= MOST; bytes *= 4) {
        count = bytes;
        at = base;
        measure(put, 0, "%s/put_%d", kind, count);
        measure(get, 0, "%s/get_%d", kind, count);
        at = base + 3;
        measure(put, 0, "%s/unaligned_put_%d", kind, count);
    }
    at = base;
    for (block = 1; block <= 1024; block *= 4) {
        make_vector(BLOCKS);
        measure(put, 0, "%s/blocks_put_%d", kind, block);
        measure(get, 0, "%s/blocks_get_%d", kind, block);
        MPI_Type_free(&type);
    }
    block = 16;
    measure(put_with_new_type, 0, "%s/type_used_once", kind);
    time_reductions(kind);
    measure(get_request, 0, "%s/request", kind);
    if (threads) measure(put_from_threads, 0, "%s/threads", kind);
    MPI_Win_unlock_all(win);
}

/* Times what every rank does to rank 0, whose memory starts at displacement `base`. */
static void time_contention(const char *kind, MPI_Aint base) {
    at = base;
    MPI_Win_lock_all(0, win);
    measure(contended_add, 1, "%s/contended_add", kind);
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    measure(contended_lock, 1, "%s/contended_lock", kind);
}

int main(int argc, char **argv) {
    int ranks, level;
    /* Libraries lock more at this level, so it is asked for only where threads are timed. */
    int threads = argc > 1 && strstr(argv[1], "threads");
    MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    right = (rank + 1) % ranks;
    prefixes = argv + 1;
    prefix_count = argc - 1;
    threads &= level == MPI_THREAD_MULTIPLE;

    MPI_Aint size = MOST + 64, *addresses = malloc(ranks * sizeof *addresses), address;
    char *own = memset(malloc(size), 0, size), *base;
    local = memset(malloc(size), 0x3f, size);
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &gate);

    MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    time_window("allocate", 0, threads);
    time_contention("allocate", 0);
    MPI_Win_free(&win);

    MPI_Win_create(own, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    time_window("create", 0, threads);
    time_contention("create", 0);
    MPI_Win_free(&win);

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, own, size);
    MPI_Get_address(own, &address);
    MPI_Allgather(&address, 1, MPI_AINT, addresses, 1, MPI_AINT, MPI_COMM_WORLD);
    time_window("dynamic", addresses[right], threads);
    time_contention("dynamic", addresses[0]);
    measure(attach_and_detach, 0, "dynamic/attach_detach");
    MPI_Win_detach(win, own);
    MPI_Win_free(&win);

    for (int power = 10; power <= 24; power += 7) {
        count = 1 << power;
        measure(allocate_and_free, 1, "window/allocate_%d", count);
        measure(create_and_free, 1, "window/create_%d", count);
    }
    MPI_Win_free(&gate);
    MPI_Finalize();
    return 0;
}
