! Array sections as the buffers of operations and as the memory of a dynamic window. A section is
! used where it lies: the compiler makes no temporary copy of it.
!
!     gfortran array_sections.f90 $(pkg-config --cflags --libs transom-fortran)
!     transom run -n 4 ./a.out
program array_sections
  use transom
  implicit none
  integer, target, asynchronous :: a(10), row(10)
  integer(transom_address), allocatable :: addresses(:)
  integer(transom_address) :: address
  type(transom_group) :: world
  type(transom_window) :: window
  type(transom_datatype) :: backwards, every_other
  integer :: me, ranks, right, i, stat

  call transom_join(world)
  call transom_group_info(world, me, ranks)
  right = modulo(me + 1, ranks)
  a = [(i, i = 1, 10)]
  row = 0

  ! An ordinary window is one range of memory, so it cannot be made on a section.
  call transom_window_create(world, row(1:10:2), window, stat)
  if (stat /= TRANSOM_ERR_ARGUMENT) error stop "a window was made on a section"
  if (me == 0) print "(2a)", "refused, as it should be: ", transom_error_message()
  call transom_window_create(world, row, window)

  ! row(1:5) at right = a(1:10:2)
  call transom_fence(window)
  call transom_put(window, a(1:10:2), right, 0_transom_address)
  call transom_fence(window)
  if (any(row /= [1, 3, 5, 7, 9, 0, 0, 0, 0, 0])) error stop "the put went wrong"

  ! a(10:2:-2) = row(1:5) at right
  a = 0
  call transom_get(window, a(10:2:-2), right, 0_transom_address)
  call transom_fence(window)
  if (any(a /= [0, 9, 0, 7, 0, 5, 0, 3, 0, 1])) error stop "the get went wrong"

  ! row(10:6:-2) at right = [-1, -2, -3]
  call transom_type_section(row(10:6:-2), backwards)
  call transom_put(window, [-1, -2, -3], right, 9_transom_address, target_type=backwards)
  call transom_fence(window)
  if (any(row /= [1, 3, 5, 7, 9, -3, 0, -2, 0, -1])) error stop "the backwards put went wrong"
  call transom_type_free(backwards)
  call transom_window_free(window)

  ! Attaching a section exposes exactly its elements, and detaching it removes them.
  a = 0
  allocate (addresses(0:ranks - 1))
  call transom_window_dynamic(world, window)
  call transom_attach(window, a(1:10:2), address)
  call transom_all_gather(world, address, addresses)
  call transom_type_section(a(1:10:2), every_other)
  call transom_fence(window)
  call transom_put(window, [1, 2, 3, 4, 5], right, addresses(right), target_type=every_other)
  call transom_fence(window)
  call transom_type_free(every_other)
  call expect_refusal(addresses(right) + c_sizeof(i))
  call transom_detach(window, a(1:10:2))
  call expect_refusal(addresses(right))
  if (any(a /= [1, 0, 2, 0, 3, 0, 4, 0, 5, 0])) error stop "the attached section is wrong"
  call transom_window_free(window)

  call transom_group_free(world)
  if (me == 0) print "(a)", "ok: sections move and expose exactly their own elements"

contains

  ! Only the owner knows what is attached, so the error comes from the call that completes the put.
  subroutine expect_refusal(at)
    integer(transom_address), intent(in) :: at

    call transom_fence(window)
    call transom_put(window, 99, right, at)
    call transom_fence(window, stat=stat)
    if (stat /= TRANSOM_ERR_RANGE) error stop "memory that is not attached was written"
  end subroutine
end program
