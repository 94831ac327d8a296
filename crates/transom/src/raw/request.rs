//! Waits for operations to complete: one of them, or all on a target.

use std::task::{Poll, Waker};
use std::time::Instant;

use transom_core::Rank;
use transom_shm::WaitKind;

use super::Ticket;
use super::epochs::all;
use super::window::Window;
use crate::endpoint::{Endpoint, Outbound, StreamId};
use crate::{Error, Result};

impl Window {
    /// The ranks of the job that work on `rank` depends on. Anyone may hold a lock.
    #[inline]
    pub(super) fn needs(&self, rank: Rank) -> &[Rank] {
        match self.at(rank).awaiting() {
            WaitKind::Lock => self.members(),
            _ => self.member(rank),
        }
    }

    #[inline]
    pub(super) fn check_alive(&self, rank: Rank) -> Result<()> {
        self.runtime.check_alive(self.member(rank)).map_err(|error| self.fail(error))
    }

    /// Waits for the work on `rank` that `start` makes a ticket for.
    #[inline]
    fn settle(
        &self,
        rank: Rank,
        deadline: Option<Instant>,
        start: impl FnOnce(&mut Outbound, StreamId) -> Ticket,
    ) -> Result<()> {
        let Some(&stream) = self.at(rank).stream.get() else {
            return self.check_alive(rank);
        };
        let terms = self.waiting(self.at(rank).awaiting(), self.needs(rank));
        let terms = terms.for_peer(self.member(rank)[0]).until(deadline);
        match self.runtime.complete(stream, terms, |outbound| start(outbound, stream)) {
            Ok(None) => Ok(()),
            Ok(Some(fault)) => Err(self.refusal(rank, fault)),
            Err(error) => Err(self.fail(error)),
        }
    }

    /// Completes everything sent to `rank`, at both ends.
    #[inline]
    pub(super) fn drain(&self, rank: Rank) -> Result<()> {
        self.settle(rank, None, Outbound::send)?;
        self.at(rank).set_awaiting(WaitKind::Flush);
        Ok(())
    }

    /// [`Window::drain`] for several ranks, whose round trips overlap.
    #[inline]
    pub(super) fn drain_all(&self, ranks: &[Rank]) -> Result<()> {
        for &rank in ranks.iter().skip(1) {
            if let Some(&stream) = self.at(rank).stream.get() {
                self.runtime.endpoint.lock().outbound.send(stream);
            }
        }
        all(ranks.iter().copied(), |rank| self.drain(rank))
    }

    /// [`Window::drain`], except that puts need only be on their link ahead of the next barrier.
    #[inline]
    pub(super) fn dispatch(&self, rank: Rank) -> Result<()> {
        self.settle(rank, None, Outbound::dispatch)?;
        let far = self.at(rank).stream.get();
        // Another rank of this node may be the one to tell the agent of the barrier.
        let Some(&stream) = far.filter(|_| self.group.neighbours().len() > 1) else {
            return Ok(());
        };
        let taken = |endpoint: &mut Endpoint| endpoint.outbound.is_taken(stream).then_some(());
        self.runtime
            .wait(self.waiting(WaitKind::Flush, self.member(rank)), taken)
            .map_err(|error| self.fail(error))
    }

    /// [`Window::drain`], except for what `rank` is sure to serve before it leaves the next fence.
    #[inline]
    pub(super) fn entrust(&self, rank: Rank) -> Result<()> {
        self.settle(rank, None, Outbound::entrust)
    }

    /// Waits until `rank` has let in every batch that was sent to it behind a gate.
    #[inline]
    pub(super) fn await_admission(&self, rank: Rank) -> Result<()> {
        if self.at(rank).awaiting() == WaitKind::Flush {
            return Ok(());
        }
        self.settle(rank, None, |outbound, stream| outbound.stream(stream).admission_ticket())
    }

    /// Waits until nothing sent to `rank` uses the caller's buffers.
    #[inline]
    pub(super) fn drain_locally(&self, rank: Rank) -> Result<()> {
        self.settle(rank, None, |outbound, stream| outbound.stream(stream).local_ticket())
    }

    /// The target and stream of a ticket, unless it is done.
    #[inline]
    fn route(&self, ticket: &Ticket) -> Result<Option<(Rank, StreamId)>> {
        let Some(rank) = ticket.target else { return Ok(None) };
        let foreign = || self.fail(Error::invalid("the request belongs to another window"));
        Ok(Some((rank, *self.target(rank)?.stream.get().ok_or_else(foreign)?)))
    }

    /// Waits until an operation is complete at both ends, or fails with
    /// [`TimedOut`](crate::ErrorKind::TimedOut) at `deadline` and leaves it in progress.
    /// After any other outcome the operation has finished with the caller's buffers.
    #[inline(always)]
    pub fn wait_for(&self, ticket: &Ticket, deadline: Option<Instant>) -> Result<()> {
        if ticket.is_done() { Ok(()) } else { self.wait_in_flight(*ticket, deadline) }
    }

    fn wait_in_flight(&self, ticket: Ticket, deadline: Option<Instant>) -> Result<()> {
        let Some((rank, _)) = self.route(&ticket)? else { return Ok(()) };
        self.settle(rank, deadline, |_, _| ticket)?;
        self.release_awaited(rank, ticket.fetch != 0)
    }

    /// Sends an operation on its way, if it is waiting for more to share its batch.
    pub fn hasten(&self, ticket: &Ticket) -> Result<()> {
        let route = self.route(ticket)?;
        route.inspect(|&(_, stream)| self.runtime.endpoint.lock().outbound.hasten(stream, ticket));
        Ok(())
    }

    /// The outcome of [`Window::wait_for`], if it is known yet. If not, `waker` is woken when it
    /// may be.
    pub fn poll(&self, ticket: &Ticket, waker: Option<&Waker>) -> Poll<Result<()>> {
        let Some((rank, stream)) = self.route(ticket)? else { return Poll::Ready(Ok(())) };
        if waker.is_some() {
            self.runtime.start_service()?;
        }
        let mut endpoint = self.runtime.endpoint.lock();
        endpoint.outbound.hasten(stream, ticket);
        endpoint.poll();
        if endpoint.outbound.stream(stream).has_finished(ticket)
            || self.runtime.check_alive(self.needs(rank)).is_err()
        {
            drop(endpoint);
            return Poll::Ready(self.wait_for(ticket, None));
        }
        endpoint.outbound.nudge(waker.is_some());
        if let Some(waker) =
            waker.filter(|new| !endpoint.wakers.iter().any(|old| old.will_wake(new)))
        {
            endpoint.wakers.push(waker.clone());
            self.board.service_bell(self.runtime.party).ring();
        }
        Poll::Pending
    }

    /// Takes an operation's buffers back. It may still take effect at the target, but what it
    /// fetches is dropped. This waits only while a device is using registered memory in place.
    pub fn cancel(&self, ticket: &Ticket) -> Result<()> {
        let route = self.route(ticket)?;
        route.inspect(|&(_, stream)| {
            self.runtime.reclaim(stream, Some(ticket.fetch), ticket.transfers)
        });
        Ok(())
    }

    /// Waits until the operations up to a ticket have finished with the caller's buffers. Their
    /// failures are left for whoever completes them.
    pub(crate) fn outlast(&self, ticket: &Ticket) {
        let quiet = Ticket { fetch: u64::MAX, ..*ticket };
        ticket.target.inspect(|&rank| _ = self.settle(rank, None, |_, _| quiet));
    }
}
