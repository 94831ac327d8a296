//! This rank's end of every ring: the streams that it sends, and the batches that it serves.
//!
//! The endpoint sits behind one lock and never waits. Operations on memory that this rank has
//! mapped do not come here.

mod channel;
mod closing;
mod entry;
mod inbox;
mod mailbox;
mod outbound;
mod stream;

use std::task::Waker;

pub(crate) use closing::Closing;
pub(crate) use entry::Entry;
pub(crate) use inbox::Inbox;
pub(crate) use outbound::{Haste, Outbound};
pub use stream::Ticket;
pub(crate) use stream::{Landing, StreamId, Trouble};
use transom_shm::Board;

pub(crate) struct Endpoint {
    pub outbound: Outbound,
    pub inbox: Inbox,
    /// Tasks to wake at the next event.
    pub wakers: Vec<Waker>,
    /// Whether a thread is in a wait, which polls, so that the service thread can stand down.
    pub attended: bool,
    /// How many losses the tasks have been woken for.
    pub losses_told: u32,
}

impl Endpoint {
    pub fn new(board: &Board, party: usize, ranks: usize) -> Self {
        let outbound = Outbound::new(board.clone(), party, ranks);
        Self {
            outbound,
            inbox: Inbox::new(board.clone(), party),
            wakers: Vec::new(),
            attended: false,
            losses_told: 0,
        }
    }

    /// Takes replies and serves batches, and returns whether there were any.
    #[inline]
    pub fn poll(&mut self) -> bool {
        let worked = self.inbox.poll() | self.outbound.poll();
        if worked && !self.wakers.is_empty() {
            self.wake_tasks();
        }
        worked
    }

    pub fn wake_tasks(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
    }
}

/// With this many batches unanswered a stream looks for replies, or they could fill their ring.
const UNREAD: usize = 32;

/// The message of a panic on bytes from this job's own ranks or its agent, which are trusted.
const TRUSTED: &str = "the job's shared memory has been overwritten";
