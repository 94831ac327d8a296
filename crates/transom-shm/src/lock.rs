//! The two locks of a window, which a rank or the agent can take without ever blocking.

use transom_core::Rank;
use transom_core::wire::Gate;

use crate::sync::{AcqRel, Acquire, AtomicU32, AtomicU64, Relaxed, Release, fence_after_update};

const READERS: u64 = u32::MAX as u64;

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// Together with any other shared holders.
    Shared,
    /// Alone.
    Exclusive,
}

impl LockMode {
    /// The mode that a gate asks for, if it asks for a lock.
    pub fn of(gate: Gate) -> Self {
        if gate == Gate::Exclusive { Self::Exclusive } else { Self::Shared }
    }
}

/// How far one attempt to take an [`EpochLock`] has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// It has left no trace yet.
    #[default]
    New,
    /// It holds this ticket in the queue.
    Queued(u32),
    /// It counts as a reader, and waits only for the present writer to leave.
    Counted,
}

/// The lock of a passive-target epoch. Those who cannot have it at once are served in order.
#[derive(Debug, Default)]
#[repr(C)]
pub struct EpochLock {
    /// The writer's rank plus one in the high half, the number of readers in the low.
    state: AtomicU64,
    next_ticket: AtomicU32,
    serving: AtomicU32,
}

impl EpochLock {
    #[inline]
    fn enter(&self, mode: LockMode, who: Rank) -> bool {
        let entered = |state: u64| match mode {
            LockMode::Shared => (state <= READERS).then(|| state + 1),
            LockMode::Exclusive => (state == 0).then(|| (u64::from(who.0) + 1) << 32),
        };
        self.state.fetch_update(Acquire, Relaxed, entered).is_ok()
    }

    /// Takes the lock if it is free and nobody is queueing.
    #[inline]
    pub fn try_lock(&self, mode: LockMode, who: Rank) -> bool {
        self.next_ticket.load(Relaxed) == self.serving.load(Relaxed) && self.enter(mode, who)
    }

    /// Takes the lock in turn; call again until it returns `true`. Success from the queue
    /// lets the next in line move, so wake the lock's watchers.
    pub fn advance(&self, mode: LockMode, who: Rank, claim: &mut Claim) -> bool {
        if *claim == Claim::New {
            if self.try_lock(mode, who) {
                return true;
            }
            *claim = Claim::Queued(self.next_ticket.fetch_add(1, Relaxed));
        }
        let entered = *claim == Claim::Queued(self.serving.load(Acquire)) && self.enter(mode, who);
        if entered {
            self.serving.fetch_add(1, AcqRel);
            fence_after_update();
        }
        entered
    }

    /// Takes a shared lock ahead of the queue; call again until it returns `true`.
    pub fn overtake(&self, claim: &mut Claim) -> bool {
        if std::mem::replace(claim, Claim::Counted) != Claim::Counted {
            self.state.fetch_add(1, Relaxed);
        }
        self.state.load(Acquire) <= READERS
    }

    /// Releases the lock, and acts as a `SeqCst` fence. Wake its watchers next.
    #[inline]
    pub fn unlock(&self, mode: LockMode) {
        match mode {
            LockMode::Shared => _ = self.state.fetch_sub(1, Release),
            LockMode::Exclusive => _ = self.state.fetch_and(READERS, Release),
        }
        fence_after_update();
    }

    /// The exclusive holder, if any, and the number of shared ones.
    pub fn holders(&self) -> (Option<Rank>, u32) {
        let state = self.state.load(Relaxed);
        (((state >> 32) as u32).checked_sub(1).map(Rank), state as u32)
    }
}

/// Makes accumulates atomic. It is held for one bounded piece of work, so nobody queues.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct AccumulateLock(AtomicU32);

/// Releases an [`AccumulateLock`] when dropped.
#[derive(Debug)]
pub struct Accumulating<'a>(&'a AccumulateLock);

impl AccumulateLock {
    /// Takes the lock on behalf of a rank of the job, or names its holder.
    #[inline]
    pub fn try_lock(&self, who: Rank) -> Result<Accumulating<'_>, Rank> {
        match self.0.compare_exchange(0, who.0.wrapping_add(1), Acquire, Relaxed) {
            Ok(_) => Ok(Accumulating(self)),
            Err(holder) => Err(Rank(holder - 1)),
        }
    }

    /// The rank on whose behalf it is held, if it is.
    pub fn holder(&self) -> Option<Rank> {
        self.0.load(Relaxed).checked_sub(1).map(Rank)
    }
}

impl Drop for Accumulating<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}
