// The procedures of transom.f90. It is built with the Fortran compiler's own
// ISO_Fortran_binding.h, since descriptors differ between compilers.

#include <stdlib.h>
#include <string.h>

#include "section.h"

typedef const CFI_cdesc_t *array;

// The arguments that name a section in the C API.
#define BUFFER(s) (s).base, (s).count, (s).type
// The same for the target's side of an operation, which by default is `s` with no gaps.
#define TARGET(s) \
    target, (size_t)displacement, target_type ? 1 : (s).packed, \
    target_type ? target_type->handle : transom_basic((s).scalar), \
    request ? &request->handle : NULL

static void finish(int *stat, int status) {
    if (stat) {
        *stat = status;
    } else if (status != TRANSOM_OK) {
        fprintf(stderr, "transom: %s\n", transom_error_message());
        exit(EXIT_FAILURE);
    }
}

// Makes `call` with the section `a` of one array.
#define WITH_ONE(first, selection, call) \
    section a = {0}; \
    int status = describe(first, selection, &a); \
    finish(stat, status ? status : (call)); \
    forget(&a)

// Makes `call` with the sections `a` and `b` of two arrays.
#define WITH_TWO(first, second, call) \
    section b = {0}; \
    int other = describe(second, NULL, &b); \
    WITH_ONE(first, NULL, other ? other : (call)); \
    forget(&b)

const char *transom_f_error_message(size_t *length) {
    *length = strlen(transom_error_message());
    return transom_error_message();
}

// Groups

void transom_f_join(f_group *world, int *stat) {
    finish(stat, transom_join(&world->handle));
}

void transom_f_group_free(f_group *group, int *stat) {
    finish(stat, transom_group_free(&group->handle));
}

void transom_f_group_info(const f_group *group, int *rank, int *size, int *stat) {
    finish(stat, transom_group_info(group->handle, rank, size));
}

void transom_f_group_split(const f_group *group, int colour, int key, f_group *made, int *stat) {
    finish(stat, transom_group_split(group->handle, colour, key, &made->handle));
}

void transom_f_group_split_by_node(const f_group *group, f_group *made, int *stat) {
    finish(stat, transom_group_split_by_node(group->handle, &made->handle));
}

void transom_f_group_survivors(const f_group *group, f_group *made, int *stat) {
    finish(stat, transom_group_survivors(group->handle, &made->handle));
}

void transom_f_barrier(const f_group *group, int *stat) {
    finish(stat, transom_barrier(group->handle));
}

void transom_f_broadcast(const f_group *group, int root, array data, int *stat) {
    WITH_ONE(data, NULL, transom_broadcast(group->handle, root, BUFFER(a)));
}

void transom_f_all_gather(const f_group *group, array share, array all, int *stat) {
    WITH_TWO(share, all, transom_all_gather(group->handle, BUFFER(a), BUFFER(b)));
}

void transom_f_all_reduce(const f_group *group, int op, array data, int *stat) {
    WITH_ONE(data, NULL, transom_all_reduce(group->handle, op, BUFFER(a)));
}

// Datatypes

static size_t length_of(array list) {
    return list->dim[0].extent > 0 ? (size_t)list->dim[0].extent : 0;
}

static int item(array list, size_t i) {
    return *(const int *)((const char *)list->base_addr + (ptrdiff_t)i * list->dim[0].sm);
}

// Copies `count` equally long lists of integers, one after another, to an allocation in `*wide`.
static int widen(size_t count, const array *lists, ptrdiff_t **wide) {
    size_t length = length_of(lists[0]);
    if (!(*wide = calloc(count * length + 1, sizeof **wide)))
        FAIL(TRANSOM_ERR_MEMORY, "there is no memory for lists of %zu integers", length);
    for (size_t nth = 0; nth < count; nth++) {
        if (length_of(lists[nth]) != length)
            FAIL(TRANSOM_ERR_TYPE, "one list has %zu entries and another %zu; they must agree",
                 length, length_of(lists[nth]));
        for (size_t i = 0; i < length; i++) (*wide)[nth * length + i] = item(lists[nth], i);
    }
    return TRANSOM_OK;
}

// Makes `call` with the lists, each `n` long, in `wide`.
#define WITH_LISTS(call, ...) \
    array lists[] = {__VA_ARGS__}; \
    size_t n = length_of(lists[0]); \
    ptrdiff_t *wide = NULL; \
    int status = widen(sizeof lists / sizeof *lists, lists, &wide); \
    finish(stat, status ? status : (call)); \
    free(wide)

f_datatype transom_f_basic(int scalar) {
    return (f_datatype){(transom_datatype *)transom_basic(scalar)};
}

void transom_f_type_section(array elements, f_datatype *made, int *stat) {
    WITH_ONE(elements, NULL, transom_type_contiguous(a.count, a.type, &made->handle));
}

void transom_f_type_contiguous(int count, const f_datatype *old, f_datatype *made, int *stat) {
    finish(stat, transom_type_contiguous((size_t)count, old->handle, &made->handle));
}

void transom_f_type_vector(int count, int length, int stride, const f_datatype *old,
                           f_datatype *made, int *stat) {
    finish(stat,
           transom_type_vector((size_t)count, (size_t)length, stride, old->handle, &made->handle));
}

void transom_f_type_indexed(array lengths, array displacements, const f_datatype *old,
                            f_datatype *made, int *stat) {
    WITH_LISTS(transom_type_indexed(n, (size_t *)wide, wide + n, old->handle, &made->handle),
               lengths, displacements);
}

void transom_f_type_indexed_block(int length, array displacements, const f_datatype *old,
                                  f_datatype *made, int *stat) {
    WITH_LISTS(transom_type_indexed_block(n, (size_t)length, wide, old->handle, &made->handle),
               displacements);
}

void transom_f_type_subarray(array sizes, array subsizes, array starts, const f_datatype *old,
                             f_datatype *made, int *stat) {
    WITH_LISTS(transom_type_subarray(n, (size_t *)wide, (size_t *)wide + n, (size_t *)wide + 2 * n,
                                     TRANSOM_ORDER_FORTRAN, old->handle, &made->handle),
               sizes, subsizes, starts);
}

void transom_f_type_resized(intptr_t lower_bound, intptr_t extent, const f_datatype *old,
                            f_datatype *made, int *stat) {
    finish(stat, transom_type_resized(lower_bound, extent, old->handle, &made->handle));
}

void transom_f_type_free(f_datatype *datatype, int *stat) {
    finish(stat, transom_type_free(&datatype->handle));
}

// Windows

void transom_f_window_allocate(const f_group *group, intptr_t size, int unit, void **base,
                               f_window *window, const bool *contiguous, int *stat) {
    finish(stat, transom_window_allocate(group->handle, (size_t)size, (size_t)unit,
                                         contiguous && *contiguous, base, &window->handle));
}

void transom_f_window_create(const f_group *group, array memory, f_window *window, int *stat) {
    WITH_ONE(memory, NULL,
             transom_window_create(group->handle, BUFFER(a), memory->elem_len, &window->handle));
}

void transom_f_window_dynamic(const f_group *group, f_window *window, int *stat) {
    finish(stat, transom_window_dynamic(group->handle, &window->handle));
}

void transom_f_attach(const f_window *window, array memory, intptr_t *address, int *stat) {
    if (address) *address = (intptr_t)memory->base_addr;
    WITH_ONE(memory, NULL, transom_attach(window->handle, BUFFER(a)));
}

void transom_f_detach(const f_window *window, array memory, int *stat) {
    WITH_ONE(memory, NULL, transom_detach(window->handle, BUFFER(a)));
}

void transom_f_window_part(const f_window *window, int rank, void **base, intptr_t *size,
                           int *stat) {
    finish(stat, transom_window_part(window->handle, rank, base, (size_t *)size, NULL));
}

void transom_f_window_set_name(const f_window *window, array name, int *stat) {
    const char *text = name->base_addr;
    size_t length = name->elem_len;
    while (length > 0 && text[length - 1] == ' ') length--;
    char *trimmed = strndup(length ? text : "", length);
    finish(stat, transom_window_set_name(window->handle, trimmed));
    free(trimmed);
}

void transom_f_window_free(f_window *window, int *stat) {
    finish(stat, transom_window_free(&window->handle));
}

// Epochs, signals and requests

#define WINDOW_CALL(name) \
    void transom_f_##name(const f_window *window, int *stat) { \
        finish(stat, transom_##name(window->handle)); \
    }
WINDOW_CALL(complete)
WINDOW_CALL(wait)
WINDOW_CALL(unlock_all)
WINDOW_CALL(flush_all)
WINDOW_CALL(flush_local_all)
WINDOW_CALL(sync)

// A call on a window and one `parameter`, which becomes the C function's `argument`.
#define UNARY_CALL(name, parameter, argument) \
    void transom_f_##name(const f_window *window, parameter, int *stat) { \
        finish(stat, transom_##name(window->handle, argument)); \
    }
UNARY_CALL(unlock, int target, target)
UNARY_CALL(flush, int target, target)
UNARY_CALL(flush_local, int target, target)
UNARY_CALL(fence, const int *assertions, assertions ? *assertions : 0)
UNARY_CALL(lock_all, const int *assertions, assertions ? *assertions : 0)
UNARY_CALL(test, bool *ended, ended)
UNARY_CALL(request_test, f_request *request, &request->handle)
UNARY_CALL(request_cancel, f_request *request, &request->handle)

static int with_ranks(int (*call)(const transom_window *, const int *, size_t),
                      const f_window *window, array ranks) {
    size_t count = length_of(ranks);
    if (dense_size(ranks) > 0) return call(window->handle, ranks->base_addr, count);
    int *packed = calloc(count + 1, sizeof *packed);
    if (!packed) FAIL(TRANSOM_ERR_MEMORY, "there is no memory for a list of %zu ranks", count);
    for (size_t i = 0; i < count; i++) packed[i] = item(ranks, i);
    int status = call(window->handle, packed, count);
    free(packed);
    return status;
}

void transom_f_post(const f_window *window, array ranks, int *stat) {
    finish(stat, with_ranks(transom_post, window, ranks));
}

void transom_f_start(const f_window *window, array ranks, int *stat) {
    finish(stat, with_ranks(transom_start, window, ranks));
}

void transom_f_lock(const f_window *window, int target, int mode, const int *assertions,
                    int *stat) {
    finish(stat, transom_lock(window->handle, target, mode, assertions ? *assertions : 0));
}

void transom_f_signal_add(const f_window *window, int target, int index, int64_t value, int *stat) {
    finish(stat, transom_signal_add(window->handle, target, (size_t)index, (uint64_t)value));
}

void transom_f_signal_set(const f_window *window, int target, int index, int64_t value, int *stat) {
    finish(stat, transom_signal_set(window->handle, target, (size_t)index, (uint64_t)value));
}

void transom_f_signal_wait(const f_window *window, int index, int64_t least, const double *seconds,
                           int64_t *value, int *stat) {
    finish(stat, transom_signal_wait(window->handle, (size_t)index, (uint64_t)least,
                                     seconds ? *seconds : -1, (uint64_t *)value));
}

void transom_f_request_wait(const f_window *window, f_request *request, const double *seconds,
                            int *stat) {
    finish(stat, transom_request_wait(window->handle, &request->handle, seconds ? *seconds : -1));
}

// Operations

// Returns after `call`, which takes bytes, if `buffer` has no gaps and no option is given.
#define IF_PLAIN(buffer, call) \
    size_t size = datatype || target_type || request ? 0 : dense_size(buffer); \
    if (size > 0) { \
        finish(stat, call(window->handle, buffer->base_addr, size, target, (size_t)displacement)); \
        return; \
    }

void transom_f_put(const f_window *window, array data, int target, intptr_t displacement,
                   const f_datatype *datatype, const f_datatype *target_type, f_request *request,
                   int *stat) {
    IF_PLAIN(data, transom_put);
    WITH_ONE(data, datatype, transom_put_typed(window->handle, BUFFER(a), TARGET(a)));
}

void transom_f_get(const f_window *window, array result, int target, intptr_t displacement,
                   const f_datatype *datatype, const f_datatype *target_type, f_request *request,
                   int *stat) {
    IF_PLAIN(result, transom_get);
    WITH_ONE(result, datatype, transom_get_typed(window->handle, BUFFER(a), TARGET(a)));
}

void transom_f_accumulate(const f_window *window, int op, array data, int target,
                          intptr_t displacement, const f_datatype *datatype,
                          const f_datatype *target_type, f_request *request, int *stat) {
    WITH_ONE(data, datatype, transom_accumulate(window->handle, op, BUFFER(a), TARGET(a)));
}

void transom_f_get_accumulate(const f_window *window, int op, array data, array result, int target,
                              intptr_t displacement, const f_datatype *target_type,
                              f_request *request, int *stat) {
    WITH_TWO(data, result,
             transom_get_accumulate(window->handle, op, BUFFER(a), BUFFER(b), TARGET(b)));
}

// Checks that `value` and `result` are one value each, of the same basic type.
static int check_single(array value, array result) {
    bool basic = scalar_of(result) != TRANSOM_BYTE || result->elem_len == 1;
    bool alike = value->type == result->type && value->elem_len == result->elem_len;
    if (value->rank != 0 || result->rank != 0 || !basic || !alike)
        FAIL(TRANSOM_ERR_TYPE, "the values and the result must be single numbers of one kind");
    return TRANSOM_OK;
}

void transom_f_fetch_and_op(const f_window *window, int op, array data, array result, int target,
                            intptr_t displacement, int *stat) {
    int status = check_single(data, result);
    if (status == TRANSOM_OK)
        status = transom_fetch_and_op(window->handle, op, scalar_of(result), data->base_addr,
                                      result->base_addr, target, (size_t)displacement);
    finish(stat, status);
}

void transom_f_compare_and_swap(const f_window *window, array expected, array data, array result,
                                int target, intptr_t displacement, int *stat) {
    int status = check_single(expected, result);
    if (status == TRANSOM_OK) status = check_single(data, result);
    if (status == TRANSOM_OK)
        status = transom_compare_and_swap(window->handle, scalar_of(result), expected->base_addr,
                                          data->base_addr, result->base_addr, target,
                                          (size_t)displacement);
    finish(stat, status);
}
