! transom for Fortran 2018. Each call is the C function of the same name: see transom.h.
!
! Arrays travel as descriptors, so a section is used where it lies and is never copied. binding.c
! turns them into datatypes. A call that fails sets stat, or without it stops the program.
module transom
  use, intrinsic :: iso_c_binding
  implicit none

  ! The kind of displacements, addresses and sizes in bytes.
  integer, parameter :: transom_address = c_intptr_t

  type, bind(c) :: transom_group
    type(c_ptr) :: handle = c_null_ptr
  end type

  type, bind(c) :: transom_window
    type(c_ptr) :: handle = c_null_ptr
  end type

  type, bind(c) :: transom_datatype
    type(c_ptr) :: handle = c_null_ptr
  end type

  type, bind(c) :: transom_request
    type(c_ptr) :: handle = c_null_ptr
  end type

  ! transom_status
  enum, bind(c)
    enumerator :: TRANSOM_OK, TRANSOM_ERR_ARGUMENT, TRANSOM_ERR_RANK, TRANSOM_ERR_RANGE
    enumerator :: TRANSOM_ERR_SIZE, TRANSOM_ERR_TYPE, TRANSOM_ERR_OP, TRANSOM_ERR_SYNC
    enumerator :: TRANSOM_ERR_MISMATCH, TRANSOM_ERR_ATTACH, TRANSOM_ERR_MEMORY, TRANSOM_ERR_AGENT
    enumerator :: TRANSOM_ERR_PEER, TRANSOM_ERR_LOST, TRANSOM_ERR_RACE, TRANSOM_ERR_TIMEOUT
    enumerator :: TRANSOM_ERR_INTERNAL
  end enum

  ! transom_scalar
  enum, bind(c)
    enumerator :: TRANSOM_BYTE, TRANSOM_BOOL, TRANSOM_INT8, TRANSOM_INT16, TRANSOM_INT32
    enumerator :: TRANSOM_INT64, TRANSOM_UINT8, TRANSOM_UINT16, TRANSOM_UINT32, TRANSOM_UINT64
    enumerator :: TRANSOM_INT128, TRANSOM_UINT128, TRANSOM_FLOAT, TRANSOM_DOUBLE
    enumerator :: TRANSOM_LONG_DOUBLE, TRANSOM_FLOAT_COMPLEX, TRANSOM_DOUBLE_COMPLEX
    enumerator :: TRANSOM_LONG_DOUBLE_COMPLEX, TRANSOM_FLOAT_INT, TRANSOM_DOUBLE_INT
    enumerator :: TRANSOM_LONG_INT, TRANSOM_TWO_INT, TRANSOM_SHORT_INT, TRANSOM_LONG_DOUBLE_INT
    enumerator :: TRANSOM_TWO_FLOAT, TRANSOM_TWO_DOUBLE
  end enum

  ! transom_op
  enum, bind(c)
    enumerator :: TRANSOM_SUM, TRANSOM_PRODUCT, TRANSOM_MIN, TRANSOM_MAX, TRANSOM_LOGICAL_AND
    enumerator :: TRANSOM_LOGICAL_OR, TRANSOM_LOGICAL_XOR, TRANSOM_BIT_AND, TRANSOM_BIT_OR
    enumerator :: TRANSOM_BIT_XOR, TRANSOM_MIN_LOC, TRANSOM_MAX_LOC, TRANSOM_REPLACE, TRANSOM_NO_OP
  end enum

  ! transom_lock_mode
  enum, bind(c)
    enumerator :: TRANSOM_SHARED, TRANSOM_EXCLUSIVE
  end enum

  ! transom_assertion
  enum, bind(c)
    enumerator :: TRANSOM_NO_PRECEDE = 1, TRANSOM_NO_SUCCEED = 2, TRANSOM_NO_STORE = 4
    enumerator :: TRANSOM_NO_PUT = 8, TRANSOM_NO_CHECK = 16
  end enum

  ! transom_order
  enum, bind(c)
    enumerator :: TRANSOM_ORDER_C, TRANSOM_ORDER_FORTRAN
  end enum

  abstract interface
    subroutine transom_window_call(window, stat) bind(c)
      import
      type(transom_window), intent(in) :: window
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_target_call(window, target, stat) bind(c)
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: target
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_asserting_call(window, assertions, stat) bind(c)
      import
      type(transom_window), intent(in) :: window
      integer(c_int), intent(in), optional :: assertions
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_ranks_call(window, ranks, stat) bind(c)
      import
      type(transom_window), intent(in) :: window
      integer(c_int), intent(in) :: ranks(:)
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_signal_call(window, target, index, value, stat) bind(c)
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: target, index
      integer(c_int64_t), value :: value
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_request_call(window, request, stat) bind(c)
      import
      type(transom_window), intent(in) :: window
      type(transom_request), intent(inout) :: request
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_regrouping_call(group, made, stat) bind(c)
      import
      type(transom_group), intent(in) :: group
      type(transom_group), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine
  end interface

  procedure(transom_window_call), bind(c, name="transom_f_complete") :: transom_complete
  procedure(transom_window_call), bind(c, name="transom_f_wait") :: transom_wait
  procedure(transom_window_call), bind(c, name="transom_f_unlock_all") :: transom_unlock_all
  procedure(transom_window_call), bind(c, name="transom_f_flush_all") :: transom_flush_all
  procedure(transom_window_call), bind(c, name="transom_f_flush_local_all") :: &
      transom_flush_local_all
  procedure(transom_window_call), bind(c, name="transom_f_sync") :: transom_sync
  procedure(transom_target_call), bind(c, name="transom_f_unlock") :: transom_unlock
  procedure(transom_target_call), bind(c, name="transom_f_flush") :: transom_flush
  procedure(transom_target_call), bind(c, name="transom_f_flush_local") :: transom_flush_local
  procedure(transom_asserting_call), bind(c, name="transom_f_fence") :: transom_fence
  procedure(transom_asserting_call), bind(c, name="transom_f_lock_all") :: transom_lock_all
  procedure(transom_ranks_call), bind(c, name="transom_f_post") :: transom_post
  procedure(transom_ranks_call), bind(c, name="transom_f_start") :: transom_start
  procedure(transom_signal_call), bind(c, name="transom_f_signal_add") :: transom_signal_add
  procedure(transom_signal_call), bind(c, name="transom_f_signal_set") :: transom_signal_set
  procedure(transom_request_call), bind(c, name="transom_f_request_test") :: transom_request_test
  procedure(transom_request_call), bind(c, name="transom_f_request_cancel") :: &
      transom_request_cancel
  procedure(transom_regrouping_call), bind(c, name="transom_f_group_split_by_node") :: &
      transom_group_split_by_node
  procedure(transom_regrouping_call), bind(c, name="transom_f_group_survivors") :: &
      transom_group_survivors

  interface
    type(transom_datatype) function transom_basic(scalar) bind(c, name="transom_f_basic")
      import
      integer(c_int), value :: scalar
    end function

    subroutine transom_join(world, stat) bind(c, name="transom_f_join")
      import
      type(transom_group), intent(out) :: world
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_group_free(group, stat) bind(c, name="transom_f_group_free")
      import
      type(transom_group), intent(inout) :: group
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_group_info(group, rank, size, stat) bind(c, name="transom_f_group_info")
      import
      type(transom_group), intent(in) :: group
      integer(c_int), intent(out), optional :: rank, size, stat
    end subroutine

    subroutine transom_group_split(group, colour, key, made, stat) &
        bind(c, name="transom_f_group_split")
      import
      type(transom_group), intent(in) :: group
      integer(c_int), value :: colour, key
      type(transom_group), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_barrier(group, stat) bind(c, name="transom_f_barrier")
      import
      type(transom_group), intent(in) :: group
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_broadcast(group, root, data, stat) bind(c, name="transom_f_broadcast")
      import
      type(transom_group), intent(in) :: group
      integer(c_int), value :: root
      type(*), dimension(..), intent(inout) :: data
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_all_gather(group, share, all, stat) bind(c, name="transom_f_all_gather")
      import
      type(transom_group), intent(in) :: group
      type(*), dimension(..), intent(in) :: share
      type(*), dimension(..), intent(inout) :: all
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_all_reduce(group, op, data, stat) bind(c, name="transom_f_all_reduce")
      import
      type(transom_group), intent(in) :: group
      integer(c_int), value :: op
      type(*), dimension(..), intent(inout) :: data
      integer(c_int), intent(out), optional :: stat
    end subroutine

    ! The layout of an array or a section, with its first element at offset 0.
    subroutine transom_type_section(section, made, stat) bind(c, name="transom_f_type_section")
      import
      type(*), dimension(..), intent(in) :: section
      type(transom_datatype), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_type_contiguous(count, old, made, stat) &
        bind(c, name="transom_f_type_contiguous")
      import
      integer(c_int), value :: count
      type(transom_datatype), intent(in) :: old
      type(transom_datatype), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_type_vector(count, length, stride, old, made, stat) &
        bind(c, name="transom_f_type_vector")
      import
      integer(c_int), value :: count, length, stride
      type(transom_datatype), intent(in) :: old
      type(transom_datatype), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_type_indexed(lengths, displacements, old, made, stat) &
        bind(c, name="transom_f_type_indexed")
      import
      integer(c_int), intent(in) :: lengths(:), displacements(:)
      type(transom_datatype), intent(in) :: old
      type(transom_datatype), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_type_indexed_block(length, displacements, old, made, stat) &
        bind(c, name="transom_f_type_indexed_block")
      import
      integer(c_int), value :: length
      integer(c_int), intent(in) :: displacements(:)
      type(transom_datatype), intent(in) :: old
      type(transom_datatype), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    ! In Fortran's order. The starts count from 0.
    subroutine transom_type_subarray(sizes, subsizes, starts, old, made, stat) &
        bind(c, name="transom_f_type_subarray")
      import
      integer(c_int), intent(in) :: sizes(:), subsizes(:), starts(:)
      type(transom_datatype), intent(in) :: old
      type(transom_datatype), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_type_resized(lower_bound, extent, old, made, stat) &
        bind(c, name="transom_f_type_resized")
      import
      integer(transom_address), value :: lower_bound, extent
      type(transom_datatype), intent(in) :: old
      type(transom_datatype), intent(out) :: made
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_type_free(datatype, stat) bind(c, name="transom_f_type_free")
      import
      type(transom_datatype), intent(inout) :: datatype
      integer(c_int), intent(out), optional :: stat
    end subroutine

    ! The size and unit are in bytes. c_f_pointer makes an array of base.
    subroutine transom_window_allocate(group, size, unit, base, window, contiguous, stat) &
        bind(c, name="transom_f_window_allocate")
      import
      type(transom_group), intent(in) :: group
      integer(transom_address), value :: size
      integer(c_int), value :: unit
      type(c_ptr), intent(out) :: base
      type(transom_window), intent(out) :: window
      logical(c_bool), intent(in), optional :: contiguous
      integer(c_int), intent(out), optional :: stat
    end subroutine

    ! Displacements count elements of memory, which must have no gaps.
    subroutine transom_window_create(group, memory, window, stat) &
        bind(c, name="transom_f_window_create")
      import
      type(transom_group), intent(in) :: group
      type(*), dimension(..), intent(inout), asynchronous, target :: memory
      type(transom_window), intent(out) :: window
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_window_dynamic(group, window, stat) bind(c, name="transom_f_window_dynamic")
      import
      type(transom_group), intent(in) :: group
      type(transom_window), intent(out) :: window
      integer(c_int), intent(out), optional :: stat
    end subroutine

    ! Exposes exactly the elements of memory. address is the displacement of the first.
    subroutine transom_attach(window, memory, address, stat) bind(c, name="transom_f_attach")
      import
      type(transom_window), intent(in) :: window
      type(*), dimension(..), intent(inout), asynchronous, target :: memory
      integer(transom_address), intent(out), optional :: address
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_detach(window, memory, stat) bind(c, name="transom_f_detach")
      import
      type(transom_window), intent(in) :: window
      type(*), dimension(..), intent(inout), asynchronous, target :: memory
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_window_part(window, rank, base, size, stat) &
        bind(c, name="transom_f_window_part")
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: rank
      type(c_ptr), intent(out) :: base
      integer(transom_address), intent(out), optional :: size
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_window_set_name(window, name, stat) bind(c, name="transom_f_window_set_name")
      import
      type(transom_window), intent(in) :: window
      character(len=*, kind=c_char), intent(in) :: name
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_window_free(window, stat) bind(c, name="transom_f_window_free")
      import
      type(transom_window), intent(inout) :: window
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_test(window, ended, stat) bind(c, name="transom_f_test")
      import
      type(transom_window), intent(in) :: window
      logical(c_bool), intent(out) :: ended
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_lock(window, target, mode, assertions, stat) bind(c, name="transom_f_lock")
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: target, mode
      integer(c_int), intent(in), optional :: assertions
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_signal_wait(window, index, least, seconds, value, stat) &
        bind(c, name="transom_f_signal_wait")
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: index
      integer(c_int64_t), value :: least
      real(c_double), intent(in), optional :: seconds
      integer(c_int64_t), intent(out), optional :: value
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_request_wait(window, request, seconds, stat) &
        bind(c, name="transom_f_request_wait")
      import
      type(transom_window), intent(in) :: window
      type(transom_request), intent(inout) :: request
      real(c_double), intent(in), optional :: seconds
      integer(c_int), intent(out), optional :: stat
    end subroutine

    ! datatype selects from contiguous data. Without target_type the target is contiguous.
    subroutine transom_put(window, data, target, displacement, datatype, target_type, request, &
        stat) bind(c, name="transom_f_put")
      import
      type(transom_window), intent(in) :: window
      type(*), dimension(..), intent(in), asynchronous :: data
      integer(c_int), value :: target
      integer(transom_address), value :: displacement
      type(transom_datatype), intent(in), optional :: datatype, target_type
      type(transom_request), intent(out), optional :: request
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_get(window, result, target, displacement, datatype, target_type, request, &
        stat) bind(c, name="transom_f_get")
      import
      type(transom_window), intent(in) :: window
      type(*), dimension(..), intent(inout), asynchronous :: result
      integer(c_int), value :: target
      integer(transom_address), value :: displacement
      type(transom_datatype), intent(in), optional :: datatype, target_type
      type(transom_request), intent(out), optional :: request
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_accumulate(window, op, data, target, displacement, datatype, target_type, &
        request, stat) bind(c, name="transom_f_accumulate")
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: op, target
      type(*), dimension(..), intent(in) :: data
      integer(transom_address), value :: displacement
      type(transom_datatype), intent(in), optional :: datatype, target_type
      type(transom_request), intent(out), optional :: request
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_get_accumulate(window, op, data, result, target, displacement, &
        target_type, request, stat) bind(c, name="transom_f_get_accumulate")
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: op, target
      type(*), dimension(..), intent(in) :: data
      type(*), dimension(..), intent(inout), asynchronous :: result
      integer(transom_address), value :: displacement
      type(transom_datatype), intent(in), optional :: target_type
      type(transom_request), intent(out), optional :: request
      integer(c_int), intent(out), optional :: stat
    end subroutine

    ! data and result are one value each, of one type.
    subroutine transom_fetch_and_op(window, op, data, result, target, displacement, stat) &
        bind(c, name="transom_f_fetch_and_op")
      import
      type(transom_window), intent(in) :: window
      integer(c_int), value :: op, target
      type(*), dimension(..), intent(in) :: data
      type(*), dimension(..), intent(inout) :: result
      integer(transom_address), value :: displacement
      integer(c_int), intent(out), optional :: stat
    end subroutine

    subroutine transom_compare_and_swap(window, expected, data, result, target, displacement, &
        stat) bind(c, name="transom_f_compare_and_swap")
      import
      type(transom_window), intent(in) :: window
      type(*), dimension(..), intent(in) :: expected, data
      type(*), dimension(..), intent(inout) :: result
      integer(c_int), value :: target
      integer(transom_address), value :: displacement
      integer(c_int), intent(out), optional :: stat
    end subroutine
  end interface

contains

  ! Why this thread's last failed call failed.
  function transom_error_message() result(message)
    character(len=:), allocatable :: message
    character(kind=c_char), pointer :: text(:)
    integer(c_size_t) :: length
    interface
      type(c_ptr) function last_message(length) bind(c, name="transom_f_error_message")
        import
        integer(c_size_t), intent(out) :: length
      end function
    end interface
    type(c_ptr) :: start

    start = last_message(length)
    call c_f_pointer(start, text, [length])
    message = transfer(text, repeat(" ", length))
  end function

  ! Whether a request's operation is known to be complete.
  logical function transom_request_done(request)
    type(transom_request), intent(in) :: request

    transom_request_done = .not. c_associated(request%handle)
  end function
end module
