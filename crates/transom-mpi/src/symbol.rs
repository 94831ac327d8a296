//! Finds the host's definitions, behind this library's own.
//!
//! `RTLD_NEXT` would miss a host that was loaded privately, as Python loads it, so each loaded
//! object is asked in turn. The program comes first, because it holds the live copy of any of
//! the host's variables that it refers to.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A function of the host's, which is looked up when first needed.
pub struct Symbol {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    /// The function called `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Its address. If the host lacks it the process ends, as it would without this library.
    #[inline(always)]
    pub fn address(&self) -> NonNull<c_void> {
        NonNull::new(self.address.load(Relaxed)).unwrap_or_else(|| self.resolve())
    }

    #[cold]
    fn resolve(&self) -> NonNull<c_void> {
        let Some(address) = find(self.name) else {
            eprintln!("transom: the program needs {}, which its MPI library lacks", self.name);
            std::process::exit(127);
        };
        self.address.store(address.as_ptr(), Relaxed);
        address
    }
}

/// The first definition of `name` outside this library.
pub(crate) fn find(name: &str) -> Option<NonNull<c_void>> {
    let (name, ours) = (CString::new(name).ok()?, object_of(object_of as *const c_void));
    loaded_objects().iter().find_map(|path| {
        let path = if path.is_empty() { ptr::null() } else { path.as_ptr() };
        // SAFETY: both strings are terminated, and nothing is loaded or, since whoever loaded
        // the object still holds it, unloaded.
        let address = unsafe {
            let object = NonNull::new(libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
            let address = libc::dlsym(object.as_ptr(), name.as_ptr());
            libc::dlclose(object.as_ptr());
            address
        };
        NonNull::new(address).filter(|_| object_of(address) != ours)
    })
}

/// How many objects the process has loaded since it began.
pub(crate) fn loads() -> u64 {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and `to` is `loads` below.
        unsafe { to.cast::<u64>().write((*info).dlpi_adds) };
        1
    }
    let mut loads = 0u64;
    // SAFETY: `note` takes a pointer to such a number.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut loads).cast()) };
    loads
}

/// Where the object that holds `address` starts.
fn object_of(address: *const c_void) -> *mut c_void {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` only compares the address, and zeroes are a valid `Dl_info`.
    unsafe {
        libc::dladdr(address, info.as_mut_ptr());
        info.assume_init().dli_fbase
    }
}

/// The paths of the loaded objects. The program's is empty.
pub(crate) fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and `to` is `paths` below.
        unsafe { (*to.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `note` takes a pointer to such a list.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}
