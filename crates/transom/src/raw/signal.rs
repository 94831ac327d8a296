//! Counters by which an origin tells a target that its data has landed.

use std::time::Instant;

use transom_core::Rank;
use transom_core::wire::Code;
use transom_shm::SIGNALS;
use transom_shm::WaitKind;

use super::epochs::State;
use super::window::Window;
use super::{Local, Remote, Ticket};
use crate::{Error, Result};

/// A change to one of a rank's [`SIGNALS`] counters in a window. They start at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    index: usize,
    value: u64,
    replace: bool,
}

impl Signal {
    /// Adds `value` to counter `index`.
    pub fn add(index: usize, value: u64) -> Self {
        Self { index, value, replace: false }
    }

    /// Stores `value` in counter `index`.
    pub fn set(index: usize, value: u64) -> Self {
        Self { index, value, replace: true }
    }
}

impl Window {
    #[inline]
    fn check_signal(&self, index: usize) -> Result<()> {
        let missing =
            || format!("there is no signal {index}: a window has signals 0 to {}", SIGNALS - 1);
        if index < SIGNALS { Ok(()) } else { Err(self.fail(Error::invalid(missing()))) }
    }

    /// [`Window::put`], then [`Window::signal`]. If the put is refused, the signal is not raised.
    ///
    /// # Safety
    ///
    /// As for [`Window::put`].
    #[inline]
    pub unsafe fn put_signal(
        &self,
        from: Local<'_>,
        to: Remote<'_>,
        signal: Signal,
    ) -> Result<Ticket> {
        self.check_signal(signal.index)?;
        // SAFETY: the caller's promise.
        let ticket = unsafe { self.put_then(from, to, true)? };
        self.raise(to.rank, signal, if ticket.is_done() { Code::Signal } else { Code::PutSignal })?;
        Ok(ticket)
    }

    /// Changes a counter at `rank`, once all of this rank's earlier operations on it have taken
    /// effect. It needs an epoch, and leaves at once.
    pub fn signal(&self, rank: Rank, signal: Signal) -> Result<()> {
        self.check_signal(signal.index)?;
        self.target(rank)?;
        self.open(rank)?;
        self.raise(rank, signal, Code::Signal)
    }

    #[inline]
    fn raise(
        &self,
        rank: Rank,
        Signal { index, value, replace }: Signal,
        code: Code,
    ) -> Result<()> {
        self.release_claims(rank)?;
        let target = self.at(rank);
        // Puts that were handed over are in the stream, and the signal must follow them.
        let handed_over = target.state() == State::Active && target.stream.get().is_some();
        if handed_over && !target.base.is_null() {
            self.drain(rank)?;
        }
        match &target.control {
            Some(control) if !target.base.is_null() => {
                control.raise(index, value, replace);
                self.board.notify(control.watchers());
                Ok(())
            }
            _ => self.send_control(rank, code, replace.into(), index as u64, &value.to_le_bytes()),
        }
    }

    /// The value of one of this rank's counters. The data of the puts that raised it is visible.
    pub fn signal_value(&self, index: usize) -> Result<u64> {
        self.check_signal(index)?;
        self.runtime.progress();
        Ok(self.own_control().signal(index))
    }

    /// Waits until one of this rank's counters is at least `least`, and returns its value.
    /// It needs no epoch.
    pub fn wait_signal(&self, index: usize, least: u64, deadline: Option<Instant>) -> Result<u64> {
        self.check_signal(index)?;
        let (control, me, seen) = (self.own_control(), self.group.rank(), std::cell::Cell::new(0));
        transom_shm::order::before_load();
        let others = self.group.ranks().filter(move |&rank| rank != me);
        self.await_peers(WaitKind::Signal, self.members(), others, deadline, || {
            seen.set(control.signal(index));
            seen.get() >= least
        })?;
        Ok(seen.get())
    }
}
