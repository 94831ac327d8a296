//! Registered memory for fabrics whose "device" is the CPU.
//!
//! A key is never issued twice in a process, so a stale one reaches nothing. Peers' bytes
//! move only under the table's lock, so none moves after a region's drop has returned.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use transom_core::RemoteAddr;
use transom_shm::Segment;

use crate::{FabricError, Region, Registrar, Registration};

static NEXT_KEY: AtomicU64 = AtomicU64::new(1);

type Table = BTreeMap<u64, Arc<Segment>>;

/// The segments that one fabric's peers may reach. Addresses are offsets.
#[derive(Clone, Default)]
pub(crate) struct Exposed(Arc<RwLock<Table>>);

/// Keeps every region registered. Dropping a [`Region`] while holding one would deadlock.
pub(crate) struct Held<'a>(RwLockReadGuard<'a, Table>);

impl Exposed {
    pub(crate) fn hold(&self) -> Held<'_> {
        Held(self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Refuses a region of another fabric, as a device would.
    pub(crate) fn check_own(&self, region: &Region) -> Result<(), FabricError> {
        region.record(|entry: &Entry| Arc::ptr_eq(&entry.table.0, &self.0)).map(drop)
    }

    fn edit(&self) -> RwLockWriteGuard<'_, Table> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Held<'_> {
    /// The address of `len` registered bytes, valid while `self` lives.
    pub(crate) fn find(&self, at: RemoteAddr, len: usize) -> Result<*mut u8, FabricError> {
        let found = || self.0.get(&at.key)?.range(at.addr.try_into().ok()?, len);
        found().ok_or(FabricError::RemoteRange { at, len })
    }
}

impl Registrar for Exposed {
    fn register(&self, segment: Arc<Segment>) -> Result<Arc<Region>, FabricError> {
        let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        self.edit().insert(key, segment.clone());
        let registration = Box::new(Entry { table: self.clone(), key });
        Ok(Arc::new(Region { registration, segment, remote: RemoteAddr { addr: 0, key } }))
    }
}

struct Entry {
    table: Exposed,
    key: u64,
}

impl Registration for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        self.table.edit().remove(&self.key);
    }
}
