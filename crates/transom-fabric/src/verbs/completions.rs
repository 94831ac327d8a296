//! Completion queues that cannot overrun.
//!
//! When a queue pair fails, every request on it completes, signalled or not. So a link holds
//! a seat worth all its requests, and a seat is given out again only after its queue has been
//! seen empty. Each new queue has twice the seats of the last, up to the device's limit.

use std::io;
use std::sync::Arc;

use ibverbs_sys as ffi;

use super::raw::{CompletionQueue, Domain};
use crate::FabricError;
use crate::queued::cannot_pin;

/// The most completions taken from one queue in one poll.
const BATCH: usize = 32;

/// The usual size of a queue's entry, for reporting how much could not be pinned.
pub(super) const ENTRY_BYTES: usize = 64;

struct Queue {
    /// Every other owner is a queue pair.
    cq: Arc<CompletionQueue>,
    seats: usize,
    /// Seats of live links, and of dead ones whose completions may remain.
    taken: usize,
}

#[derive(Default)]
pub(super) struct Completions {
    queues: Vec<Queue>,
    /// Taken from the queues, and not yet acted on.
    pub polled: Vec<ffi::ibv_wc>,
}

impl Completions {
    /// A queue with room for a link of `entries` requests, the same for every link.
    pub fn seat(
        &mut self,
        domain: &Arc<Domain>,
        entries: usize,
    ) -> Result<&Arc<CompletionQueue>, FabricError> {
        let free = self.queues.iter().position(|queue| queue.taken < queue.seats);
        let index = free.unwrap_or(self.queues.len());
        if free.is_none() {
            let most = domain.context.attributes.max_cqe as usize / entries;
            let seats = self.queues.last().map_or(4, |last| last.seats * 2).min(most);
            let cq = CompletionQueue::new(domain, seats * entries).map_err(|error| {
                cannot_pin("create a completion queue", seats * entries * ENTRY_BYTES, error)
            })?;
            self.queues.push(Queue { cq: Arc::new(cq), seats, taken: 0 });
        }
        self.queues[index].taken += 1;
        Ok(&self.queues[index].cq)
    }

    pub fn poll(&mut self) -> io::Result<()> {
        for queue in &mut self.queues {
            if queue.cq.poll(&mut self.polled, BATCH)? < BATCH {
                queue.taken = Arc::strong_count(&queue.cq) - 1;
            }
        }
        Ok(())
    }

    /// Asks for notifications, and then takes what came too early to cause one.
    pub fn arm(&mut self) -> io::Result<()> {
        self.queues.iter().try_for_each(|queue| queue.cq.notify())?;
        self.poll()
    }
}
