// Ranks draw batches of numbers from a shared counter, and count the steps that each takes to
// reach 1 by the Collatz rule in a histogram on rank 0. Rank 0 does nothing to serve them.
//
//     cc histogram.c $(pkg-config --cflags --libs transom) -o histogram
//     transom run -n 4 ./histogram

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <transom.h>

enum { NUMBERS = 100000, BATCH = 1000, BINS = 36 };
// Rank 0's part of the window, in int64_t's: the counter, and then the bins.
enum { COUNTER, HISTOGRAM, CELLS = HISTOGRAM + BINS };

static void check(int status) {
    if (status != TRANSOM_OK) {
        fprintf(stderr, "histogram: %s\n", transom_error_message());
        exit(EXIT_FAILURE);
    }
}

// Adds the `count` numbers after `first` to bins that are 10 steps wide.
static void tally(int64_t first, int64_t count, int64_t *bins) {
    for (int64_t start = first + 1; start <= first + count; start++) {
        int steps = 0;
        for (int64_t n = start; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) steps++;
        bins[steps / 10 < BINS ? steps / 10 : BINS - 1]++;
    }
}

int main(void) {
    transom_group *world;
    transom_window *window;
    int rank;
    check(transom_join(&world));
    check(transom_group_info(world, &rank, NULL));
    size_t size = rank == 0 ? CELLS * sizeof(int64_t) : 0;
    check(transom_window_allocate(world, size, sizeof(int64_t), false, NULL, &window));
    const transom_datatype *int64 = transom_basic(TRANSOM_INT64);

    check(transom_lock_all(window, 0));
    for (;;) {
        int64_t batch = BATCH, first, bins[BINS] = {0};
        check(transom_fetch_and_op(window, TRANSOM_SUM, TRANSOM_INT64, &batch, &first, 0, COUNTER));
        if (first >= NUMBERS) break;
        tally(first, BATCH, bins);
        check(transom_accumulate(window, TRANSOM_SUM, bins, BINS, int64, 0, HISTOGRAM, BINS, int64,
                                 NULL));
    }
    check(transom_flush(window, 0));
    check(transom_barrier(world));

    int64_t found[BINS], expected[BINS] = {0};
    check(transom_get(window, found, sizeof found, 0, HISTOGRAM));
    check(transom_unlock_all(window));
    check(transom_window_free(&window));
    check(transom_group_free(&world));

    tally(0, NUMBERS, expected);
    if (memcmp(found, expected, sizeof found) != 0) {
        fprintf(stderr, "histogram: rank %d's result differs from a serial count\n", rank);
        return EXIT_FAILURE;
    }
    if (rank == 0) printf("ok: the histogram of %d numbers equals a serial count\n", NUMBERS);
    return EXIT_SUCCESS;
}
