//! The layer under MPI programs, for MPICH and the libraries that share its ABI.

use std::ffi::c_int;

use transom_mpi::{Abi, Handle, Window};

transom_mpi::export!(c_int, Abi::MPICH);
transom_mpi::export_large_counts!(c_int);

transom_mpi::entry! {
    /// What all three Fortran bindings call in place of `MPI_Win_get_attr`. Their predefined
    /// keys are one above C's.
    ["MPII_Win_get_attr"]
    fn(win: c_int, key: c_int, value: *mut isize, found: *mut c_int, kind: c_int) -> c_int,
    |host| {
        let code = host();
        Window::correct_fortran_attribute(Handle::new(win), key.wrapping_sub(1), value.as_mut());
        code
    }
}
