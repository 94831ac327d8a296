! Built once for each Fortran binding: with -DHEADER, -DMODULE or -DF08.
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
program bindings
#if defined(F08)
   use mpi_f08
#elif defined(MODULE)
   use mpi
#endif
   implicit none
#ifdef HEADER
   include 'mpif.h'
#endif
   integer, parameter :: address = MPI_ADDRESS_KIND
   double precision, volatile :: cells(8), sent(4), got(4)
   HANDLE(MPI_Win) :: win
   HANDLE(MPI_Datatype) :: alternate
   HANDLE(MPI_Request) :: requests(2)
   integer(address) :: base
   integer :: rank, ranks, left, right, class, code, error, i

   call MPI_Init(error)
   call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
   call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
   left = modulo(rank - 1, ranks)
   right = modulo(rank + 1, ranks)
   cells = 100
   sent = [(10 * rank + i, i = 1, 4)]
   call MPI_Win_create(cells, 64_address, 8, MPI_INFO_NULL, MPI_COMM_WORLD, win, error)

   call MPI_Get_address(cells, base, error)
   if (attribute(MPI_WIN_BASE) /= base) error stop 'base'
   if (attribute(MPI_WIN_SIZE) /= 64) error stop 'size'
   if (attribute(MPI_WIN_DISP_UNIT) /= 8) error stop 'unit'
   if (attribute(MPI_WIN_CREATE_FLAVOR) /= MPI_WIN_FLAVOR_CREATE) error stop 'flavor'
   if (attribute(MPI_WIN_MODEL) /= MPI_WIN_UNIFIED) error stop 'model'

   call MPI_Type_vector(4, 1, 2, MPI_DOUBLE_PRECISION, alternate, error)
   call MPI_Type_commit(alternate, error)
   call MPI_Win_fence(0, win, error)
   call MPI_Put(sent, 4, MPI_DOUBLE_PRECISION, right, 0_address, 1, alternate, win, error)
   call MPI_Accumulate(sent, 4, MPI_DOUBLE_PRECISION, right, 1_address, 1, alternate, MPI_SUM, win, error)
   call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, error)
   if (any(cells /= [(10 * left + i, 100 + 10 * left + i, i = 1, 4)])) error stop 'put and accumulate'

   call MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win, error)
   call MPI_Rget(got, 4, MPI_DOUBLE_PRECISION, right, 0_address, 1, alternate, win, requests(1), error)
   call MPI_Ibarrier(MPI_COMM_WORLD, requests(2), error)
   call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
   if (any(got /= sent)) error stop 'get'
   call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN, error)
   call MPI_Put(sent, 4, MPI_DOUBLE_PRECISION, right, 2_address, 1, alternate, win, code)
   call MPI_Error_class(code, class, error)
   if (class /= MPI_ERR_RMA_RANGE) error stop 'range'
   call MPI_Win_unlock(right, win, error)

   call MPI_Type_free(alternate, error)
   call MPI_Win_free(win, error)
   call MPI_Finalize(error)
   if (rank == 0) print '(a)', 'No Errors'
contains
   integer(address) function attribute(key)
      integer, intent(in) :: key
      logical :: found
      call MPI_Win_get_attr(win, key, attribute, found, error)
      if (.not. found) error stop 'an attribute is missing'
   end function
end program
