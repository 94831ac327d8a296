// transom: one-sided communication for InfiniBand and RoCE clusters.
//
// A function returns TRANSOM_OK, or a transom_status that transom_error_message explains.
// Ranges, ranks, epochs and null pointers are checked. The caller promises that handles have not
// been freed, and that buffers and arrays are as long as it says.
//
// cbindgen generates this file from the crate transom-c.

#ifndef TRANSOM_H
#define TRANSOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What a function returns.
typedef enum transom_status {
  // Success.
  TRANSOM_OK,
  // An argument is null or makes no sense.
  TRANSOM_ERR_ARGUMENT,
  // A rank is not in the group.
  TRANSOM_ERR_RANK,
  // An access leaves the target's memory, or the caller's buffer.
  TRANSOM_ERR_RANGE,
  // The receiving side of an operation is too small.
  TRANSOM_ERR_SIZE,
  // A datatype is invalid, or holds other elements than the operation needs.
  TRANSOM_ERR_TYPE,
  // A reduction does not apply to the elements.
  TRANSOM_ERR_OP,
  // The call does not fit the epochs that are open.
  TRANSOM_ERR_SYNC,
  // The ranks made different collective calls.
  TRANSOM_ERR_MISMATCH,
  // The memory is attached already.
  TRANSOM_ERR_ATTACH,
  // Memory could not be had.
  TRANSOM_ERR_MEMORY,
  // The job could not be joined, or the agent refused or is gone.
  TRANSOM_ERR_AGENT,
  // Another rank failed in this collective, or is freeing the window.
  TRANSOM_ERR_PEER,
  // A rank that the call depends on is gone.
  TRANSOM_ERR_LOST,
  // With TRANSOM_CHECK=races in the environment: two accesses conflict.
  TRANSOM_ERR_RACE,
  // The time limit passed.
  TRANSOM_ERR_TIMEOUT,
  // A bug in transom.
  TRANSOM_ERR_INTERNAL,
} transom_status;

// The basic types.
typedef enum transom_scalar {
  // A byte with no meaning as a number.
  TRANSOM_BYTE,
  // `bool`
  TRANSOM_BOOL,
  // `int8_t`
  TRANSOM_INT8,
  // `int16_t`
  TRANSOM_INT16,
  // `int32_t`
  TRANSOM_INT32,
  // `int64_t`
  TRANSOM_INT64,
  // `uint8_t`
  TRANSOM_UINT8,
  // `uint16_t`
  TRANSOM_UINT16,
  // `uint32_t`
  TRANSOM_UINT32,
  // `uint64_t`
  TRANSOM_UINT64,
  // `__int128`
  TRANSOM_INT128,
  // `unsigned __int128`
  TRANSOM_UINT128,
  // `float`
  TRANSOM_FLOAT,
  // `double`
  TRANSOM_DOUBLE,
  // `long double`
  TRANSOM_LONG_DOUBLE,
  // `float _Complex`
  TRANSOM_FLOAT_COMPLEX,
  // `double _Complex`
  TRANSOM_DOUBLE_COMPLEX,
  // `long double _Complex`
  TRANSOM_LONG_DOUBLE_COMPLEX,
  // `struct { float value; int index; }`
  TRANSOM_FLOAT_INT,
  // `struct { double value; int index; }`
  TRANSOM_DOUBLE_INT,
  // `struct { long value; int index; }`
  TRANSOM_LONG_INT,
  // `struct { int value, index; }`
  TRANSOM_TWO_INT,
  // `struct { short value; int index; }`
  TRANSOM_SHORT_INT,
  // `struct { long double value; int index; }`
  TRANSOM_LONG_DOUBLE_INT,
  // `struct { float value, index; }`
  TRANSOM_TWO_FLOAT,
  // `struct { double value, index; }`
  TRANSOM_TWO_DOUBLE,
} transom_scalar;

// The reductions, which apply to the types that MPI's do.
typedef enum transom_op {
  // Addition.
  TRANSOM_SUM,
  // Multiplication.
  TRANSOM_PRODUCT,
  // The lesser value.
  TRANSOM_MIN,
  // The greater value.
  TRANSOM_MAX,
  // Whether both are non-zero.
  TRANSOM_LOGICAL_AND,
  // Whether either is non-zero.
  TRANSOM_LOGICAL_OR,
  // Whether exactly one is non-zero.
  TRANSOM_LOGICAL_XOR,
  // Bitwise and.
  TRANSOM_BIT_AND,
  // Bitwise or.
  TRANSOM_BIT_OR,
  // Bitwise exclusive or.
  TRANSOM_BIT_XOR,
  // The value-index pair with the lesser value.
  TRANSOM_MIN_LOC,
  // The value-index pair with the greater value.
  TRANSOM_MAX_LOC,
  // The origin's value.
  TRANSOM_REPLACE,
  // The target's value, unchanged.
  TRANSOM_NO_OP,
} transom_op;

// How a lock is held.
typedef enum transom_lock_mode {
  // Together with any other shared holders.
  TRANSOM_SHARED,
  // Alone.
  TRANSOM_EXCLUSIVE,
} transom_lock_mode;

// What the caller promises at a fence or a lock: any of these or-ed together, or 0.
typedef enum transom_assertion {
  // No operation of this rank precedes the fence.
  TRANSOM_NO_PRECEDE = 1,
  // No operation follows the fence, so it opens no epoch.
  TRANSOM_NO_SUCCEED = 2,
  // This rank has not stored to its part since the last synchronisation.
  TRANSOM_NO_STORE = 4,
  // Nobody will write to this rank's part before the next synchronisation.
  TRANSOM_NO_PUT = 8,
  // No other rank holds or will ask for a conflicting lock, so none is taken.
  TRANSOM_NO_CHECK = 16,
} transom_assertion;

// Which index of an array varies fastest in memory.
typedef enum transom_order {
  // The last.
  TRANSOM_ORDER_C,
  // The first.
  TRANSOM_ORDER_FORTRAN,
} transom_order;

// Which bytes of a buffer are meant, and in what order. It never changes, and may be freed while
// operations or other datatypes use it.
typedef struct transom_datatype transom_datatype;

// An ordered set of ranks. All must make the same collective calls on it in the same order.
typedef struct transom_group transom_group;

// An allocation of registered memory.
typedef struct transom_memory transom_memory;

// An operation in progress. The handle is null once it is complete, which it may be at once.
typedef struct transom_request transom_request;

// Memory of every rank in a group, which any of them can read and write. Any thread may use it.
typedef struct transom_window transom_window;

// The measures of a datatype, in bytes.
typedef struct transom_measures {
  // The data, gaps excluded.
  size_t size;
  // The offset at which the extent starts.
  ptrdiff_t lower_bound;
  // The distance from one copy to the next.
  ptrdiff_t extent;
  // The offset of the lowest byte of data.
  ptrdiff_t data_start;
  // The offset past the highest byte of data.
  ptrdiff_t data_end;
} transom_measures;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The datatype of one transom_scalar, or null if `scalar` is none. It is never freed.
const struct transom_datatype *transom_basic(int scalar);

// `count` copies of `old` in a row.
int transom_type_contiguous(size_t count,
                            const struct transom_datatype *old,
                            struct transom_datatype **made);

// `count` blocks of `length` copies, whose starts are `stride` extents apart.
int transom_type_vector(size_t count,
                        size_t length,
                        ptrdiff_t stride,
                        const struct transom_datatype *old,
                        struct transom_datatype **made);

// An array section. Each of its `dimensions`, the slowest first, has a count and a stride in
// bytes. Offset 0 is its first element.
int transom_type_strided(size_t dimensions,
                         const size_t *counts,
                         const ptrdiff_t *strides,
                         const struct transom_datatype *old,
                         struct transom_datatype **made);

// `count` blocks, of `lengths[i]` copies at `displacements[i]` extents.
int transom_type_indexed(size_t count,
                         const size_t *lengths,
                         const ptrdiff_t *displacements,
                         const struct transom_datatype *old,
                         struct transom_datatype **made);

// `count` blocks, each of `length` copies, at `displacements[i]` extents.
int transom_type_indexed_block(size_t count,
                               size_t length,
                               const ptrdiff_t *displacements,
                               const struct transom_datatype *old,
                               struct transom_datatype **made);

// `count` fields, of `lengths[i]` copies of `types[i]` at `offsets[i]` bytes.
int transom_type_struct(size_t count,
                        const size_t *lengths,
                        const ptrdiff_t *offsets,
                        const struct transom_datatype *const *types,
                        struct transom_datatype **made);

// The box of `subsizes` elements from `starts` in an array of `sizes`, whose bounds it has.
// `order` is a transom_order.
int transom_type_subarray(size_t dimensions,
                          const size_t *sizes,
                          const size_t *subsizes,
                          const size_t *starts,
                          int order,
                          const struct transom_datatype *old,
                          struct transom_datatype **made);

// The same data with other bounds, so that copies lie `extent` bytes apart.
int transom_type_resized(ptrdiff_t lower_bound,
                         ptrdiff_t extent,
                         const struct transom_datatype *old,
                         struct transom_datatype **made);

// Measures a datatype.
int transom_type_measure(const struct transom_datatype *datatype,
                         struct transom_measures *measures);

// Frees a datatype, and sets the handle to null.
int transom_type_free(struct transom_datatype **datatype);

// Collective. Completes every rank's operations since the last fence, and opens an epoch to all.
int transom_fence(const struct transom_window *window, int assertions);

// Exposes this rank's part to `count` origins, for one access epoch each.
int transom_post(const struct transom_window *window, const int *origins, size_t count);

// Opens an access epoch to `count` targets. It does not wait for their posts; operations do.
int transom_start(const struct transom_window *window, const int *targets, size_t count);

// Ends the access epoch. This rank's buffers are free on return, and each target has the data
// when its transom_wait returns.
int transom_complete(const struct transom_window *window);

// Ends the exposure epoch, once every origin has completed.
int transom_wait(const struct transom_window *window);

// Ends the exposure epoch if every origin has completed, and says whether it did.
int transom_test(const struct transom_window *window, bool *ended);

// Opens an epoch to one rank, with a transom_lock_mode. A lock on another node is taken with the
// first operation, and is known to be held after the first flush.
int transom_lock(const struct transom_window *window, int target, int mode, int assertions);

// Completes this rank's operations on `target`, and releases its lock.
int transom_unlock(const struct transom_window *window, int target);

// Opens an epoch to every rank, with shared locks. It is not collective.
int transom_lock_all(const struct transom_window *window, int assertions);

// Completes all of this rank's operations, and ends the epoch of transom_lock_all.
int transom_unlock_all(const struct transom_window *window);

// Completes this rank's operations on a locked `target`, at both ends.
int transom_flush(const struct transom_window *window, int target);

// Completes this rank's operations on a locked `target` at this end, which frees their buffers.
int transom_flush_local(const struct transom_window *window, int target);

// transom_flush for every locked rank.
int transom_flush_all(const struct transom_window *window);

// transom_flush_local for every locked rank.
int transom_flush_local_all(const struct transom_window *window);

// Orders this thread's loads and stores of window memory, before against after. It needs no epoch.
int transom_sync(const struct transom_window *window);

// Adds `value` to counter `index` of `target`, once this rank's earlier operations on it have
// taken effect. It needs an epoch, and no flush.
int transom_signal_add(const struct transom_window *window,
                       int target,
                       size_t index,
                       uint64_t value);

// As transom_signal_add, but stores `value`.
int transom_signal_set(const struct transom_window *window,
                       int target,
                       size_t index,
                       uint64_t value);

// Waits until this rank's counter `index` is at least `least`, or for `seconds` unless they are
// negative. It needs no epoch. `value`, which gets the counter, may be null.
int transom_signal_wait(const struct transom_window *window,
                        size_t index,
                        uint64_t least,
                        double seconds,
                        uint64_t *value);

// Joins the job that this process was started in, and gives the group of all its ranks. A
// program started alone is a job of one rank.
int transom_join(struct transom_group **world);

// Frees a group, and sets the handle to null. Freeing the last group or window leaves the job,
// which waits for every rank to do the same. A process that exits instead counts as lost.
int transom_group_free(struct transom_group **group);

// This process's rank in the group, and the number of ranks. Either answer's place may be null.
int transom_group_info(const struct transom_group *group, int *rank, int *size);

// Collective. The group of the ranks that give the same `colour`, ordered by `key` and then rank.
int transom_group_split(const struct transom_group *group,
                        int colour,
                        int key,
                        struct transom_group **part);

// Collective. The group of the ranks on this node.
int transom_group_split_by_node(const struct transom_group *group, struct transom_group **node);

// The group of the ranks that are still alive, after TRANSOM_ERR_LOST. All of them call this.
int transom_group_survivors(const struct transom_group *group, struct transom_group **living);

// Collective. Returns once every rank has called it. It completes no put or get.
int transom_barrier(const struct transom_group *group);

// Collective. Copies the `data` of `root` into every other rank's.
int transom_broadcast(const struct transom_group *group,
                      int root,
                      void *data,
                      size_t count,
                      const struct transom_datatype *datatype);

// Collective. Fills `all` with every rank's `share`, in rank order. `all_count` covers the
// whole of `all`, which must not overlap `share`.
int transom_all_gather(const struct transom_group *group,
                       const void *share,
                       size_t count,
                       const struct transom_datatype *datatype,
                       void *all,
                       size_t all_count,
                       const struct transom_datatype *all_type);

// Collective. Combines all ranks' `data` element by element, in place, with a transom_op.
int transom_all_reduce(const struct transom_group *group,
                       int op,
                       void *data,
                       size_t count,
                       const struct transom_datatype *datatype);

// Allocates `size` zeroed bytes of registered memory at `*base`. RDMA uses it with no copy, and
// a window created on it is as fast as an allocated one. It is a local call.
int transom_memory_allocate(const struct transom_group *group,
                            size_t size,
                            void **base,
                            struct transom_memory **memory);

// Frees memory that no window or operation uses any more, and sets the handle to null.
int transom_memory_free(struct transom_memory **memory);

// Copies `size` bytes to `displacement` at `target`, where they are after the next flush or the
// end of the epoch. `data` may change on return, unless it lies in the window itself: then it is
// sent in place, and must stay as it is until the put is complete.
int transom_put(const struct transom_window *window,
                const void *data,
                size_t size,
                int target,
                size_t displacement);

// transom_put of `count` of `datatype` to `target_count` of `target_type`, which must have room.
// `request` may be null.
int transom_put_typed(const struct transom_window *window,
                      const void *data,
                      size_t count,
                      const struct transom_datatype *datatype,
                      int target,
                      size_t displacement,
                      size_t target_count,
                      const struct transom_datatype *target_type,
                      struct transom_request **request);

// transom_put, and then transom_signal_add unless the put is refused.
int transom_put_signal(const struct transom_window *window,
                       const void *data,
                       size_t size,
                       int target,
                       size_t displacement,
                       size_t index,
                       uint64_t value);

// Copies `size` bytes from `displacement` at `target`. `result` must be left alone until the next
// flush or the end of the epoch, which fills it.
int transom_get(const struct transom_window *window,
                void *result,
                size_t size,
                int target,
                size_t displacement);

// transom_get from `target_count` of `target_type` to `count` of `datatype`, which must have
// room. `request` may be null.
int transom_get_typed(const struct transom_window *window,
                      void *result,
                      size_t count,
                      const struct transom_datatype *datatype,
                      int target,
                      size_t displacement,
                      size_t target_count,
                      const struct transom_datatype *target_type,
                      struct transom_request **request);

// As transom_put_typed, but combines each element into the target atomically, with a transom_op.
// Both datatypes must hold the same basic type. `data` may change on return.
int transom_accumulate(const struct transom_window *window,
                       int op,
                       const void *data,
                       size_t count,
                       const struct transom_datatype *datatype,
                       int target,
                       size_t displacement,
                       size_t target_count,
                       const struct transom_datatype *target_type,
                       struct transom_request **request);

// transom_accumulate, and a transom_get_typed of what the target held before. With TRANSOM_NO_OP
// it is an atomic read, and the data is ignored.
int transom_get_accumulate(const struct transom_window *window,
                           int op,
                           const void *data,
                           size_t count,
                           const struct transom_datatype *datatype,
                           void *result,
                           size_t result_count,
                           const struct transom_datatype *result_type,
                           int target,
                           size_t displacement,
                           size_t target_count,
                           const struct transom_datatype *target_type,
                           struct transom_request **request);

// Atomically combines one transom_scalar into the target. On return `result` has what the target
// held before.
int transom_fetch_and_op(const struct transom_window *window,
                         int op,
                         int scalar,
                         const void *data,
                         void *result,
                         int target,
                         size_t displacement);

// Atomically stores one transom_scalar in the target if its bytes equal `expected`. On return
// `result` has what the target held before.
int transom_compare_and_swap(const struct transom_window *window,
                             int scalar,
                             const void *expected,
                             const void *data,
                             void *result,
                             int target,
                             size_t displacement);

// Waits until an operation is complete at both ends, frees its request and sets the handle to
// null. Unless `seconds` are negative it gives up after them, and the request stays.
int transom_request_wait(const struct transom_window *window,
                         struct transom_request **request,
                         double seconds);

// Frees a request and sets the handle to null, if its operation is complete. It never waits.
int transom_request_test(const struct transom_window *window, struct transom_request **request);

// Frees a request and sets the handle to null. The operation may still take effect at the
// target, but it will not touch the caller's buffers again.
int transom_request_cancel(const struct transom_window *window, struct transom_request **request);

// Why this thread's last failed call failed. The text is valid until its next failure.
const char *transom_error_message(void);

// Lets a binding for another language report an error of its own. Sets this thread's message,
// and returns `status`.
int transom_fail(int status, const char *message);

// Collective. A window with `size` zeroed bytes here, at `*base`, in which displacements count
// `unit` bytes. This is the fastest kind. If all ranks ask for `contiguous`, the parts of each
// node's ranks lie one after another. `base` may be null.
int transom_window_allocate(const struct transom_group *group,
                            size_t size,
                            size_t unit,
                            bool contiguous,
                            void **base,
                            struct transom_window **window);

// Collective. A window on `count` of `datatype` at `base`, which must have no gaps and must
// outlive the window.
int transom_window_create(const struct transom_group *group,
                          void *base,
                          size_t count,
                          const struct transom_datatype *datatype,
                          size_t unit,
                          struct transom_window **window);

// Collective. A window with no memory until some is attached. Its displacements are addresses.
int transom_window_dynamic(const struct transom_group *group, struct transom_window **window);

// Exposes exactly the bytes of `count` of `datatype` at `base` in a dynamic window. They must
// stay valid until they are detached or the window is freed. It is a local call.
int transom_attach(const struct transom_window *window,
                   void *base,
                   size_t count,
                   const struct transom_datatype *datatype);

// Withdraws what was attached with the same arguments. Any later access to it is refused.
int transom_detach(const struct transom_window *window,
                   const void *base,
                   size_t count,
                   const struct transom_datatype *datatype);

// Describes the part of `rank`. `*base` is null unless this process can load and store it. Any
// answer's place may be null.
int transom_window_part(const struct transom_window *window,
                        int rank,
                        void **base,
                        size_t *size,
                        size_t *unit);

// Gives the window a name, which this rank's errors will use.
int transom_window_set_name(const struct transom_window *window, const char *name);

// Collective. Ends any open epochs, frees the window once every rank has called this, and sets
// the handle to null.
int transom_window_free(struct transom_window **window);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TRANSOM_H */
