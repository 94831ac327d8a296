//! Orders this thread's direct stores before what follows a flush.
//!
//! On x86 a store can be passed only by a later load of the same thread, and the fence that
//! prevents that costs more than the rest of a small put. So there a flush does not fence: the
//! thread's next load through transom does, if it has stored since the last one.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence, fence};

use crate::thread;

const STORES_STAY_IN_ORDER: bool = cfg!(target_arch = "x86_64");

/// What a thread has stored since its last fence, unless that is the one element at an address.
const NOTHING: usize = 0;
const ANYTHING: usize = usize::MAX;

/// Call when writing a target's memory.
#[inline(always)]
pub fn note_store() {
    if STORES_STAY_IN_ORDER {
        thread::with(|this| this.stored.set(ANYTHING));
    }
}

/// Call to complete such writes.
#[inline(always)]
pub fn flush() {
    if STORES_STAY_IN_ORDER { compiler_fence(SeqCst) } else { fence(SeqCst) }
}

/// Call before reading window memory with no atomic update in between.
#[inline(always)]
pub fn before_load() {
    if STORES_STAY_IN_ORDER && thread::with(|this| this.stored.get()) != NOTHING {
        thread::with(|this| this.stored.set(NOTHING));
        fence(SeqCst);
    }
}

/// Call before reading and then writing the element `at`, under a lock. Taking that was a fence,
/// unless it is `leased`. A load cannot pass a store to the same place, so that needs none.
#[inline(always)]
pub fn before_update(at: *const u8, leased: bool) {
    if STORES_STAY_IN_ORDER {
        let stored = thread::with(|this| this.stored.replace(at.addr()));
        // This mostly goes with a fence, here or in the lock, beside which a jump costs nothing.
        if stored != at.addr() {
            std::hint::cold_path();
            if leased && stored != NOTHING {
                fence(SeqCst);
            }
        }
    }
}
