//! One job's domain, its endpoints and its registered memory.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use transom_core::RemoteAddr;
use transom_ofi_sys as ffi;
use transom_shm::Segment;

use super::raw::{Facts, Info, Owned, check, error, library};
use crate::error::cannot;
use crate::queued::cannot_pin;
use crate::{FabricError, Region, Registrar, Registration};

/// An endpoint's address, padded with zeroes: room for every provider's, in any format.
pub(super) type Name = [u64; 32];

pub(super) struct Domain {
    raw: Owned<ffi::fid_domain>,
    fabric: Owned<ffi::fid_fabric>,
    info: Info,
    pub facts: Facts,
    /// The key to ask for next, where the provider lets us choose. None is used twice.
    next_key: AtomicU64,
}

impl Domain {
    pub fn open(info: Info) -> Result<Self, FabricError> {
        let (open_fabric, none) = (library()?.fi_fabric, ptr::null_mut());
        // SAFETY: `info` is whole, and the fabric is dropped after the domain.
        let (raw, fabric) = unsafe {
            let fabric = Owned::new(|out| open_fabric((*info.as_ptr()).fabric_attr, out, none))
                .map_err(cannot("open a libfabric fabric"))?;
            (Owned::new(|out| ffi::fi_domain(fabric.as_ptr(), info.as_ptr(), out, none)), fabric)
        };
        let raw = raw.map_err(cannot("open a libfabric domain"))?;
        Ok(Self { raw, fabric, facts: info.facts(), info, next_key: AtomicU64::new(1) })
    }
}

/// An endpoint with its own completion queue and address table.
pub(super) struct Endpoint {
    pub raw: Owned<ffi::fid_ep>,
    cq: Owned<ffi::fid_cq>,
    av: Owned<ffi::fid_av>,
    /// The queue's descriptor, unless the provider can only be polled.
    wait: Option<RawFd>,
    domain: Arc<Domain>,
}

impl Endpoint {
    /// Opens an endpoint that will have at most `requests` outstanding.
    pub fn open(domain: &Arc<Domain>, requests: usize) -> io::Result<Self> {
        let (parent, none) = (domain.raw.as_ptr(), ptr::null_mut());
        let mut av_attributes = ffi::fi_av_attr { count: 2, ..Default::default() };
        let format = ffi::FI_CQ_FORMAT_MSG;
        let cq_attributes =
            |wait_obj| ffi::fi_cq_attr { size: requests, format, wait_obj, ..Default::default() };
        // SAFETY: `domain` keeps the parent open, and the endpoint is closed before the queue and
        // the table. `FI_GETWAIT` on a queue with `FI_WAIT_FD` writes a descriptor.
        unsafe {
            let open_cq = |wait| {
                Owned::new(|out| ffi::fi_cq_open(parent, &mut cq_attributes(wait), out, none))
            };
            let cq = open_cq(ffi::FI_WAIT_FD).or_else(|_| open_cq(ffi::FI_WAIT_NONE))?;
            let av = Owned::new(|out| ffi::fi_av_open(parent, &mut av_attributes, out, none))?;
            let raw = Owned::new(|out| ffi::fi_endpoint(parent, domain.info.as_ptr(), out, none))?;
            check(ffi::fi_ep_bind(raw.as_ptr(), av.fid(), 0))?;
            check(ffi::fi_ep_bind(raw.as_ptr(), cq.fid(), ffi::FI_SEND | ffi::FI_RECV))?;
            check(ffi::fi_enable(raw.as_ptr()))?;
            let mut fd: RawFd = -1;
            let waits =
                ffi::fi_control(cq.fid(), ffi::FI_GETWAIT as i32, (&raw mut fd).cast()) == 0;
            Ok(Self { raw, cq, av, wait: waits.then_some(fd), domain: domain.clone() })
        }
    }

    pub fn name(&self) -> io::Result<Name> {
        let (mut name, mut len) = (Name::default(), size_of::<Name>());
        // SAFETY: the buffer has the length given.
        check(unsafe { ffi::fi_getname(self.raw.fid(), name.as_mut_ptr().cast(), &mut len) })?;
        Ok(name)
    }

    /// Makes the endpoint with this name reachable.
    pub fn learn(&self, name: &Name) -> io::Result<ffi::fi_addr_t> {
        let (mut address, av, name) = (0, self.av.as_ptr(), name.as_ptr().cast());
        // SAFETY: a name is longer than any provider's address.
        match check(unsafe { ffi::fi_av_insert(av, name, 1, &mut address, 0, ptr::null_mut()) })? {
            1 => Ok(address),
            _ => Err(io::ErrorKind::AddrNotAvailable.into()),
        }
    }

    /// Drives the provider, and returns the completions that it puts in `room`.
    pub fn poll<'a>(
        &self,
        room: &'a mut [MaybeUninit<ffi::fi_cq_msg_entry>],
    ) -> io::Result<&'a [ffi::fi_cq_msg_entry]> {
        let cq = self.cq.as_ptr();
        // SAFETY: the queue was opened with this format, and fills as many entries as it says.
        unsafe {
            let status = ffi::fi_cq_read(cq, room.as_mut_ptr().cast(), room.len());
            if status == -(ffi::FI_EAGAIN as isize) {
                return Ok(&[]);
            }
            if status == -(ffi::FI_EAVAIL as isize) {
                let mut failure = ffi::fi_cq_err_entry::default();
                check(ffi::fi_cq_readerr(cq, &mut failure, 0))?;
                return Err(error(failure.err.unsigned_abs().into()));
            }
            Ok(room[..check(status)?].assume_init_ref())
        }
    }

    pub fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the descriptor is open for as long as the queue.
        self.wait.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// Prepares to sleep, or returns `false` if the provider has work.
    pub fn arm(&self) -> bool {
        // SAFETY: the queue belongs to this fabric.
        let try_wait =
            || unsafe { ffi::fi_trywait(self.domain.fabric.as_ptr(), &mut self.cq.fid(), 1) };
        self.wait.is_none() || try_wait() != -(ffi::FI_EAGAIN as i32)
    }
}

/// Where memory is registered.
#[derive(Clone)]
pub(super) struct Memory {
    /// Under `FI_MR_ENDPOINT` a region is reached through one endpoint only, so all share this.
    pub target: Option<Arc<Endpoint>>,
    pub domain: Arc<Domain>,
}

pub(super) struct Pinned {
    raw: Owned<ffi::fid_mr>,
    pub memory: Memory,
}

impl Registration for Pinned {}

impl Pinned {
    /// What a request on a link's endpoint passes with this memory.
    pub fn descriptor(&self) -> *mut std::ffi::c_void {
        // SAFETY: the region is open.
        let descriptor = || unsafe { ffi::fi_mr_desc(self.raw.as_ptr()) };
        if self.memory.target.is_some() { ptr::null_mut() } else { descriptor() }
    }
}

impl Memory {
    /// Registers `segment` for `access`. A segment is wholly mapped and its pages never change,
    /// which is all that `FI_MR_ALLOCATED` and `FI_MR_MMU_NOTIFY` ask.
    pub fn pin(&self, segment: Arc<Segment>, access: u64) -> Result<Arc<Region>, FabricError> {
        let Domain { raw: domain, facts, next_key, .. } = &*self.domain;
        let (base, len) = (segment.as_ptr(), segment.size());
        let wanted = next_key.fetch_add(1, Ordering::Relaxed);
        let register = || {
            if !facts.needs(ffi::FI_MR_PROV_KEY) && wanted.ilog(256) as usize >= facts.key_bytes {
                return Err(io::Error::other("this job has used up the provider's keys"));
            }
            let (domain, base, none) = (domain.as_ptr(), base.cast(), ptr::null_mut());
            // SAFETY: the range is the segment's, and a region drops its registration before
            // its segment. `Pinned` keeps the domain and the endpoint.
            unsafe {
                let raw = Owned::new(|out| {
                    ffi::fi_mr_reg(domain, base, len, access, 0, wanted, 0, out, none)
                })?;
                if let Some(target) =
                    self.target.as_ref().filter(|_| facts.needs(ffi::FI_MR_ENDPOINT))
                {
                    check(ffi::fi_mr_bind(raw.as_ptr(), target.raw.fid(), 0))?;
                    check(ffi::fi_mr_enable(raw.as_ptr()))?;
                }
                Ok((ffi::fi_mr_key(raw.as_ptr()), raw))
            }
        };
        let (key, raw) = register().map_err(|error| cannot_pin("register memory", len, error))?;
        let addr = if facts.needs(ffi::FI_MR_VIRT_ADDR) { base.addr() as u64 } else { 0 };
        let registration = Box::new(Pinned { raw, memory: self.clone() });
        Ok(Arc::new(Region { registration, segment, remote: RemoteAddr { addr, key } }))
    }
}

impl Registrar for Memory {
    fn register(&self, segment: Arc<Segment>) -> Result<Arc<Region>, FabricError> {
        self.pin(segment, ffi::FI_READ | ffi::FI_WRITE | ffi::FI_REMOTE_READ | ffi::FI_REMOTE_WRITE)
    }
}
