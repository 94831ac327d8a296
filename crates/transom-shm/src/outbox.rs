//! A ring's producer that never refuses a message.

use std::collections::VecDeque;

use crate::Producer;

/// Keeps, in order, what does not fit in the ring yet. Its user bounds how much that is.
#[derive(Debug)]
pub struct Outbox {
    ring: Producer,
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
}

impl Outbox {
    /// An outbox with nothing waiting.
    pub fn new(ring: Producer) -> Self {
        Self { ring, backlog: VecDeque::new(), backlog_bytes: 0 }
    }

    /// Whether a message of `len` bytes would go straight into the ring.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.backlog.is_empty() && self.ring.reserve(len).is_some()
    }

    /// Sends the message of `len` bytes that `fill` writes.
    #[inline]
    pub fn write(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        if self.backlog.is_empty()
            && let Some(room) = self.ring.reserve(len)
        {
            fill(room);
            return self.ring.commit(len);
        }
        let mut message = vec![0; len];
        fill(&mut message);
        self.backlog_bytes += len;
        self.backlog.push_back(message);
    }

    /// Sends a copy of `message`.
    #[inline]
    pub fn push(&mut self, message: &[u8]) {
        self.write(message.len(), |room| room.copy_from_slice(message));
    }

    /// Moves what now fits into the ring, and returns whether anything did.
    #[inline]
    pub fn catch_up(&mut self) -> bool {
        let before = self.backlog.len();
        while let Some(message) = self.backlog.pop_front_if(|message| self.ring.push(message)) {
            self.backlog_bytes -= message.len();
        }
        self.backlog.len() < before
    }

    /// The bytes that wait for room in the ring.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.backlog_bytes
    }

    /// Whether the consumer has taken everything.
    pub fn is_drained(&mut self) -> bool {
        self.backlog.is_empty() && self.ring.is_drained()
    }

    /// See [`Producer::is_stuck`].
    pub fn is_stuck(&mut self) -> bool {
        self.ring.is_stuck()
    }
}
