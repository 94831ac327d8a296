/* Transom must move the bytes that the MPI library's own packing names, and reduce as it does. */
#include <complex.h>
#include <stdint.h>

#include "check.h"

enum { BYTES = 1 << 16, MIDDLE = BYTES / 2, TRIALS = 600 };

static MPI_Win win;
static unsigned char *cells, local[BYTES], packed[BYTES], expected[BYTES];

static int draw(int low, int high) { return low + lrand48() % (high - low + 1); }

static void fill(unsigned char *bytes, int len, int seed) {
    for (int i = 0; i < len; i++) bytes[i] = i * 31 + i / 251 + seed;
}

/* A derived datatype whose blocks do not overlap. Ranks that share a seed draw the same one. */
static MPI_Datatype random_type(int depth) {
    MPI_Datatype basic[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT}, old, new;
    if (depth == 0) {
        MPI_Type_dup(basic[draw(0, COUNT(basic) - 1)], &new);
        return new;
    }
    old = random_type(depth - 1);
    MPI_Aint lower, extent, bytes[3];
    MPI_Type_get_extent(old, &lower, &extent);
    int n = draw(1, 3), len = draw(1, 2), lens[3] = {draw(1, 2), draw(0, 2), 1}, at[3] = {3, 0, draw(5, 6)};
    int sizes[2] = {draw(3, 5), draw(3, 4)}, part[2] = {draw(1, 2), draw(1, 2)}, starts[2] = {draw(0, 1), 1};
    int order = draw(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, grid[2] = {2, draw(1, 2)};
    int kinds[2] = {MPI_DISTRIBUTE_CYCLIC, grid[1] == 1 ? MPI_DISTRIBUTE_NONE : MPI_DISTRIBUTE_BLOCK};
    int blocks[2] = {draw(0, 1) ? 2 : MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
    int processes = grid[0] * grid[1], process = draw(0, processes - 1);
    for (int i = 0; i < 3; i++) bytes[i] = at[i] * extent;
    switch (draw(0, MPI_VERSION >= 4 ? 14 : 10)) {
    case 0: MPI_Type_contiguous(n, old, &new); break;
    case 1: MPI_Type_vector(n, len, draw(0, 1) ? 3 : -2, old, &new); break;
    case 2: MPI_Type_create_hvector(n, len, 2 * extent + 8, old, &new); break;
    case 3: MPI_Type_indexed(n, lens, at, old, &new); break;
    case 4: MPI_Type_create_hindexed(n, lens, bytes, old, &new); break;
    case 5: MPI_Type_create_indexed_block(n, len, at, old, &new); break;
    case 6: MPI_Type_create_hindexed_block(n, len, bytes, old, &new); break;
    case 7: MPI_Type_create_resized(old, lower - 8, extent + 16, &new); break;
    case 8: MPI_Type_create_subarray(2, sizes, part, starts, order, old, &new); break;
    case 9: MPI_Type_create_darray(processes, process, 2, sizes, kinds, blocks, grid, order, old, &new); break;
    case 10:
        MPI_Type_create_struct(2, (int[]){len, 3}, (MPI_Aint[]){0, lower + 2 * extent + 8},
                               (MPI_Datatype[]){old, MPI_CHAR}, &new);
        break;
#if MPI_VERSION >= 4
    case 11: MPI_Type_vector_c(n, len, 3, old, &new); break;
    case 12: MPI_Type_create_hindexed_c(2, (MPI_Count[]){1, len}, (MPI_Count[]){3 * extent, 0}, old, &new); break;
    case 13:
        MPI_Type_create_subarray_c(2, (MPI_Count[]){4, 3}, (MPI_Count[]){2, len}, (MPI_Count[]){2, 1}, order, old, &new);
        break;
    case 14:
        MPI_Type_create_darray_c(processes, process, 2, (MPI_Count[]){5, 3}, kinds, blocks, grid, order, old, &new);
        break;
#endif
    }
    MPI_Type_free(&old);
    /* Bounds that hold the data keep copies apart. */
    MPI_Aint true_lower, true_extent;
    MPI_Type_get_extent(new, &lower, &extent);
    MPI_Type_get_true_extent(new, &true_lower, &true_extent);
    if (lower <= true_lower && lower + extent >= true_lower + true_extent) return new;
    MPI_Type_create_resized(old = new, true_lower, true_extent, &new);
    MPI_Type_free(&old);
    return new;
}

/* Each type is freed after use, so its handle comes round again with another meaning. */
static void puts_and_gets_touch_what_the_library_would_pack(void) {
    for (int trial = 0; trial < TRIALS; trial++) {
        srand48(trial);
        MPI_Datatype type = random_type(draw(0, 3));
        MPI_Aint lower, extent;
        int count = draw(1, 2), size, position = 0;
        MPI_Type_commit(&type);
        MPI_Type_size(type, &size);
        MPI_Type_get_extent(type, &lower, &extent);
        if (labs(lower) + count * extent < MIDDLE) {
            fill(cells, BYTES, trial), fill(expected, BYTES, trial), fill(local, BYTES, trial + 7);
            MPI_Pack(local + MIDDLE, count, type, packed, BYTES, &position, MPI_COMM_SELF);
            MPI_Unpack(packed, BYTES, &(int){0}, expected + MIDDLE, count, type, MPI_COMM_SELF);
            MPI_Win_fence(0, win);
            MPI_Put(local + MIDDLE, count, type, right, MIDDLE, count, type, win);
            MPI_Win_fence(0, win);
            MPI_Get(local, count * size, MPI_BYTE, right, MIDDLE, count, type, win);
            MPI_Win_fence(0, win);
            CHECK(!memcmp(cells, expected, BYTES), "trial %d", trial);
            CHECK(!memcmp(local, packed, count * size), "trial %d", trial);
        }
        MPI_Type_free(&type);
    }
}

/* Every other element of the target is reduced, by `op_count` operations from `first_op` on. */
#define REDUCES(type, T, value, same, first_op, op_count) \
    for (int nth = first_op; nth < first_op + op_count; nth++) { \
        T ours[8], reduced[8], before[8], *theirs = (T *)cells; \
        MPI_Datatype alternate; \
        MPI_Type_vector(8, 1, 2, type, &alternate); \
        MPI_Type_commit(&alternate); \
        for (int i = 0, n; i < 8; i++) { \
            n = i % 3 - 1, ours[i] = value; \
            n = i % 4 - 1, reduced[i] = theirs[2 * i] = theirs[2 * i + 1] = value; \
        } \
        MPI_Reduce_local(ours, reduced, 8, type, OPS[nth]); \
        MPI_Win_fence(0, win); \
        MPI_Get_accumulate(ours, 8, type, before, 8, type, right, 0, 1, alternate, OPS[nth], win); \
        MPI_Win_fence(0, win); \
        for (int i = 0; i < 8; i++) \
            CHECK(same(theirs[2 * i], reduced[i]) && same(theirs[2 * i + 1], before[i]), #type " op %d at %d", nth, i); \
        MPI_Type_free(&alternate); \
    }
#define EQUAL(a, b) (a == b)
#define SAME_PAIR(a, b) (a.value == b.value && a.index == b.index)
#define SIGNED(type, T) REDUCES(type, T, n * 3, EQUAL, 0, 10)
#define UNSIGNED(type, T) REDUCES(type, T, (n + 1) * 3, EQUAL, 0, 10)
#define REAL(type, T) REDUCES(type, T, n * 1.5, EQUAL, 0, 4)
#define COMPLEX(type, T) REDUCES(type, T, n + 2 * I, EQUAL, 0, 2)
#define PAIR(type, V, X) \
    { \
        typedef struct { V value; X index; } Pair; \
        REDUCES(type, Pair, ((Pair){n, 5 - i * n}), SAME_PAIR, 10, 2) \
    }

static void accumulates_agree_with_the_librarys_reductions(void) {
    const MPI_Op OPS[] = {MPI_SUM, MPI_PROD, MPI_MAX,  MPI_MIN, MPI_BAND,   MPI_BOR,
                          MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_MINLOC, MPI_MAXLOC};
    MPI_Datatype real, integer;
    MPI_Type_create_f90_real(15, MPI_UNDEFINED, &real);
    MPI_Type_create_f90_integer(4, &integer);
    MPI_Type_set_name(MPI_SHORT, "renamed before its first use");
    SIGNED(MPI_SIGNED_CHAR, signed char) SIGNED(MPI_SHORT, short) SIGNED(MPI_INT, int) SIGNED(MPI_LONG, long)
    SIGNED(MPI_LONG_LONG, long long) SIGNED(MPI_INT8_T, int8_t) SIGNED(MPI_INT64_T, int64_t)
    UNSIGNED(MPI_UNSIGNED_CHAR, unsigned char) UNSIGNED(MPI_UNSIGNED, unsigned) UNSIGNED(MPI_UINT16_T, uint16_t)
    UNSIGNED(MPI_UNSIGNED_LONG_LONG, unsigned long long)
    REDUCES(MPI_AINT, MPI_Aint, n, EQUAL, 0, 7) REDUCES(MPI_INTEGER, int, n, EQUAL, 0, 7)
    REDUCES(integer, short, n, EQUAL, 0, 7) REDUCES(MPI_BYTE, char, n, EQUAL, 4, 3)
    REDUCES(MPI_C_BOOL, _Bool, n, EQUAL, 7, 3) REDUCES(MPI_LOGICAL, int, n != 0, EQUAL, 7, 3)
    REAL(MPI_FLOAT, float) REAL(MPI_DOUBLE, double) REAL(MPI_REAL, float) REAL(MPI_DOUBLE_PRECISION, double)
    REAL(real, double)
    COMPLEX(MPI_C_FLOAT_COMPLEX, float complex) COMPLEX(MPI_DOUBLE_COMPLEX, double complex)
    PAIR(MPI_FLOAT_INT, float, int) PAIR(MPI_DOUBLE_INT, double, int) PAIR(MPI_LONG_INT, long, int)
    PAIR(MPI_SHORT_INT, short, int) PAIR(MPI_2INT, int, int) PAIR(MPI_2INTEGER, int, int)
    PAIR(MPI_2REAL, float, float) PAIR(MPI_2DOUBLE_PRECISION, double, double)
#ifdef __x86_64__
    REAL(MPI_LONG_DOUBLE, long double) COMPLEX(MPI_C_LONG_DOUBLE_COMPLEX, long double complex)
    PAIR(MPI_LONG_DOUBLE_INT, long double, int)
#endif
}

/* The layer learns in another way that a type is gone if there may be threads. */
int main(int argc, char **argv) {
    begin(argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &win);
    accumulates_agree_with_the_librarys_reductions();
    puts_and_gets_touch_what_the_library_would_pack();
    MPI_Win_free(&win);
    return end();
}
