/* Mistakes reach the window's handler with the right class and transom's message, and change
 * nothing. With an argument, one is left to the default handler. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "check.h"

static int handled;

static void count_error(MPI_Win *win, int *code, ...) { handled++; }

static void check_error(int line, int code, int expected, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int class, len;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &len);
    CHECK(class == expected && strstr(text, words) && len == strlen(text), "line %d: class %d: %s", line, class, text);
}
#define REFUSED(call, class, words) check_error(__LINE__, call, class, words)
#define FAILS(call, class, words) (handled = 0, REFUSED(call, class, words), CHECK(handled == 1))

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    int *cells, two[2] = {1, 2}, unit;
    MPI_Aint size;
    MPI_Win win, dynamic, unmade;
    MPI_Request request;
    MPI_Errhandler counting;
    MPI_Win_allocate(4 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_set_name(win, "grid");
    if (argc > 1) MPI_Put(two, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Win_create_errhandler(count_error, &counting);
    MPI_Win_set_errhandler(win, counting), MPI_Win_set_errhandler(dynamic, counting);
    MPI_Errhandler_free(&counting);

    FAILS(MPI_Put(two, 1, MPI_INT, right, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC, "no epoch is open");
    FAILS(MPI_Win_unlock(right, win), MPI_ERR_RMA_SYNC, "cannot unlock");
    FAILS(MPI_Win_lock(99, right, 0, win), MPI_ERR_LOCKTYPE, "99");
    FAILS(MPI_Win_fence(1 << 20, win), MPI_ERR_ASSERT, "0x100000");
    FAILS(MPI_Win_post(MPI_GROUP_NULL, 0, win), MPI_ERR_GROUP, "MPI_GROUP_NULL");
    FAILS(MPI_Win_test(win, NULL), MPI_ERR_ARG, "flag");
    FAILS(MPI_Win_attach(win, two, sizeof two), MPI_ERR_RMA_FLAVOR, "MPI_Win_create_dynamic");

    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
    FAILS(MPI_Put(two, 2, MPI_INT, right, 3, 2, MPI_INT, win), MPI_ERR_RMA_RANGE,
          "window \"grid\": 8 bytes at byte offset 12 are outside the 16 bytes");
    FAILS(MPI_Put(two, 1, MPI_INT, ranks, 0, 1, MPI_INT, win), MPI_ERR_RANK, "no rank");
    FAILS(MPI_Put(two, 1, MPI_INT, -9, 0, 1, MPI_INT, win), MPI_ERR_RANK, "-9");
    FAILS(MPI_Put(two, 1, MPI_INT, right, -1, 1, MPI_INT, win), MPI_ERR_DISP, "-1");
    FAILS(MPI_Get(two, -1, MPI_INT, right, 0, -1, MPI_INT, win), MPI_ERR_COUNT, "-1");
    FAILS(MPI_Get(NULL, 1, MPI_INT, right, 0, 1, MPI_INT, win), MPI_ERR_BUFFER, "null");
    FAILS(MPI_Put(two, 2, MPI_INT, right, 0, 1, MPI_INT, win), MPI_ERR_TYPE, "8 bytes and the target 4");
    FAILS(MPI_Put(two, 1, MPI_DATATYPE_NULL, right, 0, 1, MPI_INT, win), MPI_ERR_TYPE, "MPI_DATATYPE_NULL");
    FAILS(MPI_Accumulate(two, 1, MPI_INT, right, 0, 1, MPI_FLOAT, MPI_SUM, win), MPI_ERR_TYPE, "basic type");
    FAILS(MPI_Accumulate(two, 1, MPI_FLOAT, right, 0, 1, MPI_FLOAT, MPI_BOR, win), MPI_ERR_OP, "not defined on f32");
    FAILS(MPI_Accumulate(two, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_OP_NULL, win), MPI_ERR_OP, "predefined");
    FAILS(MPI_Compare_and_swap(two, two, two + 1, MPI_FLOAT, right, 0, win), MPI_ERR_TYPE, "f32");
    FAILS(MPI_Win_free(&win), MPI_ERR_RMA_SYNC, "a lock is held");
    MPI_Win_unlock(right, win);

    void *unreachable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Win_attach(dynamic, two, sizeof two);
    FAILS(MPI_Win_attach(dynamic, two + 1, sizeof(int)), MPI_ERR_RMA_ATTACH, "overlap");
    CHECK(dlopen(EMPTY_GPU_DRIVER, RTLD_LAZY));
    FAILS(MPI_Win_attach(dynamic, unreachable, 4096), MPI_ERR_RMA_ATTACH, "cannot reach");
    FAILS(MPI_Win_detach(dynamic, two + 1), MPI_ERR_BASE, "nothing was attached");
    FAILS(MPI_Win_shared_query(dynamic, 0, &size, &unit, &unreachable), MPI_ERR_RMA_FLAVOR, "dynamic");
    MPI_Win_lock_all(0, dynamic);
    MPI_Rget(two, 1, MPI_INT, right, 8, 1, MPI_INT, dynamic, &request);
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_RMA_RANGE, "0x8 are not attached");
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Win_unlock_all(dynamic);

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    REFUSED(MPI_Win_create(two, -4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &unmade), MPI_ERR_SIZE, "-4");
    REFUSED(MPI_Win_create(two, 4, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &unmade), MPI_ERR_DISP, "at least 1");
    REFUSED(MPI_Alloc_mem(1L << 50, MPI_INFO_NULL, &unreachable), MPI_ERR_NO_MEM, "1125899906842624");
    REFUSED(MPI_Win_allocate(rank ? 8 : 1L << 50, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &unreachable, &unmade),
            rank ? MPI_ERR_OTHER : MPI_ERR_NO_MEM, "1125899906842624");

    CHECK(!memcmp(cells, (int[4]){0}, 4 * sizeof(int)) && two[0] == 1 && two[1] == 2);
    CHECK(MPI_Win_free(&win) == MPI_SUCCESS && MPI_Win_free(&dynamic) == MPI_SUCCESS);
    return end();
}
