//! The two locks of a window, which a rank or the agent can take without ever blocking.
//!
//! A holder may keep one on [lease](crate::latch) only if everyone who could want it
//! [can recall that](crate::can_recall_leases).

use transom_core::Rank;
use transom_core::wire::Gate;

use crate::latch::{Entered, Latch};
use crate::recall::Reach::Node;
use crate::sync::{AcqRel, Acquire, AtomicU32, Relaxed, fence_after_update};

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
    next_ticket: AtomicU32,
    serving: AtomicU32,
    latch: Latch,
}

impl EpochLock {
    #[inline(always)]
    fn enter(&self, mode: LockMode, who: Rank) -> bool {
        match mode {
            LockMode::Shared => self.latch.try_read(Node),
            LockMode::Exclusive => self.latch.try_write(who, Node).is_some(),
        }
    }

    /// Takes the lock if it is free and nobody is queueing. After a failure, a caller who may have
    /// had a lease must wake the lock's watchers.
    #[inline(always)]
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
        if *claim != Claim::Counted && self.latch.count_reader(Node) {
            *claim = Claim::Counted;
        }
        *claim == Claim::Counted && self.latch.writer().is_none()
    }

    /// Releases the lock, or keeps it on lease. Wake its watchers next.
    #[inline(always)]
    pub fn unlock(&self, mode: LockMode, may_lease: bool) {
        match mode {
            LockMode::Shared => {
                self.latch.end_read();
                fence_after_update();
            }
            LockMode::Exclusive => self.latch.end_write(may_lease, Latch::clear_writer),
        }
    }

    /// The exclusive holder, if any, and the number of shared ones.
    pub fn holders(&self) -> (Option<Rank>, u32) {
        self.latch.holders()
    }
}

/// Makes accumulates atomic. It is held for one bounded piece of work, so nobody queues.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct AccumulateLock(Latch);

/// Releases an [`AccumulateLock`] when dropped.
#[derive(Debug)]
pub struct Accumulating<'a> {
    latch: &'a Latch,
    entered: Entered,
    may_lease: bool,
}

impl AccumulateLock {
    /// Takes the lock on behalf of a rank of the job, unless another has it.
    #[inline(always)]
    pub fn try_lock(&self, who: Rank, may_lease: bool) -> Option<Accumulating<'_>> {
        Some(Accumulating { entered: self.0.try_write(who, Node)?, latch: &self.0, may_lease })
    }

    /// The rank on whose behalf it is held, if it is.
    pub fn holder(&self) -> Option<Rank> {
        self.0.holders().0
    }
}

impl Accumulating<'_> {
    /// Whether it was taken with no atomic update, and so with no fence.
    #[inline(always)]
    pub fn is_leased(&self) -> bool {
        self.entered != Entered::ByUpdate
    }
}

impl Drop for Accumulating<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.entered {
            Entered::OnLease(lease) => self.latch.step_out(lease),
            Entered::ByUpdate => self.latch.end_write(self.may_lease, Latch::clear),
        }
    }
}
