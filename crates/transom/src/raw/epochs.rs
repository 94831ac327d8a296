//! Which epochs are open, and to whom.
//!
//! Most epochs open to a target at the first operation on it, so their cost grows with the
//! targets that are used and not with the group.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use transom_core::Rank;
use transom_core::wire::Gate;
use transom_shm::WaitKind;

use super::target::Target;
use super::window::Window;
use crate::{ErrorKind, Result};

/// Where this rank stands with one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Closed,
    /// In the group of a start, and not yet known to have posted.
    Invited,
    /// The same, with [early](super::early) puts on their way.
    Early,
    /// Listed in an epoch of single locks, so that it can be locked with no more ado.
    Unlocked,
    /// A thread is waiting for its lock.
    Locking,
    /// Open by a fence or a start. Operations are allowed from here on.
    Active,
    /// In a passive-target epoch for which the caller asserted that no lock is needed.
    Unchecked,
    Shared,
    Exclusive,
}

/// The kind of access epoch that is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Access {
    #[default]
    None,
    Fence,
    Started,
    /// Single locks, of which none may be held at the moment.
    Locks,
    /// Each target opens in this state.
    LockAll(State),
}

#[derive(Default)]
pub(super) struct Epochs {
    pub access: Access,
    /// The targets that the epoch has opened, invited or ever locked.
    pub targets: Vec<Rank>,
}

impl Target {
    #[inline]
    pub fn awaiting(&self) -> WaitKind {
        WaitKind::ALL[usize::from(self.awaiting.load(Relaxed))]
    }

    #[inline]
    pub fn set_awaiting(&self, kind: WaitKind) {
        self.awaiting.store(kind as u8, Relaxed);
    }

    /// Counts the next post as used, and returns the gate that waits for it.
    #[inline]
    pub fn take_post(&self) -> Gate {
        let odd = !self.odd_posts.load(Relaxed);
        self.odd_posts.store(odd, Relaxed);
        self.set_awaiting(WaitKind::Post);
        if odd { Gate::OddPost } else { Gate::EvenPost }
    }

    #[inline]
    pub fn set_state(&self, state: State) {
        let [direct, batched] = if state >= State::Active { self.ends } else { [0; 2] };
        self.direct.store(direct, Release);
        self.batched.store(batched, Release);
        self.plain.store(direct != 0 && state > State::Active, Release);
        self.state.store(state as u8, Release);
    }

    #[inline(always)]
    pub fn state(&self) -> State {
        match self.state.load(Acquire) {
            0 => State::Closed,
            1 => State::Invited,
            2 => State::Early,
            3 => State::Unlocked,
            4 => State::Locking,
            5 => State::Active,
            6 => State::Unchecked,
            7 => State::Shared,
            _ => State::Exclusive,
        }
    }
}

impl Window {
    /// Why no other kind of access epoch can begin, if so.
    #[inline]
    fn obstacle(&self, epochs: &Epochs) -> Option<&'static str> {
        let unlocked = |&rank: &Rank| self.at(rank).state() == State::Unlocked;
        match epochs.access {
            Access::None => None,
            Access::Fence if epochs.targets.is_empty() => None,
            Access::Fence => Some("operations since the last fence are unfinished; fence first"),
            Access::Started => Some("an access epoch from start is open; complete it first"),
            Access::Locks if epochs.targets.iter().all(unlocked) => None,
            Access::Locks => Some("a lock is held; unlock it first"),
            Access::LockAll(_) => Some("a lock-all epoch is open; end it first"),
        }
    }

    /// Begins an access epoch, or says what is in the way.
    #[inline]
    pub(super) fn begin(&self, epochs: &mut Epochs, access: Access) -> Result<(), &'static str> {
        self.obstacle(epochs).map_or(Ok(()), Err)?;
        self.replace(epochs, access);
        Ok(())
    }

    /// Closes every target, and begins an access epoch.
    #[inline]
    pub(super) fn replace(&self, epochs: &mut Epochs, access: Access) {
        for rank in epochs.targets.drain(..) {
            self.at(rank).set_state(State::Closed);
        }
        epochs.access = access;
    }

    /// Makes the next batch to a target on another node wait there for `gate`.
    pub(super) fn set_gate(&self, rank: Rank, gate: Gate) {
        let (stream, post) = (self.stream(rank), matches!(gate, Gate::OddPost | Gate::EvenPost));
        self.at(rank).set_awaiting(if post { WaitKind::Post } else { WaitKind::Lock });
        self.runtime.endpoint.lock().outbound.set_gate(stream, gate);
    }

    /// Opens the present epoch to a target, if it covers it.
    #[inline]
    pub(super) fn open(&self, rank: Rank) -> Result<()> {
        if self.at(rank).state() >= State::Active { Ok(()) } else { self.open_now(rank) }
    }

    fn open_now(&self, rank: Rank) -> Result<()> {
        let (target, mut epochs) = (self.at(rank), self.epochs.lock());
        let state = match (target.state(), epochs.access) {
            (state, _) if state >= State::Active => return Ok(()),
            (State::Invited | State::Early, _) => return self.accept_post(rank),
            (State::Closed, Access::Fence) => State::Active,
            (State::Closed, Access::LockAll(state)) => state,
            _ => return Err(self.fail(ErrorKind::NoEpoch { target: rank })),
        };
        if state == State::Shared {
            self.set_gate(rank, Gate::SharedLate);
        }
        epochs.targets.push(rank);
        target.set_state(state);
        Ok(())
    }

    /// Fails if an epoch is open, in which MPI does not let a window be freed.
    pub fn check_idle(&self) -> Result<()> {
        let obstacle = self.obstacle(&self.epochs.lock()).or(self.exposure_obstacle());
        obstacle.map_or(Ok(()), |why| Err(self.misuse("free the window", why)))
    }

    /// Ends whatever access epoch is open, and completes everything that this rank has sent.
    pub(super) fn end_epochs(&self) -> Result<()> {
        let access = self.epochs.lock().access;
        let ended = match access {
            Access::None | Access::Fence => Ok(()),
            Access::Started => self.complete(),
            Access::Locks => all(self.locked(), |rank| self.unlock(rank)),
            Access::LockAll(_) => self.unlock_all(),
        };
        ended.and(all(self.targets.streams().map(|(rank, _)| rank), |rank| self.drain(rank)))
    }
}

/// Runs `step` for every rank, even after one has failed, and returns the first failure.
#[inline]
pub(super) fn all(
    ranks: impl IntoIterator<Item = Rank>,
    mut step: impl FnMut(Rank) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    for rank in ranks {
        outcome = outcome.and(step(rank));
    }
    outcome
}
