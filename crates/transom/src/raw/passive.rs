//! Passive-target synchronisation: locks and flushes.
//!
//! A lock on this node is taken at once. One on another node is asked for by the epoch's first
//! batch, so lock, put and unlock together cost one round trip.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use smallvec::SmallVec;
use transom_core::Rank;
use transom_core::wire::{Code, Gate};
use transom_shm::{Claim, Control, LockMode};

use super::Assert;
use super::epochs::{Access, State, all};
use super::window::Window;
use crate::Result;
use crate::runtime::Wait;

fn state_for(mode: LockMode, assert: Assert) -> State {
    match mode {
        _ if assert.contains(Assert::NO_CHECK) => State::Unchecked,
        LockMode::Shared => State::Shared,
        LockMode::Exclusive => State::Exclusive,
    }
}

impl State {
    /// The lock that goes with the state, and the gate that asks for it.
    #[inline]
    fn lock(self) -> Option<(LockMode, Gate)> {
        match self {
            Self::Shared => Some((LockMode::Shared, Gate::Shared)),
            Self::Exclusive => Some((LockMode::Exclusive, Gate::Exclusive)),
            _ => None,
        }
    }
}

impl Window {
    /// Opens a passive-target epoch to one rank. Locks are granted in the order asked for.
    ///
    /// A lock on another node is held from the first operation on, and known to be held after
    /// the first flush.
    #[inline]
    pub fn lock(&self, rank: Rank, mode: LockMode, assert: Assert) -> Result<()> {
        let (target, mut epochs) = (self.target(rank)?, self.epochs.lock());
        epochs.access = match (epochs.access, epochs.obstacle()) {
            (Access::Locks(held), _) if target.state() == State::Closed => Access::Locks(held + 1),
            (Access::Locks(_), _) => return Err(self.misuse("lock", "that rank is locked already")),
            (_, Some(why)) => return Err(self.misuse("lock", why)),
            (_, None) => Access::Locks(1),
        };
        self.set_state(target, State::Locking);
        drop(epochs);
        let state = state_for(mode, assert);
        let acquired = self.acquire(rank, state);
        match acquired {
            Ok(()) => self.set_state(target, state),
            Err(_) => _ = self.forget_lock("lock", rank, State::Locking),
        }
        acquired
    }

    #[inline]
    fn acquire(&self, rank: Rank, state: State) -> Result<()> {
        match (state.lock(), &self.targets[rank.index()].control) {
            (None, _) => {}
            (Some((_, gate)), None) => self.set_gate(rank, gate),
            (Some((mode, _)), Some(control)) => {
                if !control.lock().try_lock(mode, self.runtime.rank) {
                    return self.queue_for(control, mode);
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn queue_for(&self, control: &Control, mode: LockMode) -> Result<()> {
        let (me, mut claim) = (self.runtime.rank, Claim::New);
        let terms = Wait::on(self.members()).watching(control.watchers());
        let granted = |_: &mut _| control.lock().advance(mode, me, &mut claim).then_some(());
        self.runtime.wait(terms, granted).map_err(|error| self.fail(error))?;
        self.board.notify(control.watchers());
        Ok(())
    }

    /// Closes the epoch of a single lock that has reached state `least`, and returns its state.
    #[inline]
    fn forget_lock(&self, call: &'static str, rank: Rank, least: State) -> Result<State> {
        let (target, mut epochs) = (self.target(rank)?, self.epochs.lock());
        let state = target.state();
        epochs.access = match epochs.access {
            Access::Locks(1) if state >= least => Access::None,
            Access::Locks(held) if state >= least => Access::Locks(held - 1),
            _ => return Err(self.misuse(call, "that rank is not locked")),
        };
        self.set_state(target, State::Closed);
        Ok(state)
    }

    /// Completes this rank's operations on `rank`, and releases its lock.
    #[inline]
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let state = self.forget_lock("unlock", rank, State::Unchecked)?;
        let asked = self.begin_release(rank, state);
        asked.and(self.finish_release(rank, state))
    }

    /// Asks another node to release a lock, behind the epoch's operations.
    #[inline]
    fn begin_release(&self, rank: Rank, state: State) -> Result<()> {
        let released = if self.runtime.check_races { self.flush_open(rank) } else { Ok(()) };
        let far = self.targets[rank.index()].control.is_none();
        let Some((_, gate)) = state.lock().filter(|_| far) else { return released };
        let stream = self.stream(rank);
        // An epoch with no operations never needs the lock.
        if self.runtime.endpoint.lock().outbound.withdraw_gate(stream) {
            return released;
        }
        released.and(self.send_control(rank, Code::Unlock, gate as u8, 0, &[]))
    }

    #[inline]
    fn finish_release(&self, rank: Rank, state: State) -> Result<()> {
        let drained = self.drain(rank);
        match (state.lock(), &self.targets[rank.index()].control) {
            (Some((mode, _)), Some(control)) => {
                control.lock().unlock(mode);
                self.board.notify(control.watchers());
            }
            _ => fence(SeqCst),
        }
        drained
    }

    /// Opens a passive-target epoch to every rank, with shared locks. Those on other nodes are
    /// taken only where an operation goes.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        let (state, mut epochs) = (state_for(LockMode::Shared, assert), self.epochs.lock());
        if let Some(why) = epochs.obstacle() {
            return Err(self.misuse("lock all", why));
        }
        epochs.access = Access::LockAll(state);
        let locked = self.group.neighbours().iter().try_for_each(|&rank| {
            self.acquire(rank, state)?;
            epochs.targets.push(rank);
            self.set_state(&self.targets[rank.index()], state);
            Ok(())
        });
        drop(epochs);
        locked.inspect_err(|_| _ = self.unlock_all())
    }

    /// Completes all of this rank's operations, and ends the lock-all epoch.
    pub fn unlock_all(&self) -> Result<()> {
        let mut epochs = self.epochs.lock();
        let Access::LockAll(state) = epochs.access else {
            return Err(self.misuse("unlock all", "no lock-all epoch is open"));
        };
        epochs.access = Access::None;
        let asked = all(epochs.targets.iter().copied(), |rank| {
            self.set_state(&self.targets[rank.index()], State::Closed);
            self.begin_release(rank, state)
        });
        asked.and(all(epochs.targets.drain(..), |rank| self.finish_release(rank, state)))
    }

    /// Whether operations on `rank` are all direct, in a passive-target epoch, with nobody lost.
    #[inline(always)]
    fn is_plain(&self, rank: Rank) -> bool {
        self.targets.get(rank.index()).is_some_and(|target| {
            target.direct.load(Relaxed) != 0 && target.state.load(Acquire) > State::Active as u8
        }) && self.board.losses() == 0
    }

    /// Completes this rank's operations on `rank`, at both ends.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        fence(SeqCst);
        if self.is_plain(rank) { Ok(()) } else { self.flush_one(rank, false) }
    }

    /// Frees the buffers of this rank's operations on `rank`. Gets have their data.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        if self.is_plain(rank) { Ok(()) } else { self.flush_one(rank, true) }
    }

    #[inline(never)]
    fn flush_one(&self, rank: Rank, local: bool) -> Result<()> {
        let covered = self.target(rank)?.state() > State::Active
            || matches!(self.epochs.lock().access, Access::LockAll(_));
        match covered {
            false => Err(self.misuse("flush", "that rank is not locked")),
            true if local && !self.runtime.check_races => self.drain_locally(rank),
            true => self.flush_open(rank),
        }
    }

    fn flush_open(&self, rank: Rank) -> Result<()> {
        self.drain(rank).and(self.release_claims(rank))
    }

    /// [`Window::flush`] for every rank.
    pub fn flush_all(&self) -> Result<()> {
        fence(SeqCst);
        self.with_locked(|ranks| {
            self.drain_all(ranks).and(all(ranks.iter().copied(), |rank| self.release_claims(rank)))
        })
    }

    /// [`Window::flush_local`] for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        if self.runtime.check_races {
            return self.flush_all();
        }
        self.with_locked(|ranks| all(ranks.iter().copied(), |rank| self.drain_locally(rank)))
    }

    /// Runs `flush` on the targets that passive-target epochs have opened.
    fn with_locked(&self, flush: impl FnOnce(&[Rank]) -> Result<()>) -> Result<()> {
        let epochs = self.epochs.lock();
        let locked = |rank: &Rank| self.targets[rank.index()].state() > State::Active;
        let ranks: SmallVec<[Rank; 16]> = match epochs.access {
            Access::LockAll(_) => SmallVec::from_slice(&epochs.targets),
            Access::Locks(_) => self.group.ranks().filter(locked).collect(),
            _ => return Err(self.misuse("flush", "no rank is locked")),
        };
        drop(epochs);
        flush(&ranks)
    }

    /// Orders this thread's loads and stores of window memory, before against after, and serves
    /// any batches that are waiting. It needs no epoch.
    #[inline]
    pub fn sync(&self) {
        fence(SeqCst);
        self.runtime.progress();
    }
}
