// Describes a Fortran array, or a section of one, as a buffer of the C API.
#ifndef TRANSOM_SECTION_H
#define TRANSOM_SECTION_H

#include <ISO_Fortran_binding.h>
#include <stdio.h>
#include <transom.h>

// The module's derived types.
typedef struct { transom_group *handle; } f_group;
typedef struct { transom_window *handle; } f_window;
typedef struct { transom_datatype *handle; } f_datatype;
typedef struct { transom_request *handle; } f_request;

// Returns from the calling function if `call` fails.
#define TRY(call) \
    do { int status_ = (call); if (status_ != TRANSOM_OK) return status_; } while (0)

// Returns an error from the calling function, with a message formatted as by printf.
#define FAIL(status, ...) \
    do { \
        char message_[200]; \
        snprintf(message_, sizeof message_, __VA_ARGS__); \
        return transom_fail(status, message_); \
    } while (0)

typedef struct {
    void *base;
    size_t count;
    const transom_datatype *type;
    // The same data with no gaps is `packed` of `scalar`.
    size_t packed;
    int scalar;
    // What `forget` must free.
    transom_datatype *made;
} section;

// The basic type of an array's elements. Derived types and text are plain bytes.
static int scalar_of(const CFI_cdesc_t *array) {
    static const struct { CFI_type_t code; int scalar; } known[] = {
        {CFI_type_double, TRANSOM_DOUBLE},
        {CFI_type_float, TRANSOM_FLOAT},
        {CFI_type_int32_t, TRANSOM_INT32},
        {CFI_type_int64_t, TRANSOM_INT64},
        {CFI_type_int16_t, TRANSOM_INT16},
        {CFI_type_int8_t, TRANSOM_INT8},
        {CFI_type_Bool, TRANSOM_BOOL},
        {CFI_type_float_Complex, TRANSOM_FLOAT_COMPLEX},
        {CFI_type_double_Complex, TRANSOM_DOUBLE_COMPLEX},
        {CFI_type_long_double, TRANSOM_LONG_DOUBLE},
        {CFI_type_long_double_Complex, TRANSOM_LONG_DOUBLE_COMPLEX},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i].code == array->type) return known[i].scalar;
    return TRANSOM_BYTE;
}

// The bytes of an array that has some and no gaps, and otherwise 0.
static inline size_t dense_size(const CFI_cdesc_t *array) {
    size_t size = array->elem_len;
    for (int i = 0; i < array->rank; i++) {
        if (array->dim[i].extent < 1 || array->dim[i].sm != (CFI_index_t)size) return 0;
        size *= (size_t)array->dim[i].extent;
    }
    return size;
}

// Narrows a contiguous array of `size` bytes to what `type` selects.
static int select_from(section *out, size_t size, size_t unit, const transom_datatype *type) {
    transom_measures of;
    TRY(transom_type_measure(type, &of));
    if (out->made)
        FAIL(TRANSOM_ERR_ARGUMENT, "a section with gaps cannot have a datatype as well; "
                                   "pass the whole array, or leave the datatype out");
    if (of.data_start < 0 || (size_t)of.data_end > size)
        FAIL(TRANSOM_ERR_RANGE, "the datatype reaches from byte %td to %td of an array of %zu",
             of.data_start, of.data_end, size);
    if (of.size % unit != 0) out->scalar = TRANSOM_BYTE, unit = 1;
    out->count = 1, out->type = type, out->packed = of.size / unit;
    return TRANSOM_OK;
}

// Describes the elements of `array`, or those that `selection` picks if it is not null.
// `out` must start zeroed, and be given to `forget` whatever this returns.
static int describe(const CFI_cdesc_t *array, const f_datatype *selection, section *out) {
    // The slowest dimension comes first, and the scalars of one element last.
    size_t counts[CFI_MAX_RANK + 1];
    ptrdiff_t strides[CFI_MAX_RANK + 1];
    out->scalar = scalar_of(array);
    size_t size = array->elem_len, unit = out->scalar == TRANSOM_BYTE ? 1 : size;
    counts[array->rank] = size / unit, strides[array->rank] = (ptrdiff_t)unit;
    bool gaps = false;
    for (int i = 0; i < array->rank; i++) {
        CFI_dim_t dim = array->dim[i];
        // gfortran gives an empty section a negative extent, and -1 also marks an assumed size.
        if (dim.extent == -1 && i == array->rank - 1)
            FAIL(TRANSOM_ERR_ARGUMENT,
                 "the array is assumed-size, or an empty a(i:i-2), which looks the same; "
                 "pass a section such as a(1:max(n, 0))");
        size_t count = dim.extent > 0 ? (size_t)dim.extent : 0;
        gaps |= count > 1 && dim.sm != (CFI_index_t)size;
        counts[array->rank - 1 - i] = count, strides[array->rank - 1 - i] = dim.sm;
        size *= count;
    }
    out->base = array->base_addr;
    out->count = out->packed = size / unit;
    out->type = transom_basic(out->scalar);
    if (gaps && size > 0) {
        TRY(transom_type_strided(array->rank + 1u, counts, strides, out->type, &out->made));
        out->count = 1, out->type = out->made;
    }
    return selection ? select_from(out, size, unit, selection->handle) : TRANSOM_OK;
}

static void forget(section *described) {
    if (described->made) transom_type_free(&described->made);
}

#endif
