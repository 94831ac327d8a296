//! Counts one rank's waits and batches where its agent can read them.

use std::time::Duration;

use crate::Shared;
use crate::sync::{AtomicU64, Relaxed};

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// The other ranks to reach a fence.
    Fence,
    /// The other ranks to reach any other collective call, or to send their part of it.
    Collective,
    /// A lock.
    Lock,
    /// A target to post.
    Post,
    /// An origin to complete.
    Complete,
    /// Operations to take effect.
    Flush,
    /// A signal.
    Signal,
    /// Room or credit to send more.
    Backpressure,
}

impl WaitKind {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Fence,
        Self::Collective,
        Self::Lock,
        Self::Post,
        Self::Complete,
        Self::Flush,
        Self::Signal,
        Self::Backpressure,
    ];

    /// The name in metrics.
    pub fn name(self) -> &'static str {
        ["fence", "collective", "lock", "post", "complete", "flush", "signal", "backpressure"]
            [self as usize]
    }
}

const CLASSES: usize = Waits::LIMITS.len() + 1;

/// The waits of one kind. The clock starts after the first microsecond or two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    /// How many lasted no longer than each of [`Waits::LIMITS`] and longer than the one before,
    /// and then how many lasted longer than all.
    pub counts: [u64; CLASSES],
    /// Their total length.
    pub nanoseconds: u64,
}

impl Waits {
    /// The longest wait in each class but the last.
    pub const LIMITS: [Duration; 8] = [
        Duration::from_micros(3),
        Duration::from_micros(10),
        Duration::from_micros(30),
        Duration::from_micros(100),
        Duration::from_millis(1),
        Duration::from_millis(10),
        Duration::from_millis(100),
        Duration::from_secs(1),
    ];
}

/// What some ranks have done besides operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// By [`WaitKind`].
    pub waits: [Waits; WaitKind::ALL.len()],
    /// The batches sent to windows.
    pub batches: u64,
}

/// The counts and total of each kind of wait, and then a row that starts with the batches.
pub(crate) type Words = [[AtomicU64; CLASSES + 1]; WaitKind::ALL.len() + 1];

/// One rank's counts. It must not update them from two threads at once.
#[derive(Clone, Debug)]
pub struct ActivityLog(pub(crate) Shared<Words>);

#[inline]
fn add(word: &AtomicU64, amount: u64) {
    word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl ActivityLog {
    /// Counts a wait that has ended.
    #[inline]
    pub fn waited(&self, kind: WaitKind, time: Duration) {
        let row = &self.0[kind as usize];
        add(&row[Waits::LIMITS.iter().take_while(|&&limit| time > limit).count()], 1);
        add(&row[CLASSES], time.as_nanos() as u64);
    }

    /// Counts a batch.
    #[inline]
    pub fn sent_batch(&self) {
        add(&self.0[WaitKind::ALL.len()][0], 1);
    }

    pub(crate) fn add_to(&self, total: &mut Activity) {
        let add = |sum: &mut u64, word: &AtomicU64| *sum = sum.wrapping_add(word.load(Relaxed));
        for (Waits { counts, nanoseconds }, row) in total.waits.iter_mut().zip(self.0.iter()) {
            counts.iter_mut().chain([nanoseconds]).zip(row).for_each(|(sum, word)| add(sum, word));
        }
        add(&mut total.batches, &self.0[WaitKind::ALL.len()][0]);
    }
}
