//! Active-target synchronisation: fence, and post, start, complete and wait.
//!
//! A post sends nothing. It flips a bit at the target, which an origin on the node reads, and for
//! which a batch waits there if it is from another node or [early](super::early). So an epoch
//! costs one message.
//!
//! A fence waits for its operations' replies and then runs a barrier. Between just two nodes over
//! TCP it does not wait for the replies to puts: everything is applied in the order sent, and the
//! barrier's one message travels behind them. Nor does it on one node's own memory, where each
//! target serves what was sent to it before it leaves.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use transom_core::wire::Code;
use transom_core::{Path, Rank};
use transom_shm::{Control, WaitKind};

use super::epochs::{Access, Epochs, State, all};
use super::window::Window;
use crate::endpoint::{Closing, Endpoint};
use crate::group::Call;
use crate::{Error, ErrorKind, Group, Result};

bitflags::bitflags! {
    /// What the caller promises at a synchronisation call. The first two are checked.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Assert: u8 {
        /// No operation of this rank precedes the fence.
        const NO_PRECEDE = 1;
        /// No operation follows the fence, so it opens no epoch.
        const NO_SUCCEED = 2;
        /// This rank has not stored to its part since the last synchronisation.
        const NO_STORE = 4;
        /// Nobody will write to this rank's part before the next synchronisation.
        const NO_PUT = 8;
        /// No other rank holds or will ask for a conflicting lock, so none is taken.
        const NO_CHECK = 16;
    }
}

impl Window {
    /// Collective. Completes every rank's operations since the last fence, and opens the next
    /// epoch to all ranks.
    pub fn fence(&self, assert: Assert) -> Result<()> {
        self.group.approach();
        let mut epochs = self.epochs.lock();
        let exposure = self.exposure_obstacle().map_or(Ok(()), Err);
        let begun = exposure.and_then(|()| match epochs.access {
            Access::Fence if !assert.contains(Assert::NO_PRECEDE) || epochs.targets.is_empty() => {
                Ok(())
            }
            Access::Fence => Err("it asserts that no operation precedes it, but some do"),
            _ => self.begin(&mut epochs, Access::None),
        });
        begun.map_err(|why| self.misuse("fence", why))?;
        let drained = match (self.paired, &self.odd_fences) {
            (true, _) => all(epochs.targets.iter().copied(), |rank| self.dispatch(rank)),
            (_, Some(_)) => all(epochs.targets.iter().copied(), |rank| self.entrust(rank)),
            _ => self.drain_all(&epochs.targets),
        };
        self.replace(&mut epochs, Access::None);
        // After a refusal the others can go on. After a loss they must not think all is well.
        if !drained.as_ref().is_err_and(Error::is_loss) {
            self.meet_at_fence(assert).map_err(|error| self.fail(error))?;
            if !assert.contains(Assert::NO_SUCCEED) {
                epochs.access = Access::Fence;
            }
        }
        drained
    }

    /// Whether the group is on two nodes, which TCP joins, and no race checker is in the way.
    pub(super) fn can_pair(group: &Group) -> bool {
        let runtime = group.runtime();
        let mut far = group.team().members.iter().filter(|&&member| !runtime.is_near(member));
        let Some(&first) = far.next() else { return false };
        runtime.batch_path(first) == Path::Tcp
            && far.all(|&member| runtime.node_of(member) == runtime.node_of(first))
            && !runtime.check_races
    }

    #[inline]
    fn meet_at_fence(&self, assert: Assert) -> Result<()> {
        // A rank that takes slices after this fence must know that no other goes on to an epoch.
        let last = self.lends_slices && assert.contains(Assert::NO_SUCCEED);
        let tag = Call::Fence.on_window(self.index, last);
        if let Some(odd) = &self.odd_fences {
            return self.meet_and_serve(tag, odd);
        }
        let meet = || self.group.meet(tag).map(drop);
        meet()?;
        if self.runtime.check_races {
            self.forget_claims();
            meet()?;
        }
        Ok(())
    }

    /// The barrier of a fence whose batches their targets find; see [`Closing`].
    fn meet_and_serve(&self, tag: u64, odd_fences: &AtomicBool) -> Result<()> {
        let (endpoint, window, odd) =
            (&self.runtime.endpoint, self.number(), odd_fences.load(Relaxed));
        let met = self.group.meet_after(tag, |meeting, number| {
            endpoint.lock().inbox.served.fences.push(Closing {
                window,
                odd,
                meeting: meeting.clone(),
                number,
            });
        });
        let Endpoint { inbox, outbound, .. } = &mut *endpoint.lock();
        inbox.end_fence(window);
        drop(met?);
        odd_fences.store(!odd, Relaxed);
        self.targets.streams().for_each(|(_, stream)| outbound.count_fence(stream));
        Ok(())
    }

    #[inline]
    pub(super) fn exposure_obstacle(&self) -> Option<&'static str> {
        self.exposed
            .load(Acquire)
            .then_some("an exposure epoch from post is open; wait for it first")
    }

    #[inline]
    fn check_ranks(&self, ranks: &[Rank]) -> Result<()> {
        ranks.iter().try_for_each(|&rank| self.target(rank).map(drop))
    }

    /// Exposes this rank's part to `origins`, for one access epoch each.
    pub fn post(&self, origins: &[Rank]) -> Result<()> {
        self.check_ranks(origins)?;
        let (mut exposed_to, control) = (self.exposed_to.lock(), self.own_control());
        if let Some(why) = self.exposure_obstacle() {
            return Err(self.misuse("post", why));
        }
        // A failed epoch leaves its origins exposed, and a second post would undo the first.
        if let Some(&late) = origins.iter().find(|&&origin| control.is_exposed_to(origin)) {
            self.check_alive(late)?;
            return Err(self.fail(ErrorKind::Poisoned));
        }
        self.exposed.store(true, Release);
        exposed_to.extend_from_slice(origins);
        exposed_to.sort_unstable();
        exposed_to.dedup();
        exposed_to.iter().for_each(|&origin| control.post(origin));
        self.board.notify(control.watchers());
        self.runtime.endpoint.lock().inbox.unpark();
        Ok(())
    }

    /// Opens an access epoch to `targets`. It does not wait for their posts; operations do.
    pub fn start(&self, targets: &[Rank]) -> Result<()> {
        self.check_ranks(targets)?;
        let mut epochs = self.epochs.lock();
        self.begin(&mut epochs, Access::Started).map_err(|why| self.misuse("start", why))?;
        self.cut_short.store(false, Relaxed);
        for &rank in targets {
            let target = self.at(rank);
            if target.state() == State::Closed {
                target.set_state(State::Invited);
                epochs.targets.push(rank);
            }
        }
        Ok(())
    }

    /// Opens an invited target, once it has posted if it is on this node.
    pub(super) fn accept_post(&self, rank: Rank) -> Result<()> {
        let target = self.at(rank);
        match &target.control {
            None => self.set_gate(rank, target.take_post()),
            // Operations made here must not leave the early puts behind.
            Some(_) if target.state() == State::Early && !target.base.is_null() => {
                self.drain(rank)?
            }
            Some(control) => self.await_post(rank, control)?,
        }
        target.set_state(State::Active);
        Ok(())
    }

    fn await_post(&self, rank: Rank, control: &Control) -> Result<()> {
        let (target, me) = (self.at(rank), self.group.rank());
        // Until the target has let earlier epochs in, its bit could be any of theirs.
        self.await_admission(rank)?;
        // Early puts have counted the post as used.
        let odd = target.odd_posts.load(Relaxed) == (target.state() == State::Early);
        let posted = control.has_posted(me, odd).map(Ok).unwrap_or_else(|| {
            let terms = self.waiting(WaitKind::Post, self.member(rank));
            self.runtime.wait(terms.watching(control.watchers()), |_| control.has_posted(me, odd))
        });
        if !posted.map_err(|error| self.fail(error))? {
            return Err(self.fail(ErrorKind::Freed { rank }));
        }
        if !target.base.is_null() {
            control.approach(me);
        }
        target.odd_posts.store(odd, Relaxed);
        target.set_awaiting(WaitKind::Flush);
        Ok(())
    }

    /// Ends the access epoch. This rank's buffers are free on return, and each target has the
    /// data when its [`Window::wait`] returns.
    pub fn complete(&self) -> Result<()> {
        let mut epochs = self.epochs.lock();
        if epochs.access != Access::Started {
            return Err(self.misuse("complete", "no access epoch was started"));
        }
        if self.cut_short.load(Relaxed) {
            return self.abandon_access(&mut epochs);
        }
        epochs.access = Access::None;
        // An epoch with no operations is only a notice, and programs expect a `test` that they
        // order behind it by other means to see it.
        let unused = |&rank: &Rank| self.at(rank).state() == State::Invited;
        let confirm = self.dynamic || epochs.targets.iter().all(unused);
        let told = all(epochs.targets.iter().copied(), |rank| self.tell_complete(rank));
        // Only the target of a dynamic window can tell whether a put is in range.
        let settle = |rank| if confirm { self.drain(rank) } else { self.drain_locally(rank) };
        told.and(all(epochs.targets.drain(..), settle)).and(self.release_own_claims())
    }

    /// Ends an access epoch in which an operation failed for want of a rank. The caller may have
    /// skipped the rest, so the other targets must not think that their data has come: their waits
    /// fail as if this rank were freeing the window.
    #[cold]
    fn abandon_access(&self, epochs: &mut Epochs) -> Result<()> {
        let targets = epochs.targets.clone();
        self.replace(epochs, Access::None);
        self.own_control().close();
        self.board.notify(self.own_control().watchers());
        all(targets, |rank| self.drain_locally(rank).and(self.check_alive(rank)))?;
        Err(self.fail(ErrorKind::Poisoned))
    }

    #[inline]
    fn tell_complete(&self, rank: Rank) -> Result<()> {
        let target = self.at(rank);
        let direct = !target.base.is_null() && target.state() != State::Early;
        let posted = if target.state() == State::Invited { self.accept_post(rank) } else { Ok(()) };
        target.set_state(State::Closed);
        // Not afterwards: a target that has been told may leave at once.
        posted.and_then(|()| self.check_alive(rank))?;
        match &target.control {
            Some(control) if direct => {
                control.complete(self.group.rank());
                self.board.notify(control.watchers());
                Ok(())
            }
            _ => self.send_control(rank, Code::Complete, 0, 0, &[]),
        }
    }

    /// Whether every origin of the exposure epoch has completed. The epoch stays open.
    pub fn is_exposure_over(&self) -> Result<bool> {
        let origins = self.exposed_to.lock();
        if !self.exposed.load(Acquire) {
            return Err(self.misuse("test", "no exposure epoch was posted"));
        }
        self.runtime.progress();
        let control = self.own_control();
        let late = origins.iter().filter(|&&origin| control.is_exposed_to(origin));
        let mut over = true;
        all(late.copied().inspect(|_| over = false), |origin| self.check_alive(origin))?;
        Ok(over)
    }

    /// Ends the exposure epoch if every origin has completed, and returns whether it did.
    pub fn test(&self) -> Result<bool> {
        Ok(self.is_exposure_over()? && self.wait().map(|()| true)?)
    }

    /// Ends the exposure epoch, once every origin has completed.
    pub fn wait(&self) -> Result<()> {
        let (mut origins, control) = (self.exposed_to.lock(), self.own_control());
        if !self.exposed.load(Acquire) {
            return Err(self.misuse("wait", "no exposure epoch was posted"));
        }
        let waited = origins.drain(..).try_for_each(|origin| {
            let completed = || !control.is_exposed_to(origin);
            self.await_peers(WaitKind::Complete, self.member(origin), [origin], None, completed)
        });
        self.forget_claims();
        self.exposed.store(false, Release);
        waited
    }
}
