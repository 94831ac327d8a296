//! The part of libfabric that transom uses, for versions 1.17 to 2.x.
//!
//! The library is loaded on first use and not linked. Its providers' libraries can take a fifth
//! of a second to start and can install signal handlers, which no other command should pay for.

#![cfg(feature = "bindings")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

#[allow(missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use bindings::*;

/// The version of the interface that transom is written to: 1.17.
pub const API_VERSION: u32 = 1 << 16 | 17;

/// Settings that libfabric takes only from the environment. They override the user's.
const ENVIRONMENT: [&CStr; 5] = [
    // The cache keeps closed regions open to peers. It also learns of unmapping by hooking the C
    // library, so after a direct system call it would serve old pages for a new mapping.
    c"FI_MR_CACHE_MAX_COUNT=0",
    // Queues are sized for this many peers, and an endpoint here has one.
    c"FI_UNIVERSE_SIZE=16",
    // Without a shared receive queue, closing an endpoint as a message arrives crashes version
    // 1.17, which posts the buffer again on the connection that it has just freed.
    c"FI_OFI_RXM_USE_SRX=1",
    // That queue is for one peer, who has at most 16 messages in flight.
    c"FI_OFI_RXM_MSG_RX_SIZE=128",
    // Otherwise the PSM library takes over SIGINT and SIGTERM as it loads.
    c"IPATH_NO_BACKTRACE=1",
];

/// The functions that libfabric exports, as its manual describes them. The rest are inline.
#[allow(missing_docs)]
pub struct Library {
    pub fi_getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    pub fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fi_fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub fi_strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    _loaded: libloading::Library,
}

/// Loads the library, once. The first call adds some variables to the process's environment.
pub fn library() -> Result<&'static Library, &'static libloading::Error> {
    static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(|| {
        extend_environment();
        // SAFETY: this is libfabric, whose functions have these types. It is never unloaded.
        unsafe {
            let loaded = libloading::Library::new("libfabric.so.1")?;
            Ok(Library {
                fi_getinfo: *loaded.get(b"fi_getinfo")?,
                fi_dupinfo: *loaded.get(b"fi_dupinfo")?,
                fi_freeinfo: *loaded.get(b"fi_freeinfo")?,
                fi_fabric: *loaded.get(b"fi_fabric")?,
                fi_strerror: *loaded.get(b"fi_strerror")?,
                _loaded: loaded,
            })
        }
    });
    LIBRARY.as_ref()
}

/// `setenv` may free the table while another thread reads it. This publishes a new table and
/// leaves the old one be. Of two entries with one name, `getenv` finds the first.
fn extend_environment() {
    unsafe extern "C" {
        static environ: AtomicPtr<*const c_char>;
    }
    let mut table: Vec<_> = ENVIRONMENT.iter().map(|entry| entry.as_ptr()).collect();
    // SAFETY: `environ` is null or a table that ends in null. Whoever changes the environment
    // must already make sure that no other thread is reading it, as this one is.
    unsafe {
        let mut entry = environ.load(Ordering::Acquire);
        while !entry.is_null() && !(*entry).is_null() {
            table.push(*entry);
            entry = entry.add(1);
        }
        table.push(std::ptr::null());
        environ.store(table.leak().as_mut_ptr(), Ordering::Release);
    }
}
