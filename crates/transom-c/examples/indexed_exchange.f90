! Every rank sends scattered columns of plane 1 of its own array to scattered columns of plane 2 of
! every other rank's, in one post/start/complete/wait epoch with indexed datatypes on both sides.
!
!     gfortran indexed_exchange.f90 $(pkg-config --cflags --libs transom-fortran)
!     transom run -n 4 ./a.out
program indexed_exchange
  use transom
  implicit none
  integer, parameter :: rows = 6, columns = 100000
  real(c_double), allocatable, target, asynchronous :: q(:, :, :)
  real(c_double), allocatable :: expected(:, :, :), theirs(:, :, :)
  type(transom_group) :: world
  type(transom_window) :: window
  integer, allocatable :: others(:), from(:), to(:)
  integer :: me, ranks, i, stat

  call transom_join(world)
  call transom_group_info(world, me, ranks)
  allocate (others, source=[(modulo(me + i, ranks), i = 1, ranks - 1)])
  allocate (q, expected, source=initial(me))
  call transom_window_create(world, q, window)
  call transom_window_set_name(window, "Q")

  call transom_post(window, others)
  call transom_start(window, others)
  do i = 1, size(others)
    call route(me, others(i), from, to)
    call send(others(i), from, to)
  end do
  if (ranks > 1) then
    ! An index past the end is an error at the origin, and none of that put's columns is written.
    call send(others(1), [1, 3, 5], [6, columns + 1, 10], stat)
    if (stat /= TRANSOM_ERR_RANGE) error stop "a bad index was not refused"
    if (me == 0) print "(2a)", "a bad index is refused: ", transom_error_message()
  end if
  call transom_complete(window)
  call transom_wait(window)
  call transom_window_free(window)

  do i = 1, size(others)
    call route(others(i), me, from, to)
    theirs = initial(others(i))
    expected(:, 2, to) = theirs(:, 1, from)
  end do
  if (any(abs(q - expected) > 0)) error stop "an element is wrong"
  call transom_group_free(world)
  if (me == 0) print "(a)", "ok: plane 2 holds the senders' columns, and nothing else has changed"

contains

  function initial(rank) result(values)
    integer, intent(in) :: rank
    real(c_double), allocatable :: values(:, :, :)
    integer :: row, plane, column

    allocate (values(rows, 2, columns))
    do concurrent (column = 1:columns, plane = 1:2, row = 1:rows)
      values(row, plane, column) = rank * 1d8 + column * 1d2 + plane * 1d1 + row
    end do
  end function

  ! The columns that origin sends to target, and the ones that they go to. Multiplying by a number
  ! coprime to the count of columns shuffles them, so distinct slots never collide.
  subroutine route(origin, target, from, to)
    integer, intent(in) :: origin, target
    integer, allocatable, intent(out) :: from(:), to(:)
    integer :: slot

    from = [(1 + modulo(slot * 7919 + target, columns), slot = origin, columns / 5, ranks)]
    to = [(1 + modulo(slot * 3571, columns), slot = origin, columns / 5, ranks)]
  end subroutine

  ! Q(:, 2, to) at target = Q(:, 1, from)
  subroutine send(target, from, to, stat)
    integer, intent(in) :: target, from(:), to(:)
    integer, intent(out), optional :: stat
    type(transom_datatype) :: double, plane_1, plane_2

    double = transom_basic(TRANSOM_DOUBLE)
    call transom_type_indexed_block(rows, (from - 1) * 2 * rows, double, plane_1)
    call transom_type_indexed_block(rows, (to - 1) * 2 * rows + rows, double, plane_2)
    call transom_put(window, q, target, 0_transom_address, plane_1, plane_2, stat=stat)
    call transom_type_free(plane_1)
    call transom_type_free(plane_2)
  end subroutine
end program
