//! Owners of libfabric's objects.

use std::ffi::{CStr, CString, c_char};
use std::net::IpAddr;
use std::ptr::{self, NonNull};
use std::{io, iter};

use transom_ofi_sys as ffi;

use crate::{FabricError, Kind};

pub(super) fn library() -> Result<&'static ffi::Library, FabricError> {
    ffi::library().map_err(|error| Kind::Ofi.unavailable(format!("{error}; install libfabric")))
}

/// A call's result: a count, or an error number negated.
pub(super) fn check(status: impl TryInto<i64>) -> io::Result<usize> {
    let status = status.try_into().unwrap_or(i64::MIN);
    usize::try_from(status).map_err(|_| error(status.unsigned_abs()))
}

/// The error with this number. The low numbers are the system's own.
pub(super) fn error(number: u64) -> io::Error {
    match library() {
        Ok(library) if number >= ffi::FI_ERRNO_OFFSET => {
            // SAFETY: any number gives a static string.
            io::Error::other(unsafe { text((library.fi_strerror)(number as i32)) })
        }
        _ => io::Error::from_raw_os_error(number as i32),
    }
}

/// # Safety
///
/// `string` is null or a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: promised by the caller.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into()
}

/// An open object. Each kind begins with a `fid`.
pub(super) struct Owned<T>(NonNull<T>);

// SAFETY: every domain is opened with `FI_THREAD_SAFE`.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the object that `open` stores through its argument.
    ///
    /// # Safety
    ///
    /// `open` is one of libfabric's constructors, and the object's parents outlive the result.
    pub unsafe fn new(open: impl FnOnce(*mut *mut T) -> i32) -> io::Result<Self> {
        let mut object = ptr::null_mut();
        check(open(&mut object))?;
        NonNull::new(object).map(Self).ok_or_else(|| error(ffi::FI_EOTHER.into()))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> *mut ffi::fid {
        self.as_ptr().cast()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and nothing else closes it.
        if let Err(error) = check(unsafe { ffi::fi_close(self.fid()) }) {
            tracing::error!("cannot close a {}: {error}", std::any::type_name::<T>());
        }
    }
}

/// What one provider offers on one device.
pub(super) struct Info {
    raw: NonNull<ffi::fi_info>,
    library: &'static ffi::Library,
}

// SAFETY: it is plain data, which no one changes once it is shared.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

/// The registration rules that [`super::domain`] follows. Providers that need others (raw keys,
/// which do not fit an address) are left out by libfabric. Those not listed bind only users of
/// counters, collectives or device memory.
const MR_MODES: u64 = ffi::FI_MR_LOCAL
    | ffi::FI_MR_VIRT_ADDR
    | ffi::FI_MR_ALLOCATED
    | ffi::FI_MR_PROV_KEY
    | ffi::FI_MR_MMU_NOTIFY
    | ffi::FI_MR_ENDPOINT;

impl Info {
    /// Copies one entry, or makes an empty one from null.
    ///
    /// # Safety
    ///
    /// `from` is null or came from libfabric.
    unsafe fn copy(from: *const ffi::fi_info, library: &'static ffi::Library) -> Self {
        // SAFETY: promised by the caller.
        let raw = NonNull::new(unsafe { (library.fi_dupinfo)(from) }).expect("out of memory");
        Self { raw, library }
    }

    /// Everything that can carry a link, best first, and bound to `source` if that is given.
    pub fn find(source: Option<IpAddr>) -> Result<Vec<Self>, FabricError> {
        let library = library()?;
        let node = source.and_then(|ip| CString::new(ip.to_string()).ok());
        let (node, flags) =
            node.as_ref().map_or((ptr::null(), 0), |n| (n.as_ptr(), ffi::FI_SOURCE));
        let mut list = ptr::null_mut();
        // SAFETY: an empty entry has all its parts. The list is read before it is freed.
        unsafe {
            let owner = Self::copy(ptr::null(), library);
            let hints = &mut *owner.as_ptr();
            hints.caps = ffi::FI_MSG | ffi::FI_RMA | ffi::FI_REMOTE_COMM;
            hints.mode = ffi::FI_CONTEXT | ffi::FI_CONTEXT2;
            (*hints.ep_attr).type_ = ffi::FI_EP_RDM;
            (*hints.domain_attr).threading = ffi::FI_THREAD_SAFE;
            (*hints.domain_attr).mr_mode = MR_MODES as i32;
            (*hints.tx_attr).op_flags = ffi::FI_DELIVERY_COMPLETE;
            (*hints.tx_attr).msg_order = ffi::FI_ORDER_SAS;
            (*hints.rx_attr).msg_order = ffi::FI_ORDER_SAS;
            match (library.fi_getinfo)(ffi::API_VERSION, node, ptr::null(), flags, hints, &mut list)
            {
                status if status == -(ffi::FI_ENODATA as i32) => return Ok(Vec::new()),
                status => {
                    check(status).map_err(crate::error::cannot("list libfabric's providers"))?
                }
            };
            let entries = iter::successors(list.as_ref(), |entry| entry.next.as_ref());
            let found = entries.map(|entry| Self::copy(entry, library)).collect();
            (library.fi_freeinfo)(list);
            Ok(found)
        }
    }

    pub fn as_ptr(&self) -> *mut ffi::fi_info {
        self.raw.as_ptr()
    }

    pub fn facts(&self) -> Facts {
        // SAFETY: an entry has all its parts, and its names are C strings.
        unsafe {
            let info = self.raw.as_ref();
            let domain = &*info.domain_attr;
            Facts {
                provider: text((*info.fabric_attr).prov_name),
                device: text(domain.name),
                address_format: info.addr_format,
                mr_mode: domain.mr_mode as u64,
                key_bytes: domain.mr_key_size,
                max_message: (*info.ep_attr).max_msg_size,
                send_queue: (*info.tx_attr).size,
            }
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: this is the copy that `copy` made.
        unsafe { (self.library.fi_freeinfo)(self.as_ptr()) }
    }
}

/// What transom needs to know of an [`Info`].
pub(super) struct Facts {
    /// Such as `verbs;ofi_rxm`: the core provider, and then any layered on it.
    pub provider: String,
    pub device: String,
    pub address_format: u32,
    mr_mode: u64,
    pub key_bytes: usize,
    pub max_message: usize,
    pub send_queue: usize,
}

impl Facts {
    pub fn needs(&self, mr_mode: u64) -> bool {
        self.mr_mode & mr_mode == mr_mode
    }

    pub fn core(&self) -> &str {
        self.provider.split(';').next().unwrap_or_default()
    }
}
