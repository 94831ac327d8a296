! Jacobi steps on a cube in coarrays, cut along its first axis so that every face is strided.
! Prints the nanoseconds per step, and a sum by which to compare runs.
program stencil
  implicit none
  integer, parameter :: n = 48, steps = 10
  real(8), allocatable :: u(:, :, :)[:], next(:, :, :)
  integer(8) :: began, ended, rate
  integer :: step, left, right
  real(8) :: total

  allocate (u(0:n + 1, 0:n + 1, 0:n + 1)[*], next(n, n, n))
  left = modulo(this_image() - 2, num_images()) + 1
  right = modulo(this_image(), num_images()) + 1
  u = this_image()
  sync all
  call system_clock(began, rate)
  do step = 1, steps
    u(0, 1:n, 1:n)[right] = u(n, 1:n, 1:n)
    u(n + 1, 1:n, 1:n)[left] = u(1, 1:n, 1:n)
    sync all
    next = (u(0:n - 1, 1:n, 1:n) + u(2:, 1:n, 1:n) + u(1:n, 0:n - 1, 1:n) + u(1:n, 2:, 1:n) &
            + u(1:n, 1:n, 0:n - 1) + u(1:n, 1:n, 2:)) / 6
    u(1:n, 1:n, 1:n) = next
    sync all
  end do
  call system_clock(ended)
  total = sum(u(1:n, 1:n, 1:n))
  if (this_image() == 1) print '(a, 1x, f0.1, /, a, 1x, f0.6)', "step", 1d9 * (ended - began) / rate / steps, "sum", total
end program
