//! The job's memory on this node, registered with every rail.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use transom_core::wire::Malformed;
use transom_core::{Keys, SegmentId};
use transom_fabric::{FabricError, Region, Registrar};
use transom_shm::Segment;

/// One segment's region on each rail.
pub(super) type Regions = Arc<[Arc<Region>]>;

/// The table of registered segments. The control plane fills it and the engine reads it.
pub struct Segments {
    registrars: Vec<Arc<dyn Registrar>>,
    table: Mutex<FxHashMap<SegmentId, Regions>>,
}

impl Segments {
    pub(super) fn new(registrars: Vec<Arc<dyn Registrar>>) -> Self {
        Self { registrars, table: Mutex::default() }
    }

    fn table(&self) -> MutexGuard<'_, FxHashMap<SegmentId, Regions>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn register(&self, segment: &Arc<Segment>) -> Result<Regions, FabricError> {
        self.registrars.iter().map(|registrar| registrar.register(segment.clone())).collect()
    }

    /// Opens a segment to other nodes. Blocks while its pages are pinned.
    pub fn add(&self, id: SegmentId, segment: &Arc<Segment>) -> Result<Keys, FabricError> {
        let (regions, mut keys) = (self.register(segment)?, Keys::default());
        keys.iter_mut().zip(&*regions).for_each(|(key, region)| *key = region.remote);
        self.table().insert(id, regions);
        Ok(keys)
    }

    /// Closes a segment, as soon as no transfer is using it.
    pub fn remove(&self, id: SegmentId) {
        let removed = self.table().remove(&id);
        // Deregistering is slow, so it happens with the table unlocked.
        drop(removed);
    }

    pub(super) fn regions(&self, id: SegmentId) -> Result<Regions, Malformed> {
        self.table().get(&id).cloned().ok_or(Malformed("an unknown segment"))
    }

    pub(super) fn memory(&self, id: SegmentId) -> Result<Arc<Segment>, Malformed> {
        let regions = self.regions(id)?;
        Ok(regions.first().ok_or(Malformed("a segment on a node with no rail"))?.segment.clone())
    }
}
