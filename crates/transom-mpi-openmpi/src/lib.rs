//! The layer under MPI programs, for Open MPI.

use std::ffi::c_int;

use transom_mpi::{Abi, Handle, Window};

transom_mpi::export!(usize, Abi::OPEN_MPI);

transom_mpi::entry! {
    /// The one call on a window that the Fortran bindings do not pass to C.
    [
        "pmpi_win_get_attr_", "pmpi_win_get_attr__", "pmpi_win_get_attr", "PMPI_WIN_GET_ATTR",
        "mpi_win_get_attr_", "mpi_win_get_attr__", "mpi_win_get_attr", "MPI_WIN_GET_ATTR"
    ]
    fn(win: &c_int, key: &c_int, value: *mut isize, found: *mut c_int, code: *mut c_int) -> (),
    |host| {
        host();
        Window::correct_fortran_attribute(Handle::of_fortran_window(*win), *key, value.as_mut());
    }
}
