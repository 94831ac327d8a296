//! Lets a thread sleep without missing an event.
//!
//! The ringer publishes its event, then reads the bell. The sleeper arms the bell, then
//! looks for events. Each puts a `SeqCst` fence between its two steps, so at least one
//! sees the other's write. The worst case is one needless wakeup.
//!
//! The word counts rings as well, so several threads can sleep on one bell.

use std::time::Duration;

use crate::shared::Atomics;
use crate::sync::{AcqRel, AtomicU32, AtomicU64, Relaxed, SeqCst, fence};

/// A word that is odd while someone may be asleep on it.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Doorbell(AtomicU32);

// SAFETY: one atomic.
unsafe impl Atomics for Doorbell {}

/// Proof that a bell was armed, and when.
#[derive(Clone, Copy, Debug)]
pub struct Armed(u32);

impl Doorbell {
    /// Announces a sleep. Look for events once more before taking it.
    pub fn arm(&self) -> Armed {
        let armed = self.0.fetch_or(1, AcqRel) | 1;
        fence(SeqCst);
        Armed(armed)
    }

    /// Disarms the bell, and returns whether it was armed. The caller has fenced since
    /// publishing its event, and on `true` must wake the sleepers.
    #[inline]
    pub fn disarm(&self) -> bool {
        let word = self.0.load(Relaxed);
        // If the exchange fails, another ringer has taken on the waking.
        word % 2 == 1
            && self.0.compare_exchange(word, word.wrapping_add(1), AcqRel, Relaxed).is_ok()
    }

    /// Whether the bell has rung since it was armed.
    pub fn has_rung(&self, armed: Armed) -> bool {
        self.0.load(Relaxed) != armed.0
    }

    /// Wakes the threads in [`Doorbell::sleep`], if there may be any.
    #[inline]
    pub fn ring(&self) {
        fence(SeqCst);
        if self.disarm() {
            futex::wake(&self.0);
        }
    }

    /// Sleeps until the bell has rung since `armed`, or for `limit`. May return early.
    pub fn sleep(&self, armed: Armed, limit: Option<Duration>) {
        futex::wait(&self.0, armed.0, limit);
    }
}

#[cfg(not(loom))]
mod futex {
    use rustix::thread::futex::{self, Flags};

    use super::{AtomicU32, Duration};

    pub fn wake(word: &AtomicU32) {
        // Fails only for an unmapped word.
        let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
    }

    pub fn wait(word: &AtomicU32, value: u32, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| limit.try_into().ok());
        // A changed word, a signal and the time limit all mean "look again".
        let _ = futex::wait(word, Flags::empty(), value, limit.as_ref());
    }
}

#[cfg(loom)]
mod futex {
    use super::{AtomicU32, Duration, Relaxed};

    pub fn wake(_: &AtomicU32) {}

    pub fn wait(word: &AtomicU32, value: u32, _: Option<Duration>) {
        while word.load(Relaxed) == value {
            loom::thread::yield_now();
        }
    }
}

/// Whose bells to ring when some shared words change: a bit for each party, modulo 64.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Watchers(AtomicU64);

impl Watchers {
    /// Asks for one ring at the next change. Call it after arming and before looking again.
    pub fn add(&self, party: usize) {
        self.0.fetch_or(1 << (party % 64), AcqRel);
        fence(SeqCst);
    }

    /// Takes the bits of those who asked. The caller has fenced since making its change.
    #[inline]
    pub fn take(&self) -> u64 {
        if self.0.load(Relaxed) == 0 { 0 } else { self.0.swap(0, AcqRel) }
    }
}
