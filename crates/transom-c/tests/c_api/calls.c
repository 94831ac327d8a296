// Makes every call of the C API on 4 ranks, with good arguments and with bad ones.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <transom.h>

static transom_group *world;
static const transom_datatype *int32;
static int me, left, right;

static void expect(bool holds, const char *what, int line) {
    if (holds) return;
    fprintf(stderr, "line %d, rank %d: %s (last error: %s)\n", line, me, what,
            transom_error_message());
    exit(EXIT_FAILURE);
}

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == TRANSOM_OK)
#define REFUSED(call, status, words) \
    EXPECT((call) == TRANSOM_ERR_##status && strstr(transom_error_message(), words))
#define HOLDS(cells, ...) \
    EXPECT(memcmp(cells, (int[]){__VA_ARGS__}, sizeof(int[]){__VA_ARGS__}) == 0)

static transom_window *allocate(int **cells) {
    transom_window *window;
    void *base;
    OK(transom_window_allocate(world, 8 * sizeof(int), sizeof(int), false, &base, &window));
    *cells = base;
    return window;
}

static void groups(void) {
    transom_group *half, *node, *living;
    int rank, size, all[4], value = me;
    OK(transom_group_split(world, me % 2, -me, &half));
    OK(transom_group_info(half, &rank, &size));
    EXPECT(size == 2 && rank == 1 - me / 2);
    OK(transom_broadcast(half, 0, &value, 1, int32));
    EXPECT(value == 2 + me % 2);
    OK(transom_group_survivors(world, &living));
    OK(transom_all_gather(living, &value, 1, int32, all, 4, int32));
    HOLDS(all, 2, 3, 2, 3);
    OK(transom_all_reduce(world, TRANSOM_PRODUCT, all, 2, int32));
    HOLDS(all, 16, 81, 2, 3);

    transom_window *window;
    void *first, *own;
    size_t bytes, unit;
    OK(transom_group_split_by_node(world, &node));
    OK(transom_group_info(node, &rank, NULL));
    OK(transom_window_allocate(node, 12, 4, true, &own, &window));
    OK(transom_window_part(window, 0, &first, &bytes, &unit));
    EXPECT((char *)own - (char *)first == 12 * rank && bytes == 12 && unit == 4);
    OK(transom_window_free(&window));
    OK(transom_group_free(&node));
    OK(transom_group_free(&living));
    REFUSED(me < 2 ? transom_barrier(half) : transom_broadcast(half, 0, NULL, 0, int32), MISMATCH,
            "mismatched collectives");
    OK(transom_group_free(&half));
    REFUSED(transom_group_free(&half), ARGUMENT, "the group is null");
}

// Fetches 3 elements of `type` from a neighbour that holds 10 to 17, and frees the type.
static void selects(transom_window *window, transom_datatype *type, size_t count, int a, int b, int c) {
    int got[3];
    transom_request *request;
    OK(transom_get_typed(window, got, 3, int32, right, 1, count, type, &request));
    OK(transom_type_free(&type));
    OK(transom_request_wait(window, &request, -1));
    EXPECT(!type && !request);
    HOLDS(got, a, b, c);
}

static void datatypes(void) {
    int cells[] = {10, 11, 12, 13, 14, 15, 16, 17};
    transom_window *window;
    transom_datatype *type;
    transom_measures of;
    OK(transom_window_create(world, cells, 8, int32, sizeof(int), &window));
    OK(transom_lock(window, right, TRANSOM_SHARED, 0));
    OK(transom_type_contiguous(3, int32, &type));
    selects(window, type, 1, 11, 12, 13);
    OK(transom_type_vector(3, 1, 3, int32, &type));
    selects(window, type, 1, 11, 14, 17);
    OK(transom_type_strided(2, (size_t[]){1, 3}, (ptrdiff_t[]){0, 8}, int32, &type));
    selects(window, type, 1, 11, 13, 15);
    OK(transom_type_indexed(2, (size_t[]){1, 2}, (ptrdiff_t[]){4, -1}, int32, &type));
    OK(transom_type_measure(type, &of));
    EXPECT(of.size == 12 && of.lower_bound == -4 && of.extent == 24 && of.data_end == 20);
    selects(window, type, 1, 15, 10, 11);
    OK(transom_type_indexed_block(3, 1, (ptrdiff_t[]){2, 0, 5}, int32, &type));
    selects(window, type, 1, 13, 11, 16);
    const transom_datatype *fields[] = {int32, transom_basic(TRANSOM_FLOAT)};
    OK(transom_type_struct(2, (size_t[]){2, 1}, (ptrdiff_t[]){8, 0}, fields, &type));
    REFUSED(transom_accumulate(window, TRANSOM_SUM, cells, 1, type, right, 0, 1, type, NULL),
            ARGUMENT, "one basic type");
    selects(window, type, 1, 13, 14, 11);
    size_t sizes[] = {2, 3}, subsizes[] = {1, 3}, starts[] = {1, 0};
    OK(transom_type_subarray(2, sizes, subsizes, starts, TRANSOM_ORDER_C, int32, &type));
    selects(window, type, 1, 14, 15, 16);
    OK(transom_type_subarray(2, sizes, subsizes, starts, TRANSOM_ORDER_FORTRAN, int32, &type));
    selects(window, type, 1, 12, 14, 16);
    OK(transom_type_resized(0, 12, int32, &type));
    selects(window, type, 3, 11, 14, 17);
    OK(transom_unlock(window, right));
    OK(transom_window_free(&window));

    REFUSED(transom_type_subarray(2, subsizes, sizes, starts, 0, int32, &type), TYPE, "has only 1");
    EXPECT(!type && !transom_basic(-1) && !transom_basic(TRANSOM_TWO_DOUBLE + 1));
    REFUSED(transom_type_subarray(2, sizes, sizes, starts, 2, int32, &type), ARGUMENT, "order");
    REFUSED(transom_type_indexed(2, NULL, NULL, int32, &type), ARGUMENT, "lengths is null");
    REFUSED(transom_type_indexed(1ul << 40, sizes, NULL, int32, &type), TYPE, "the limit is");
    REFUSED(transom_type_contiguous(-1, int32, &type), ARGUMENT, "negative or too large: -1");
    REFUSED(transom_type_contiguous(1, NULL, &type), ARGUMENT, "is null");
    REFUSED(transom_type_contiguous(1, int32, NULL), ARGUMENT, "is null");
    REFUSED(transom_type_free(&type), ARGUMENT, "is null");
    type = (transom_datatype *)int32;
    REFUSED(transom_type_free(&type), ARGUMENT, "never freed");
}

static void active_epochs(void) {
    int *cells, value = me + 1;
    transom_window *window = allocate(&cells);
    OK(transom_fence(window, TRANSOM_NO_PRECEDE));
    OK(transom_put(window, &value, sizeof value, right, 0));
    value = -1;
    OK(transom_fence(window, TRANSOM_NO_SUCCEED | TRANSOM_NO_STORE));
    bool ended;
    OK(transom_post(window, &left, 1));
    OK(transom_start(window, &right, 1));
    OK(transom_put_typed(window, cells, 1, int32, right, 1, 1, int32, NULL));
    OK(transom_complete(window));
    do OK(transom_test(window, &ended)); while (!ended);
    HOLDS(cells, left + 1, (me + 2) % 4 + 1, 0);
    OK(transom_post(window, NULL, 0));
    OK(transom_wait(window));
    REFUSED(transom_wait(window), SYNC, "no exposure epoch");
    OK(transom_window_free(&window));
}

static void atomics_and_signals(void) {
    int *cells, got[2], five = 5, nine = 9;
    transom_window *window = allocate(&cells), *other = allocate(&(int *){NULL});
    transom_request *request;
    OK(transom_lock_all(window, 0));
    OK(transom_accumulate(window, TRANSOM_SUM, (int[]){5, 6}, 2, int32, right, 0, 2, int32, NULL));
    OK(transom_compare_and_swap(window, TRANSOM_INT32, &five, &nine, &got[0], right, 0));
    OK(transom_compare_and_swap(window, TRANSOM_INT32, &five, &nine, &got[1], right, 1));
    HOLDS(got, 5, 6);
    int16_t narrow;
    OK(transom_compare_and_swap(window, TRANSOM_INT16, &(int16_t){0}, &nine, &narrow, right, 5));
    OK(transom_compare_and_swap(window, TRANSOM_INT64, (int[]){0, 9}, got, (int[2]){0}, right, 4));
    EXPECT(narrow == 0);
    OK(transom_fetch_and_op(window, TRANSOM_MIN, TRANSOM_INT32, &five, &got[0], right, 1));
    OK(transom_fetch_and_op(window, TRANSOM_NO_OP, TRANSOM_INT32, NULL, &got[1], right, 1));
    HOLDS(got, 6, 5);
    OK(transom_get_accumulate(window, TRANSOM_PRODUCT, (int[]){2, 3}, 2, int32, got, 2, int32,
                              right, 0, 2, int32, &request));
    if (request) REFUSED(transom_request_test(other, &request), ARGUMENT, "another window");
    while (request) OK(transom_request_test(window, &request));
    HOLDS(got, 9, 5);
    OK(transom_get_accumulate(window, TRANSOM_NO_OP, NULL, 0, NULL, got, 2, int32, right, 0, 2,
                              int32, NULL));
    OK(transom_flush_local(window, right));
    HOLDS(got, 18, 15);
    OK(transom_get_typed(window, got, 1, int32, right, 7, 1, int32, &request));
    OK(transom_request_cancel(window, &request));
    got[0] = -1;
    OK(transom_get(window, &got[1], sizeof(int), right, 0));
    OK(transom_flush_local_all(window));
    OK(transom_flush_all(window));
    HOLDS(got, -1, 18);

    uint64_t signal;
    OK(transom_signal_set(window, right, 3, 10));
    OK(transom_signal_add(window, right, 3, 20));
    OK(transom_put_signal(window, &nine, sizeof nine, right, 2, 3, 40));
    OK(transom_signal_wait(window, 3, 31, INFINITY, &signal));
    EXPECT(signal == 70);
    OK(transom_sync(window));
    HOLDS(cells, 18, 15, 9, 0, 5, 6, 0);
    REFUSED(transom_signal_wait(window, 4, 1, 0.001, NULL), TIMEOUT, "timed out");
    REFUSED(transom_signal_wait(window, 4, 1, NAN, NULL), ARGUMENT, "not a number");
    OK(transom_unlock_all(window));
    OK(transom_barrier(world));
    OK(transom_window_free(&other));
    OK(transom_window_free(&window));
}

static void attached_memory(void) {
    transom_window *window;
    transom_memory *memory;
    void *base, *bases[4];
    const transom_datatype *byte = transom_basic(TRANSOM_BYTE);
    OK(transom_memory_allocate(world, 2 * sizeof(int), &base, &memory));
    OK(transom_window_dynamic(world, &window));
    OK(transom_attach(window, base, 2, int32));
    REFUSED(transom_attach(window, base, 1, int32), ATTACH, "overlap");
    REFUSED(transom_detach(window, base, 1, int32), ARGUMENT, "detach exactly what was attached");
    OK(transom_all_gather(world, &base, sizeof base, byte, bases, sizeof bases, byte));
    OK(transom_lock(window, right, TRANSOM_EXCLUSIVE, 0));
    OK(transom_put(window, &me, sizeof me, right, (uintptr_t)bases[right] + sizeof me));
    OK(transom_flush(window, right));
    OK(transom_barrier(world));
    OK(transom_detach(window, base, 2, int32));
    OK(transom_barrier(world));
    OK(transom_put(window, &right, sizeof right, right, (uintptr_t)bases[right]));
    REFUSED(transom_unlock(window, right), RANGE, "not attached");
    OK(transom_window_free(&window));
    HOLDS(base, 0, left);
    OK(transom_memory_free(&memory));
    REFUSED(transom_memory_allocate(world, 1ul << 60, &base, &memory), MEMORY, "");
}

static void refusals(void) {
    int *cells, data[2] = {1, 1};
    transom_window *window = allocate(&cells);
    const transom_datatype *real = transom_basic(TRANSOM_FLOAT);
    OK(transom_window_set_name(window, "cells"));
    REFUSED(transom_window_set_name(window, NULL), ARGUMENT, "the name is null");
    REFUSED(transom_put(window, data, 4, right, 0), SYNC, "window \"cells\": no epoch");
    REFUSED(transom_fence(window, 32), ARGUMENT, "32 is not a set of transom_assertion");
    REFUSED(transom_lock(window, right, 2, 0), ARGUMENT, "2 is not a transom_lock_mode");
    REFUSED(transom_post(window, NULL, 1), ARGUMENT, "is null");
    REFUSED(transom_start(window, data, -1), ARGUMENT, "in a group of 4");
    REFUSED(transom_attach(window, data, 1, int32), ARGUMENT, "only a dynamic window");
    OK(transom_fence(window, 0));
    REFUSED(transom_put(NULL, data, 4, right, 0), ARGUMENT, "the window is null");
    REFUSED(transom_put(window, NULL, 4, right, 0), ARGUMENT, "the data is null");
    REFUSED(transom_get(window, NULL, 4, right, 0), ARGUMENT, "the result is null");
    REFUSED(transom_put(window, data, -4, right, 0), ARGUMENT, "negative");
    REFUSED(transom_put(window, data, 4, -1, 0), ARGUMENT, "a rank is negative");
    REFUSED(transom_put(window, data, 4, 4, 0), RANK, "there is no rank 4");
    REFUSED(transom_put(window, data, 8, right, 7), RANGE, "8 bytes at byte offset 28");
    REFUSED(transom_put(window, data, 4, right, -1), RANGE, "outside the 32 bytes");
    REFUSED(transom_put_signal(window, data, 4, right, 0, 64, 1), ARGUMENT, "no signal 64");
    REFUSED(transom_put_typed(window, data, 2, int32, right, 0, 1, int32, NULL), SIZE, "8 bytes");
    REFUSED(transom_put_typed(window, data, 1, NULL, right, 0, 1, int32, NULL), ARGUMENT, "null");
    REFUSED(transom_accumulate(window, 14, data, 1, int32, right, 0, 1, int32, NULL), ARGUMENT,
            "14 is not a transom_op");
    REFUSED(transom_accumulate(window, TRANSOM_SUM, data, 1, real, right, 0, 1, int32, NULL), TYPE,
            "is on i32 but the datatype holds f32");
    REFUSED(transom_accumulate(window, TRANSOM_BIT_OR, data, 1, real, right, 0, 1, real, NULL), OP,
            "not defined on f32");
    REFUSED(transom_fetch_and_op(window, TRANSOM_SUM, TRANSOM_INT32, data, data, right, 0),
            ARGUMENT, "one buffer");
    REFUSED(transom_compare_and_swap(window, 256, data, data, data, right, 0), ARGUMENT, "scalar");
    REFUSED(transom_request_wait(window, NULL, -1), ARGUMENT, "is null");
    OK(transom_put(window, NULL, 0, right, 0));
    OK(transom_fence(window, 0));
    HOLDS(cells, 0, 0, 0, 0, 0, 0, 0, 0);
    OK(transom_window_free(&window));
    REFUSED(transom_window_free(&window), ARGUMENT, "the window is null");
    REFUSED(transom_window_free(NULL), ARGUMENT, "the window is null");
}

int main(void) {
    REFUSED(transom_join(NULL), ARGUMENT, "is null");
    OK(transom_join(&world));
    OK(transom_group_info(world, &me, NULL));
    left = (me + 3) % 4, right = (me + 1) % 4, int32 = transom_basic(TRANSOM_INT32);
    groups();
    datatypes();
    active_epochs();
    atomics_and_signals();
    attached_memory();
    refusals();
    OK(transom_group_free(&world));
    puts("ok: every call");
}
