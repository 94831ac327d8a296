//! The rings to one party that serves this rank's requests.

use transom_shm::{Board, Consumer, Outbox};

pub(super) struct Channel {
    pub party: usize,
    pub requests: Outbox,
    pub replies: Consumer,
    /// The size of the largest message.
    pub max_message: usize,
    /// How many replies are due. With none, the rings need no polling.
    pub awaited: usize,
    /// How many of those must come before nobody is kept waiting.
    pub urgent: usize,
}

impl Channel {
    pub fn open(board: &Board, caller: usize, party: usize) -> Self {
        let (requests, replies) = board.call(caller, party);
        let (requests, max_message) = (Outbox::new(requests), board.max_message(party));
        Self { party, requests, replies, max_message, awaited: 0, urgent: 0 }
    }

    /// Sends a request of `len` bytes that gets one reply.
    #[inline]
    pub fn ask(&mut self, board: &Board, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.requests.write(len, fill);
        self.awaited += 1;
        board.wake(self.party);
    }

    /// Whether any message would go straight into the ring.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.requests.has_room(self.max_message)
    }
}
