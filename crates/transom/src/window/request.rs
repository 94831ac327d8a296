//! One operation in progress.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::raw::{self, Ticket};
use crate::{Error, Result};

/// An operation that may not be complete yet, and the buffer that it fills.
///
/// Wait for it, test it or `.await` it to have the buffer before the epoch ends. Dropping it
/// leaves the operation to complete with the epoch.
#[derive(Debug)]
pub struct Request<'e, D> {
    window: &'e raw::Window,
    ticket: Ticket,
    /// `None` once the operation has failed, or a future has returned it.
    buffer: Option<D>,
}

impl<'e, D> Request<'e, D> {
    #[inline(always)]
    pub(super) fn new(window: &'e raw::Window, ticket: Ticket, buffer: D) -> Self {
        Self { window, ticket, buffer: Some(buffer) }
    }

    #[inline(always)]
    fn take(&mut self) -> Result<D> {
        self.buffer
            .take()
            .ok_or_else(|| Error::invalid("the request has already given its outcome"))
    }

    /// Notes that the operation has ended.
    fn ended(&mut self, outcome: Result<()>) -> Result<bool> {
        self.ticket = Ticket::DONE;
        outcome.map(|()| true).inspect_err(|_| self.buffer = None)
    }

    /// Waits until the operation is complete, and gives the buffer back.
    #[inline(always)]
    pub fn wait(mut self) -> Result<D> {
        self.window.wait_for(&self.ticket, None)?;
        self.take()
    }

    /// Whether the operation is complete, so that [`Request::wait`] would return at once.
    pub fn test(&mut self) -> Result<bool> {
        match self.window.poll(&self.ticket, None) {
            Poll::Ready(outcome) => self.ended(outcome),
            Poll::Pending => Ok(false),
        }
    }

    /// [`Request::test`], after waiting up to `timeout` for it to be true.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<bool> {
        match self.window.wait_for(&self.ticket, Instant::now().checked_add(timeout)) {
            Err(error) if error.is_timeout() => Ok(false),
            outcome => self.ended(outcome),
        }
    }

    /// Gives the buffer back now. The operation may still take effect at the target, but it will
    /// not touch the buffer again, of which it may have filled any part.
    ///
    /// A device cannot be stopped, so a read straight into registered memory is waited for.
    pub fn cancel(mut self) -> Result<D> {
        self.window.cancel(&self.ticket)?;
        self.take()
    }
}

impl<D> Unpin for Request<'_, D> {}

/// Works on any executor: a thread of transom's wakes the task.
impl<D> Future for Request<'_, D> {
    type Output = Result<D>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<D>> {
        let outcome = ready!(self.window.poll(&self.ticket, Some(context.waker())));
        Poll::Ready(self.ended(outcome).and_then(|_| self.take()))
    }
}
