! Makes the module's calls that its examples do not, on 4 ranks. With an argument it fails at once.
program calls
  use transom
  implicit none
  integer(transom_address), parameter :: start = 0
  type(transom_group) :: world
  type(transom_window) :: window
  integer, pointer, asynchronous :: cells(:)
  integer :: me, left, right, stat

  if (command_argument_count() > 0) call transom_fence(window)
  call transom_join(world)
  call transom_group_info(world, me)
  left = modulo(me - 1, 4)
  right = modulo(me + 1, 4)
  call groups()
  call datatypes()
  call components()
  call atomics()
  call refusals()
  call transom_group_free(world)
  print "(a)", "ok: every call"

contains

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(len=*), intent(in) :: what

    if (.not. holds) error stop what//" (last error: "//transom_error_message()//")"
  end subroutine

  subroutine refused(status, words)
    integer, intent(in) :: status
    character(len=*), intent(in) :: words
    character(len=:), allocatable :: message

    message = transom_error_message()
    call expect(stat == status .and. index(message, words) > 0, words)
  end subroutine

  subroutine allocate_cells()
    type(c_ptr) :: base

    call transom_window_allocate(world, 32_transom_address, 4, base, window)
    call c_f_pointer(base, cells, [8])
  end subroutine

  subroutine groups()
    type(transom_group) :: half, node, living
    type(c_ptr) :: own, first
    integer(transom_address) :: bytes
    integer :: rank, ranks, values(5), table(2, 4)
    complex(c_double_complex) :: z(3)

    ! The root's buffer is contiguous, and the others' are not.
    values = [1, 2, 3, 4, 5] * (me + 1)
    if (me == 1) call transom_broadcast(world, 1, values(1:3))
    if (me /= 1) call transom_broadcast(world, 1, values(5:1:-2))
    if (me /= 1) call expect(all(values == [6, 2 * (me + 1), 4, 4 * (me + 1), 2]), "broadcast")
    call transom_group_survivors(world, living)
    table = -1
    call transom_all_gather(living, me, table(2, :))
    call expect(all(table(1, :) == -1) .and. all(table(2, :) == [0, 1, 2, 3]), "all_gather")
    call transom_group_split(world, modulo(me, 2), -me, half)
    call transom_group_info(half, rank, ranks)
    call expect(ranks == 2 .and. rank == 1 - me / 2, "split")
    z = (1, 2)
    call transom_all_reduce(half, TRANSOM_PRODUCT, z(1:3:2))
    call expect(all(nint(z%re) == [-3, 1, -3]) .and. all(nint(z%im) == [4, 2, 4]), "all_reduce")

    call transom_group_split_by_node(world, node)
    call transom_group_info(node, rank)
    call transom_window_allocate(node, 12_transom_address, 4, own, window, .true._c_bool)
    call transom_window_part(window, 0, first, bytes)
    call expect(bytes == 12 .and. transfer(own, start) - transfer(first, start) == 12 * rank, "part")
    call transom_window_free(window)
    call transom_group_free(node)
    call transom_group_free(half)
    call transom_group_free(living)
  end subroutine

  ! Fetches through a datatype from a neighbour that holds 10 to 17, and frees it.
  subroutine selects(datatype, expected)
    type(transom_datatype), intent(inout) :: datatype
    integer, intent(in) :: expected(:)
    integer, asynchronous :: got(size(expected))
    type(transom_request) :: request

    call transom_get(window, got, right, start, target_type=datatype, request=request)
    call transom_request_wait(window, request, 60.0_c_double)
    call transom_type_free(datatype)
    call expect(all(got == expected), "a datatype")
  end subroutine

  subroutine datatypes()
    type(transom_datatype) :: int32, made, spaced
    integer, asynchronous :: cube(3, 2, 3)
    integer :: i

    call allocate_cells()
    cells = [(i, i = 10, 17)]
    call transom_sync(window)
    call transom_barrier(world)
    int32 = transom_basic(TRANSOM_INT32)
    call transom_lock(window, right, TRANSOM_EXCLUSIVE)
    call transom_type_vector(2, 2, 5, int32, made)
    call selects(made, [10, 11, 15, 16])
    call transom_type_indexed([1, 2], [6, 1], int32, made)
    call selects(made, [16, 11, 12])
    call transom_type_subarray([2, 4], [1, 2], [1, 2], int32, made)
    call selects(made, [15, 17])
    call transom_type_resized(start, 12_transom_address, int32, spaced)
    call transom_type_contiguous(3, spaced, made)
    call transom_type_free(spaced)
    call selects(made, [10, 13, 16])

    cube = 0
    call transom_get(window, cube(1:3:2, :, 3:2:-1), right, start)
    call transom_get(window, cube(3:2, :, :), right, start)
    call transom_get(window, cube(:, :, 3:-me), right, start)
    call transom_flush_local(window, right)
    call expect(all(pack(cube, .true.) == [(0, i = 1, 6), 14, 0, 15, 16, 0, 17, 10, 0, 11, 12, 0, 13]), &
                "a section of three dimensions")
    call transom_unlock(window, right)
    call transom_window_free(window)
  end subroutine

  ! A temporary copy of a component section would have another address, and miss the put.
  subroutine components()
    type :: particle
      real(c_double) :: mass
      integer :: tag
    end type
    type(particle), target, asynchronous :: swarm(3), copy(3)
    type(transom_datatype) :: tags
    integer(transom_address) :: address, addresses(0:3)
    logical(c_bool) :: ended

    swarm = particle(1, 0)
    call transom_window_dynamic(world, window)
    call transom_attach(window, swarm%tag, address)
    call expect(address == transfer(c_loc(swarm(1)%tag), address), "the address of a component")
    call transom_all_gather(world, address, addresses)
    call transom_type_section(swarm%tag, tags)
    call transom_post(window, [left])
    call transom_start(window, [right])
    call transom_put(window, [7, 8, 9], right, addresses(right), target_type=tags)
    call transom_complete(window)
    ended = .false.
    do while (.not. ended)
      call transom_test(window, ended)
    end do
    call transom_type_free(tags)
    call transom_window_free(window)
    call expect(all(swarm%tag == [7, 8, 9]) .and. all(nint(swarm%mass) == 1), "components")

    copy = particle(0, 0)
    call transom_window_create(world, copy, window)
    call transom_fence(window, TRANSOM_NO_PRECEDE)
    call transom_put(window, swarm(3:1:-2), right, start + 1)
    call transom_fence(window, TRANSOM_NO_SUCCEED)
    call expect(all(copy%tag == [0, 9, 7]) .and. all(nint(copy%mass) == [0, 1, 1]), "derived types")
    call transom_window_free(window)
  end subroutine

  subroutine atomics()
    type(transom_request) :: request
    integer, asynchronous :: got(3)
    integer(c_int64_t) :: signal

    call allocate_cells()
    call transom_lock_all(window)
    call transom_accumulate(window, TRANSOM_SUM, [5, 6], right, start)
    call transom_compare_and_swap(window, 5, 9, got(1), right, start)
    call transom_fetch_and_op(window, TRANSOM_MAX, 8, got(2), right, start + 1)
    call expect(all(got(1:2) == [5, 6]), "single atomics")
    call transom_get_accumulate(window, TRANSOM_PRODUCT, [2, 3], got(3:1:-2), right, start, &
                                request=request)
    do while (.not. transom_request_done(request))
      call transom_request_test(window, request)
    end do
    call expect(all(got == [8, 6, 9]), "get_accumulate")
    call transom_get(window, got, right, start, request=request)
    call transom_request_cancel(window, request)
    got = -1
    call transom_flush(window, right)
    call transom_flush_all(window)
    call transom_flush_local_all(window)
    call expect(all(got == -1), "cancel")
    call transom_signal_set(window, right, 1, 10_c_int64_t)
    call transom_signal_add(window, right, 1, 5_c_int64_t)
    call transom_signal_wait(window, 1, 11_c_int64_t, value=signal)
    call expect(signal == 15 .and. all(cells(1:3) == [18, 24, 0]), "signals")
    call transom_unlock_all(window)
    call transom_window_free(window)
  end subroutine

  subroutine put_assumed_size(values)
    integer, intent(in) :: values(*)

    call transom_put(window, values, right, start, stat=stat)
  end subroutine

  subroutine refusals()
    type(transom_datatype) :: wide, none
    integer :: values(4)
    real :: fraction

    values = 1
    call allocate_cells()
    call transom_window_set_name(window, "cells   ")
    call transom_type_vector(2, 1, 4, transom_basic(TRANSOM_INT32), wide)
    call transom_fence(window)
    call transom_put(window, values, right, start + 5, stat=stat)
    call refused(TRANSOM_ERR_RANGE, 'window "cells": 16 bytes at byte offset 20')
    call transom_put(window, values, right, start, wide, stat=stat)
    call refused(TRANSOM_ERR_RANGE, "from byte 0 to 20 of an array of 16")
    call transom_put(window, values(1:4:2), right, start, wide, stat=stat)
    call refused(TRANSOM_ERR_ARGUMENT, "a section with gaps cannot have a datatype")
    call transom_put(window, values, right, start, none, stat=stat)
    call refused(TRANSOM_ERR_ARGUMENT, "the datatype is null")
    call put_assumed_size(values)
    call refused(TRANSOM_ERR_ARGUMENT, "assumed-size")
    call transom_accumulate(window, TRANSOM_SUM, [1.0, 2.0], right, start, target_type=wide, stat=stat)
    call refused(TRANSOM_ERR_TYPE, "holds f32")
    call transom_fetch_and_op(window, TRANSOM_SUM, 1, fraction, right, start, stat)
    call refused(TRANSOM_ERR_TYPE, "single numbers of one kind")
    call transom_type_indexed([1, 2], [0], wide, none, stat)
    call refused(TRANSOM_ERR_TYPE, "one list has 2 entries and another 1")
    call transom_fence(window, stat=stat)
    call expect(stat == TRANSOM_OK .and. all(cells == 0), "a refused call wrote")
    call transom_type_free(wide)
    call transom_window_free(window)
  end subroutine
end program
