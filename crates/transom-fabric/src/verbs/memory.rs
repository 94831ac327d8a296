//! Registered memory.
//!
//! A device reuses keys, so each region also gets device addresses that this process never
//! gives out again. A stale key then meets only addresses outside its region.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ibverbs_sys::{self as ffi, ibv_access_flags as Access};
use transom_core::RemoteAddr;
use transom_shm::Segment;

use super::raw::{Domain, Owned};
use crate::queued::cannot_pin;
use crate::{FabricError, Region, Registrar, Registration};

/// Device and virtual addresses agree modulo this, so that the device can map huge pages.
const HUGE_PAGE: u64 = 2 << 20;

static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(HUGE_PAGE);

pub(super) struct Pinned {
    _raw: Owned<ffi::ibv_mr>,
    pub domain: Arc<Domain>,
    pub lkey: u32,
}

impl Registration for Pinned {}

/// Registers `segment` for the device to read and write, with `remote` access besides.
pub(super) fn pin(
    domain: &Arc<Domain>,
    segment: Arc<Segment>,
    remote: Access,
) -> Result<Arc<Region>, FabricError> {
    let (base, len) = (segment.as_ptr(), segment.size());
    let skew = base.addr() as u64 % HUGE_PAGE;
    let span = (skew + len as u64).next_multiple_of(HUGE_PAGE);
    let addr = NEXT_ADDRESS.fetch_add(span, Ordering::Relaxed) + skew;
    // No relaxed ordering: with it, a read would not prove that earlier writes have landed.
    let access = Access::IBV_ACCESS_LOCAL_WRITE | remote;
    // SAFETY: the range is the segment's, and a region drops its registration before its
    // segment. `Pinned` keeps the domain.
    let raw = unsafe {
        let mr = ffi::ibv_reg_mr_iova2(domain.pd.as_ptr(), base.cast(), len, addr, access.0);
        Owned::new(mr, ffi::ibv_dereg_mr)
    };
    let raw = raw.map_err(|error| cannot_pin("register memory", len, error))?;
    // SAFETY: the registration is live, and its keys never change.
    let ffi::ibv_mr { lkey, rkey, .. } = unsafe { *raw.as_ptr() };
    let registration = Box::new(Pinned { _raw: raw, domain: domain.clone(), lkey });
    Ok(Arc::new(Region { registration, segment, remote: RemoteAddr { addr, key: rkey.into() } }))
}

impl Registrar for Arc<Domain> {
    fn register(&self, segment: Arc<Segment>) -> Result<Arc<Region>, FabricError> {
        pin(self, segment, Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_READ)
    }
}
