//! The memory that a job's ranks have shared on this node.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use transom_core::{Keys, SegmentId};
use transom_proto::{Cause, Refusal};
use transom_shm::{Segment, SegmentError};

use super::form::off_thread;
use crate::engine::Engine;
use crate::quota::{Charge, Ledger, Resource};

struct Entry {
    fd: Arc<OwnedFd>,
    _charges: Vec<Charge>,
}

pub(crate) struct Segments {
    /// Declared first, so that it lets go of the memory before the user's quota is refunded.
    engine: Option<Arc<Engine>>,
    entries: Mutex<HashMap<SegmentId, Entry>>,
    last_id: AtomicU32,
    ledger: Arc<Ledger>,
    uid: u32,
}

impl Segments {
    pub fn new(ledger: Arc<Ledger>, uid: u32, engine: Option<Arc<Engine>>) -> Self {
        Self { engine, entries: Mutex::default(), last_id: 0.into(), ledger, uid }
    }

    /// Keeps a sealed segment for the job's ranks, and registers it if there are other nodes.
    pub async fn share(self: &Arc<Self>, fd: OwnedFd) -> Result<(SegmentId, Keys), Refusal> {
        let mut charges = vec![self.ledger.charge(self.uid, Resource::Segments, 1)?];
        let segment = Segment::map(fd.as_fd()).map_err(|error| match error {
            SegmentError::Unsealed => Refusal::new(Cause::Invalid, error),
            _ => Refusal::new(Cause::Resources, error),
        })?;
        let next = |last: u32| last.checked_add(1);
        let last = self.last_id.try_update(Ordering::Relaxed, Ordering::Relaxed, next);
        let spent =
            |last| Refusal::new(Cause::Quota, format!("a job shares at most {last} segments"));
        let id = SegmentId(last.map_err(spent)? + 1);
        let keep = move |this: &Self, charges, keys| {
            this.entries.lock().insert(id, Entry { fd: Arc::new(fd), _charges: charges });
            Ok((id, keys))
        };
        let Some(engine) = self.engine.clone() else { return keep(self, charges, Keys::default()) };
        charges.push(self.ledger.charge(self.uid, Resource::PinnedBytes, segment.size() as u64)?);
        let this = self.clone();
        off_thread(move || {
            let keys = engine.add_segment(id, Arc::new(segment));
            keep(&this, charges, keys.map_err(|error| Refusal::new(Cause::Fabric, error))?)
        })
        .await
    }

    pub fn fetch(&self, id: SegmentId) -> Result<Arc<OwnedFd>, Refusal> {
        self.entries.lock().get(&id).map(|entry| entry.fd.clone()).ok_or_else(|| unknown(id))
    }

    pub async fn release(&self, id: SegmentId) -> Result<(), Refusal> {
        let entry = self.entries.lock().remove(&id).ok_or_else(|| unknown(id))?;
        let engine = self.engine.clone();
        // Closing the last descriptor frees every page.
        off_thread(move || {
            engine.inspect(|engine| engine.remove_segment(id));
            drop(entry);
            Ok(())
        })
        .await
    }
}

fn unknown(id: SegmentId) -> Refusal {
    Refusal::new(Cause::Invalid, format!("this job has no segment {id} on this node"))
}
