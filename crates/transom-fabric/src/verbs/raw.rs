//! Owners of libibverbs' objects. Each keeps its parents alive.

use std::ffi::{CStr, c_int};
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, slice};

use ibverbs_sys as ffi;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::{Gid, GidType};

/// An object of the library's, and the function that destroys it.
pub(super) struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs is thread safe, and ties no object to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned.
    ///
    /// # Safety
    ///
    /// `object` is null with `errno` set, or valid until `destroy`, which nothing else calls.
    /// Its parents must outlive the result.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        NonNull::new(object)
            .map(|object| Self(object, destroy))
            .ok_or_else(io::Error::last_os_error)
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        if let Err(error) = check(unsafe { self.1(self.as_ptr()) }) {
            tracing::error!("cannot destroy an {}: {error}", std::any::type_name::<T>());
        }
    }
}

/// Some verbs return the error number, and others -1 with `errno` set.
pub(super) fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An open device.
pub(super) struct Context {
    raw: Owned<ffi::ibv_context>,
    pub attributes: ffi::ibv_device_attr,
}

impl Context {
    pub fn open(name: &str) -> io::Result<Self> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = unsafe { ffi::ibv_get_device_list(&mut count) };
        if list.is_null() {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the list holds `count` devices, each with a name, until it is freed. A
        // device that has been opened stays valid after that.
        let raw = unsafe {
            let named = |&&device: &&_| {
                CStr::from_ptr(ffi::ibv_get_device_name(device)).to_bytes() == name.as_bytes()
            };
            let raw = match slice::from_raw_parts(list, count as usize).iter().find(named) {
                None => Err(io::Error::other(
                    "libibverbs cannot see it; install its provider (ibverbs-providers), \
                     load ib_uverbs, and give containers /dev/infiniband",
                )),
                Some(&device) if (*device).transport_type != ffi::IBV_TRANSPORT_IB => {
                    Err(io::Error::other("it is not InfiniBand or RoCE; try the ofi fabric"))
                }
                Some(&device) => Owned::new(ffi::ibv_open_device(device), ffi::ibv_close_device),
            };
            ffi::ibv_free_device_list(list);
            raw?
        };
        let mut attributes = ffi::ibv_device_attr::default();
        // SAFETY: the context is open, and the attributes are writable.
        check(unsafe { ffi::ibv_query_device(raw.as_ptr(), &mut attributes) })?;
        let context = Self { raw, attributes };
        fcntl_setfl(context.async_fd(), OFlags::NONBLOCK)?;
        Ok(context)
    }

    pub fn as_ptr(&self) -> *mut ffi::ibv_context {
        self.raw.as_ptr()
    }

    /// The provider's posting and polling calls, which C reaches through inline functions.
    pub fn ops(&self) -> &ffi::ibv_context_ops {
        // SAFETY: the table is filled when the context is opened, and then left alone.
        unsafe { &(*self.as_ptr()).ops }
    }

    pub fn async_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).async_fd) }
    }

    pub fn port(&self, port: u8) -> io::Result<ffi::ibv_port_attr> {
        let mut attributes = ffi::ibv_port_attr::default();
        let prefix = ptr::from_mut(&mut attributes).cast();
        // SAFETY: the exported function fills a prefix of `ibv_port_attr`, up to `flags`.
        check(unsafe { ffi::ibv_query_port(self.as_ptr(), port, prefix) })?;
        Ok(attributes)
    }

    /// An entry of the port's GID table, unless the slot is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let mut entry = ffi::ibv_gid_entry::default();
        let (context, size) = (self.as_ptr(), size_of_val(&entry));
        // SAFETY: the entry is writable and has the size given. Any bits are a GID.
        let address = unsafe {
            check(ffi::_ibv_query_gid_ex(context, port.into(), index.into(), &mut entry, 0, size))
                .map(|()| Ipv6Addr::from(entry.gid.raw))
        };
        let kind = match entry.gid_type {
            ffi::IBV_GID_TYPE_IB => GidType::InfiniBand,
            ffi::IBV_GID_TYPE_ROCE_V1 => GidType::RoceV1,
            _ => GidType::RoceV2,
        };
        Some(Gid { index, kind, address: address.ok()? })
    }

    pub fn pkey(&self, port: u8, index: u16) -> io::Result<u16> {
        let mut pkey = 0;
        // SAFETY: the context is open, and `pkey` is writable.
        check(unsafe { ffi::ibv_query_pkey(self.as_ptr(), port, index.into(), &mut pkey) })?;
        Ok(u16::from_be(pkey))
    }

    /// The next asynchronous event, if there is one.
    pub fn next_event(&self) -> Option<AsyncEvent> {
        let mut event = ffi::ibv_async_event::default();
        // SAFETY: the context is open, and the event is writable.
        check(unsafe { ffi::ibv_get_async_event(self.as_ptr(), &mut event) }).ok()?;
        // SAFETY: the event's type says which member is set, and a queue pair cannot be
        // destroyed until its event is acknowledged. Names are static strings.
        unsafe {
            let subject = match event.event_type {
                ffi::IBV_EVENT_QP_FATAL
                | ffi::IBV_EVENT_QP_REQ_ERR
                | ffi::IBV_EVENT_QP_ACCESS_ERR => {
                    Subject::FailedPair((*event.element.qp).qp_context.addr() as u64)
                }
                ffi::IBV_EVENT_DEVICE_FATAL | ffi::IBV_EVENT_CQ_ERR => Subject::FailedDevice,
                ffi::IBV_EVENT_PORT_ERR => Subject::FailedPort(event.element.port_num as u8),
                ffi::IBV_EVENT_PORT_ACTIVE
                | ffi::IBV_EVENT_LID_CHANGE
                | ffi::IBV_EVENT_PKEY_CHANGE
                | ffi::IBV_EVENT_GID_CHANGE => Subject::ChangedPort(event.element.port_num as u8),
                _ => Subject::Other,
            };
            let name = CStr::from_ptr(ffi::ibv_event_type_str(event.event_type));
            ffi::ibv_ack_async_event(&mut event);
            Some(AsyncEvent { subject, name: name.to_string_lossy().into() })
        }
    }
}

pub(super) struct AsyncEvent {
    pub subject: Subject,
    pub name: String,
}

pub(super) enum Subject {
    /// Holds the tag given to [`QueuePair::new`].
    FailedPair(u64),
    FailedPort(u8),
    FailedDevice,
    ChangedPort(u8),
    Other,
}

/// One job's protection domain and completion channel.
pub(super) struct Domain {
    pub pd: Owned<ffi::ibv_pd>,
    pub channel: Owned<ffi::ibv_comp_channel>,
    pub context: Context,
}

impl Domain {
    pub fn new(context: Context) -> io::Result<Self> {
        let raw = context.as_ptr();
        // SAFETY: the context is open, and is dropped after both objects.
        let (pd, channel) = unsafe {
            (
                Owned::new(ffi::ibv_alloc_pd(raw), ffi::ibv_dealloc_pd)?,
                Owned::new(ffi::ibv_create_comp_channel(raw), ffi::ibv_destroy_comp_channel)?,
            )
        };
        let domain = Self { pd, channel, context };
        fcntl_setfl(domain.channel_fd(), OFlags::NONBLOCK)?;
        Ok(domain)
    }

    pub fn channel_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// Discards one notification from the channel, if it has any.
    pub fn clear_notification(&self) {
        let (mut cq, mut tag) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is open, and the queue named lives until it is acknowledged.
        unsafe {
            if ffi::ibv_get_cq_event(self.channel.as_ptr(), &mut cq, &mut tag) == 0 {
                ffi::ibv_ack_cq_events(cq, 1);
            }
        }
    }
}

pub(super) struct CompletionQueue {
    raw: Owned<ffi::ibv_cq>,
    domain: Arc<Domain>,
}

impl CompletionQueue {
    pub fn new(domain: &Arc<Domain>, entries: usize) -> io::Result<Self> {
        let (context, channel) = (domain.context.as_ptr(), domain.channel.as_ptr());
        // SAFETY: the context and the channel are open, and `domain` keeps them so.
        let raw = unsafe {
            let cq = ffi::ibv_create_cq(context, entries as c_int, ptr::null_mut(), channel, 0);
            Owned::new(cq, ffi::ibv_destroy_cq)?
        };
        Ok(Self { raw, domain: domain.clone() })
    }

    /// Appends up to `most` completions, and returns how many.
    pub fn poll(&self, into: &mut Vec<ffi::ibv_wc>, most: usize) -> io::Result<usize> {
        let poll = self.domain.context.ops().poll_cq.expect("every provider polls");
        into.reserve(most);
        let spare = into.spare_capacity_mut().as_mut_ptr().cast();
        // SAFETY: there is room for `most` entries.
        let count = unsafe { poll(self.raw.as_ptr(), most as c_int, spare) };
        let count = usize::try_from(count).map_err(io::Error::other)?;
        // SAFETY: that many entries have been written.
        unsafe { into.set_len(into.len() + count) };
        Ok(count)
    }

    /// Asks for a notification of the next completion.
    pub fn notify(&self) -> io::Result<()> {
        let notify = self.domain.context.ops().req_notify_cq.expect("every provider notifies");
        // SAFETY: the queue is open.
        check(unsafe { notify(self.raw.as_ptr(), 0) })
    }
}

/// A reliable, connected queue pair.
pub(super) struct QueuePair {
    raw: Owned<ffi::ibv_qp>,
    cq: Arc<CompletionQueue>,
    /// What the device granted, which may be more than was asked.
    pub granted: ffi::ibv_qp_cap,
}

impl QueuePair {
    pub fn new(cq: &Arc<CompletionQueue>, cap: ffi::ibv_qp_cap, tag: u64) -> io::Result<Self> {
        let mut attributes = ffi::ibv_qp_init_attr {
            qp_context: ptr::without_provenance_mut(tag as usize),
            send_cq: cq.raw.as_ptr(),
            recv_cq: cq.raw.as_ptr(),
            cap,
            qp_type: ffi::ibv_qp_type::IBV_QPT_RC,
            ..Default::default()
        };
        let pd = cq.domain.pd.as_ptr();
        // SAFETY: the domain and the completion queue are open, and `cq` keeps them so.
        let raw =
            unsafe { Owned::new(ffi::ibv_create_qp(pd, &mut attributes), ffi::ibv_destroy_qp)? };
        Ok(Self { raw, cq: cq.clone(), granted: attributes.cap })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is open, and its number never changes.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    pub fn modify(&self, mut to: ffi::ibv_qp_attr, mask: ffi::ibv_qp_attr_mask) -> io::Result<()> {
        // SAFETY: the pair is open, and the attributes hold no pointers.
        check(unsafe { ffi::ibv_modify_qp(self.raw.as_ptr(), &mut to, mask.0 as c_int) })
    }

    /// Posts the requests as one chain.
    ///
    /// # Safety
    ///
    /// Their gather lists must be valid now, and the memory that those name until the
    /// requests complete or the pair is dropped.
    pub unsafe fn post_send(&self, chain: &mut [ffi::ibv_send_wr]) -> io::Result<()> {
        let post = self.cq.domain.context.ops().post_send.expect("every provider posts");
        let (first, len) = (chain.as_mut_ptr(), chain.len());
        if len == 0 {
            return Ok(());
        }
        // SAFETY: every index is in the slice. The caller vouches for the rest.
        unsafe {
            (1..len).for_each(|next| (*first.add(next - 1)).next = first.add(next));
            check(post(self.raw.as_ptr(), first, &mut ptr::null_mut()))
        }
    }

    /// Posts one receive.
    ///
    /// # Safety
    ///
    /// The device may write `into` until the request completes or the pair is dropped.
    pub unsafe fn post_receive(&self, wr_id: u64, mut into: ffi::ibv_sge) -> io::Result<()> {
        let post = self.cq.domain.context.ops().post_recv.expect("every provider posts");
        let mut request =
            ffi::ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &mut into, num_sge: 1 };
        // SAFETY: the request outlives the call, and the caller vouches for the memory.
        check(unsafe { post(self.raw.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }
}

pub(super) fn status_name(status: ffi::ibv_wc_status::Type) -> String {
    // SAFETY: any status gives a static string.
    unsafe { CStr::from_ptr(ffi::ibv_wc_status_str(status)) }.to_string_lossy().into()
}
