//! A mutex for what one thread of a process uses nearly all the time.

use std::time::Duration;

use lock_api::{GuardNoSend, RawMutex};
use transom_core::Rank;

use crate::latch::Latch;
use crate::recall::Reach;
use crate::{Pace, Paused};

/// How long a rival stays awake, and then how often it looks. A release wakes nobody.
const NAP: Duration = Duration::from_micros(100);

/// A mutex that costs its usual user no atomic update, and a rival a poll.
pub type BriefLock<T> = lock_api::Mutex<Brief, T>;

/// Holds a [`BriefLock`].
pub type BriefGuard<'a, T> = lock_api::MutexGuard<'a, Brief, T>;

/// The lock of a [`BriefLock`].
#[derive(Debug)]
pub struct Brief(Latch);

impl Brief {
    #[cold]
    fn contend(&self) {
        let mut pace = Pace::new(NAP);
        while self.try_lock().is_none() {
            if pace.pause() == Paused::Tired {
                std::thread::sleep(NAP);
            }
        }
    }
}

// SAFETY: a latch admits one writer at a time, and orders each turn after the last.
unsafe impl RawMutex for Brief {
    const INIT: Self = Self(Latch::new());
    type Guard = GuardNoSend;

    #[inline(always)]
    fn lock(&self) -> GuardNoSend {
        if self.try_lock().is_none() {
            self.contend();
        }
        GuardNoSend::new()
    }

    #[inline(always)]
    fn try_lock(&self) -> Option<GuardNoSend> {
        self.0.try_write(Rank(0), Reach::Process).map(|_| GuardNoSend::new())
    }

    #[inline(always)]
    unsafe fn unlock(&self, _: GuardNoSend) {
        self.0.end_write(true, Latch::clear);
    }

    fn is_locked(&self) -> bool {
        self.0.holders().0.is_some()
    }
}
