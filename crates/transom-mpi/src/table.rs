//! Maps the host's handles to our objects, with no lock on the way to one that is there.
//!
//! A handle keeps the slot that it was given until it is removed, and MPI forbids using a handle
//! while it is being freed. So a reader that finds its key can trust the value beside it, and
//! never looks at another handle's. Handles that find no free slot live in the locked map alone.

use std::collections::hash_map::Entry;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use rustc_hash::{FxBuildHasher, FxHashMap};

use transom_shm::BriefLock;

use crate::Handle;

/// How many neighbouring slots a handle may take.
const PROBES: usize = 8;

struct Slot<T> {
    /// The handle's complement, so that 0 is free and matches none.
    key: AtomicUsize,
    value: AtomicPtr<T>,
}

/// `SLOTS` is a power of two.
pub(crate) struct Table<T, const SLOTS: usize> {
    slots: [Slot<T>; SLOTS],
    all: BriefLock<FxHashMap<Handle, Arc<T>>>,
    /// Whether any handle has ever found no slot. Until then a miss needs no lock either.
    spilled: AtomicBool,
}

impl<T, const SLOTS: usize> Table<T, SLOTS> {
    pub const fn new() -> Self {
        Self {
            slots: [const { Slot { key: AtomicUsize::new(0), value: AtomicPtr::new(ptr::null_mut()) } };
                SLOTS],
            all: BriefLock::new(FxHashMap::with_hasher(FxBuildHasher)),
            spilled: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    fn slot(&self, handle: Handle, probe: usize) -> &Slot<T> {
        let home = (handle.bits() as u32).wrapping_mul(0x9e37_79b1) >> (32 - SLOTS.ilog2());
        &self.slots[(home as usize + probe) % SLOTS]
    }

    fn slot_with(&self, handle: Handle, key: usize) -> Option<&Slot<T>> {
        (0..PROBES).map(|probe| self.slot(handle, probe)).find(|slot| slot.key.load(Acquire) == key)
    }

    /// The handle's object, which lasts as long as the handle does.
    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<&T> {
        let home = self.slot(handle, 0);
        if home.key.load(Acquire) != !handle.bits() {
            return self.search(handle);
        }
        // SAFETY: the value was stored before the key, and `all` owns it until the handle is
        // freed, which a `Handle` promises does not happen while it is in use.
        Some(unsafe { &*home.value.load(Relaxed) })
    }

    #[cold]
    fn search(&self, handle: Handle) -> Option<&T> {
        let value = match self.slot_with(handle, !handle.bits()) {
            Some(slot) => slot.value.load(Relaxed),
            None if self.spilled.load(Acquire) => Arc::as_ptr(self.all.lock().get(&handle)?),
            None => return None,
        };
        // SAFETY: as in `get`.
        Some(unsafe { &*value })
    }

    /// Enters `value`, unless another thread was first. Returns whether it did.
    pub fn insert(&self, handle: Handle, value: T) -> bool {
        let mut all = self.all.lock();
        let Entry::Vacant(entry) = all.entry(handle) else { return false };
        let value = Arc::as_ptr(entry.insert(Arc::new(value)));
        if let Some(slot) = self.slot_with(handle, 0) {
            slot.value.store(value.cast_mut(), Relaxed);
            slot.key.store(!handle.bits(), Release);
        } else {
            self.spilled.store(true, Release);
        }
        true
    }

    /// Takes out the object of a handle that is being freed.
    pub fn remove(&self, handle: Handle) -> Option<T> {
        let mut all = self.all.lock();
        self.slot_with(handle, !handle.bits()).inspect(|slot| slot.key.store(0, Release));
        Arc::into_inner(all.remove(&handle)?)
    }

    pub fn handles(&self) -> Vec<Handle> {
        self.all.lock().keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_with_more_handles_than_slots_agrees_with_a_map() {
        let (table, mut model) = (Table::<u32, 16>::new(), FxHashMap::default());
        let mut random = fastrand::Rng::with_seed(5);
        for value in 0..20_000 {
            // SAFETY: no host sees it.
            let handle = unsafe { Handle::new(random.usize(..60) * 64) };
            assert_eq!(table.get(handle), model.get(&handle));
            if random.bool() {
                assert_eq!(
                    table.insert(handle, value),
                    *model.entry(handle).or_insert(value) == value
                );
            } else {
                assert_eq!(table.remove(handle), model.remove(&handle));
            }
        }
    }
}
