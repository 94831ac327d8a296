// The work of calls.rs, through the C API.

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <transom.h>

enum { CELLS = 1 << 20, LONG = 50000, ROWS = 1000 };

static transom_group *world;
static transom_window *window;
static const transom_datatype *one;
static int rank, other;
static double data[CELLS];

static void check(int status) {
    if (status == TRANSOM_OK) return;
    fprintf(stderr, "%s\n", transom_error_message());
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// Runs the calls on rank 0, or on every rank if `all`, until one fails.
#define TIME(name, all, calls) \
    for (long steps = 1, rounds = 0; rounds < 3;) { \
        static double best = DBL_MAX; \
        double seconds = now(); \
        for (long step = 0; (all || rank == 0) && step < steps; step++) check(calls); \
        seconds = now() - seconds; \
        check(transom_all_reduce(world, TRANSOM_MAX, &seconds, 1, one)); \
        if (seconds < 0.01 && rounds == 0) steps *= 4; \
        else rounds++, best = seconds < best ? seconds : best; \
        if (rounds == 3 && rank == 0) printf("%s %.1f\n", name, best * 1e9 / steps); \
    }
#define FLUSHED(name, calls) TIME(name, 0, calls || transom_flush(window, other))

static int put(void) { return transom_put(window, data, 8, other, 0); }

static int sum(size_t count) {
    return transom_accumulate(window, TRANSOM_SUM, data, count, one, other, 0, count, one, NULL);
}

static void operations(void) {
    transom_datatype *column, *once;
    transom_request *request;
    uint64_t count = 0;
    check(transom_type_vector(ROWS, 1, 100, one, &column) || transom_lock_all(window, 0));
    FLUSHED("put_short", put())
    FLUSHED("put_long", transom_put(window, data, 8 * LONG, other, 0))
    FLUSHED("get_short", transom_get(window, data, 8, other, 0))
    FLUSHED("get_long", transom_get(window, data, 8 * LONG, other, 0))
    FLUSHED("put_column", transom_put_typed(window, data, 1, column, other, 0, ROWS, one, NULL))
    FLUSHED("sum_short", sum(1))
    FLUSHED("sum_long", sum(LONG))
    FLUSHED("fetch_add", transom_fetch_and_op(window, TRANSOM_SUM, TRANSOM_DOUBLE, data, data + 1, other, 0))
    FLUSHED("type_used_once", transom_type_vector(16, 16, 33, one, &once) ||
        transom_put_typed(window, data, 256, one, other, 0, 1, once, NULL) || transom_type_free(&once))
    TIME("request", 0, transom_put_typed(window, data, 1, one, other, 0, 1, one, &request) ||
        transom_request_wait(window, &request, -1))
    TIME("signal", 1, transom_put_signal(window, data, 8, other, 0, 0, 1) ||
        transom_signal_wait(window, 0, ++count, -1, NULL))
    check(transom_unlock_all(window) || transom_barrier(world));
    TIME("lock", 0, transom_lock(window, other, TRANSOM_EXCLUSIVE, 0) || put() || transom_unlock(window, other))
    check(transom_fence(window, 0));
    TIME("fence", 1, put() || transom_fence(window, 0))
    TIME("pscw", 1, transom_post(window, &other, 1) || transom_start(window, &other, 1) || put() ||
        transom_complete(window) || transom_wait(window))
    check(transom_type_free(&column) || transom_window_free(&window));
}

int main(int argc, char **argv) {
    static double own[CELLS];
    void *base;
    one = transom_basic(TRANSOM_DOUBLE);
    check(transom_join(&world) || transom_group_info(world, &rank, NULL));
    other = 1 - rank;
    for (int i = 0; i < CELLS; i++) data[i] = 1;
    if (argc > 1 && !strcmp(argv[1], "create")) {
        check(transom_window_create(world, own, CELLS, one, 8, &window));
        operations();
    } else {
        check(transom_window_allocate(world, sizeof own, 8, false, &base, &window));
        operations();
        TIME("make_window", 1, transom_window_allocate(world, 8 * ROWS, 8, false, &base, &window) ||
            transom_window_free(&window))
        check(transom_window_dynamic(world, &window));
        TIME("attach", 0, transom_attach(window, data, LONG, one) || transom_detach(window, data, LONG, one))
        check(transom_window_free(&window));
    }
    check(transom_group_free(&world));
}
