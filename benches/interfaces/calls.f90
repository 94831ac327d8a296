! The work of calls.rs, through the Fortran module.
program calls
  use, intrinsic :: iso_c_binding
  use transom
  implicit none

  integer, parameter :: cells = 2**20, long = 50000, rows = 1000
  integer(transom_address), parameter :: start = 0
  real(c_double), save, target, asynchronous :: data(cells) = 1, own(cells) = 0
  type(transom_group) :: world
  type(transom_window) :: window
  type(transom_datatype) :: once
  type(transom_request) :: request
  type(c_ptr) :: base
  integer(c_int64_t) :: signals = 0
  integer :: rank, other
  character(len=8) :: memory

  call transom_join(world)
  call transom_group_info(world, rank)
  other = 1 - rank
  call get_command_argument(1, memory)
  if (memory == "create") then
    call transom_window_create(world, own, window)
  else
    call transom_window_allocate(world, 8_transom_address * cells, 8, base, window)
  end if

  call transom_lock_all(window)
  call time("put_short", 1)
  call time("put_long", 2)
  call time("get_short", 3)
  call time("get_long", 4)
  call time("put_column", 5)
  call time("sum_short", 6)
  call time("sum_long", 7)
  call time("fetch_add", 8)
  call time("type_used_once", 9)
  call time("request", 10)
  call time("signal", 20)
  call transom_unlock_all(window)
  call transom_barrier(world)
  call time("lock", 11)
  call transom_fence(window)
  call time("fence", 21)
  call time("pscw", 22)
  call transom_window_free(window)
  if (memory /= "create") then
    call time("make_window", 23)
    call transom_window_dynamic(world, window)
    call time("attach", 12)
    call transom_window_free(window)
  end if
  call transom_group_free(world)

contains

  ! Steps below 10 are flushed, and those from 20 are taken by every rank.
  subroutine take(step)
    integer, intent(in) :: step

    select case (step)
    case (1); call transom_put(window, data(1), other, start)
    case (2); call transom_put(window, data(:long), other, start)
    case (3); call transom_get(window, data(1), other, start)
    case (4); call transom_get(window, data(:long), other, start)
    case (5); call transom_put(window, data(:100 * rows:100), other, start)
    case (6); call transom_accumulate(window, TRANSOM_SUM, data(1), other, start)
    case (7); call transom_accumulate(window, TRANSOM_SUM, data(:long), other, start)
    case (8); call transom_fetch_and_op(window, TRANSOM_SUM, data(1), data(2), other, start)
    case (9)
      call transom_type_vector(16, 16, 33, transom_basic(TRANSOM_DOUBLE), once)
      call transom_put(window, data(:256), other, start, target_type=once)
      call transom_type_free(once)
    case (10)
      call transom_put(window, data(1), other, start, request=request)
      call transom_request_wait(window, request)
    case (11)
      call transom_lock(window, other, TRANSOM_EXCLUSIVE)
      call transom_put(window, data(1), other, start)
      call transom_unlock(window, other)
    case (12)
      call transom_attach(window, data(:long))
      call transom_detach(window, data(:long))
    case (20)
      signals = signals + 1
      call transom_put(window, data(1), other, start)
      call transom_signal_add(window, other, 0, 1_c_int64_t)
      call transom_signal_wait(window, 0, signals)
    case (21)
      call transom_put(window, data(1), other, start)
      call transom_fence(window)
    case (22)
      call transom_post(window, [other])
      call transom_start(window, [other])
      call transom_put(window, data(1), other, start)
      call transom_complete(window)
      call transom_wait(window)
    case (23)
      call transom_window_allocate(world, 8_transom_address * rows, 8, base, window)
      call transom_window_free(window)
    end select
    if (step < 10) call transom_flush(window, other)
  end subroutine

  subroutine time(name, step)
    character(len=*), intent(in) :: name
    integer, intent(in) :: step
    integer(c_int64_t) :: began, ended, rate
    integer :: steps, rounds, i
    real(c_double) :: seconds, best

    steps = 1; rounds = 0; best = huge(best)
    do while (rounds < 3)
      call system_clock(began, rate)
      do i = 1, merge(steps, 0, rank == 0 .or. step >= 20)
        call take(step)
      end do
      call system_clock(ended)
      seconds = real(ended - began, c_double) / rate
      call transom_all_reduce(world, TRANSOM_MAX, seconds)
      if (seconds < 0.01 .and. rounds == 0) then
        steps = steps * 4
      else
        rounds = rounds + 1; best = min(best, seconds)
      end if
    end do
    if (rank == 0) print '(a, 1x, f0.1)', name, best * 1e9 / steps
  end subroutine
end program
