//! Passive-target synchronisation: locks and flushes.
//!
//! A lock on this node is taken at once. One on another node is asked for by the epoch's first
//! batch, so lock, put and unlock together cost one round trip.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use smallvec::SmallVec;
use transom_core::Rank;
use transom_core::wire::{Code, Gate};
use transom_shm::{Claim, Control, LockMode, WaitKind, order};

use super::Assert;
use super::epochs::{Access, State, all};
use super::target::Target;
use super::window::Window;
use crate::Result;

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
    #[inline(always)]
    pub fn lock(&self, rank: Rank, mode: LockMode, assert: Assert) -> Result<()> {
        let (target, state) = (self.target(rank)?, state_for(mode, assert));
        // The lock itself keeps this process's other threads out.
        if state == State::Exclusive
            && target.state() == State::Unlocked
            && let Some(control) = &target.control
            && control.lock().try_lock(mode, self.me)
        {
            target.set_state(state);
            return Ok(());
        }
        cold_path();
        self.lock_in_turn(rank, state)
    }

    fn lock_in_turn(&self, rank: Rank, state: State) -> Result<()> {
        let (target, from, to) = (self.at(rank), State::Unlocked as u8, State::Locking as u8);
        while target.state.compare_exchange(from, to, Acquire, Relaxed).is_err() {
            let mut epochs = self.epochs.lock();
            if epochs.access != Access::Locks {
                self.begin(&mut epochs, Access::Locks).map_err(|why| self.misuse("lock", why))?;
            }
            match target.state() {
                State::Closed => epochs.targets.push(rank),
                State::Unlocked => continue,
                _ => return Err(self.misuse("lock", "that rank is locked already")),
            }
            target.set_state(State::Unlocked);
        }
        let acquired = self.acquire(rank, state);
        target.set_state(if acquired.is_ok() { state } else { State::Unlocked });
        acquired
    }

    #[inline]
    fn acquire(&self, rank: Rank, state: State) -> Result<()> {
        match (state.lock(), &self.at(rank).control) {
            (None, _) => {}
            (Some((_, gate)), None) => self.set_gate(rank, gate),
            (Some((mode, _)), Some(control)) => {
                if !control.lock().try_lock(mode, self.me) {
                    self.queue_for(rank, control, mode)?;
                }
                control.note_grant(mode, self.group.rank());
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn queue_for(&self, rank: Rank, control: &Control, mode: LockMode) -> Result<()> {
        let (me, mut claim) = (self.me, Claim::New);
        // The attempt that failed may have ended a lease that others are waiting for.
        self.board.notify(control.watchers());
        let terms = self.waiting(WaitKind::Lock, self.members()).for_peer(self.member(rank)[0]);
        let terms = terms.watching(control.watchers());
        let granted = |_: &mut _| control.lock().advance(mode, me, &mut claim).then_some(());
        self.runtime.wait(terms, granted).map_err(|error| self.fail(error))?;
        self.board.notify(control.watchers());
        Ok(())
    }

    /// Completes this rank's operations on `rank`, and releases its lock.
    #[inline(always)]
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let target = self.target(rank)?;
        let (state, plain) = (target.state(), self.is_plain(target));
        if state <= State::Active || self.locked_all.load(Relaxed) {
            return Err(self.misuse("unlock", "that rank has no lock of its own"));
        }
        target.set_state(State::Unlocked);
        if plain {
            self.release_here(target, state);
            return Ok(());
        }
        cold_path();
        self.release_in_turn(rank, state)
    }

    fn release_in_turn(&self, rank: Rank, state: State) -> Result<()> {
        self.begin_release(rank, state).and(self.finish_release(rank, state))
    }

    /// Asks another node to release a lock, behind the epoch's operations.
    #[inline]
    fn begin_release(&self, rank: Rank, state: State) -> Result<()> {
        let released = if self.runtime.check_races { self.flush_open(rank) } else { Ok(()) };
        let far = self.at(rank).control.is_none();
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
        self.release_here(self.at(rank), state);
        drained
    }

    #[inline(always)]
    fn release_here(&self, target: &Target, state: State) {
        order::flush();
        if let (Some((mode, _)), Some(control)) = (state.lock(), &target.control) {
            control.unlock(mode, self.group.rank(), self.leases);
            self.board.notify(control.watchers());
        }
    }

    /// Opens a passive-target epoch to every rank, with shared locks. Those on other nodes are
    /// taken only where an operation goes.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        let (state, mut epochs) = (state_for(LockMode::Shared, assert), self.epochs.lock());
        self.begin(&mut epochs, Access::LockAll(state))
            .map_err(|why| self.misuse("lock all", why))?;
        self.locked_all.store(true, Relaxed);
        let locked = self.group.neighbours().iter().try_for_each(|&rank| {
            self.acquire(rank, state)?;
            epochs.targets.push(rank);
            self.at(rank).set_state(state);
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
        self.locked_all.store(false, Relaxed);
        let asked = all(epochs.targets.iter().copied(), |rank| {
            self.at(rank).set_state(State::Closed);
            self.begin_release(rank, state)
        });
        asked.and(all(epochs.targets.drain(..), |rank| self.finish_release(rank, state)))
    }

    /// Whether operations on a target are all direct, in a passive-target epoch, with nobody lost.
    #[inline(always)]
    fn is_plain(&self, target: &Target) -> bool {
        target.plain.load(Acquire) && self.board.losses() == 0
    }

    /// Completes this rank's operations on `rank`, at both ends.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        order::flush();
        self.flush_unless_plain(rank, false)
    }

    /// Frees the buffers of this rank's operations on `rank`. Gets have their data.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        self.flush_unless_plain(rank, true)
    }

    #[inline(always)]
    fn flush_unless_plain(&self, rank: Rank, local: bool) -> Result<()> {
        if let Some(target) = self.targets.named(rank)
            && self.is_plain(target)
        {
            return Ok(());
        }
        cold_path();
        self.flush_one(rank, local)
    }

    #[inline(never)]
    fn flush_one(&self, rank: Rank, local: bool) -> Result<()> {
        let covered = self.target(rank)?.state() > State::Active || self.locked_all.load(Relaxed);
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
        order::flush();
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

    /// The targets that passive-target epochs have opened.
    pub(super) fn locked(&self) -> SmallVec<Rank, 16> {
        let locked = |&rank: &Rank| self.at(rank).state() > State::Active;
        self.epochs.lock().targets.iter().copied().filter(locked).collect()
    }

    fn with_locked(&self, flush: impl FnOnce(&[Rank]) -> Result<()>) -> Result<()> {
        let ranks = self.locked();
        if ranks.is_empty() {
            return Err(self.misuse("flush", "no rank is locked"));
        }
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
