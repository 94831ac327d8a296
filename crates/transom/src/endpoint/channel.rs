//! The rings and the hatch to one party that serves this rank's requests.

use transom_shm::{Board, Consumer, Hatch, Outbox, Slip};

pub(super) struct Channel {
    pub party: usize,
    pub requests: Outbox,
    pub replies: Consumer,
    pub hatch: Hatch,
    /// Whether the oldest reply that is due will come through the hatch.
    pub at_hatch: bool,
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
        let hatch = board.hatch(caller, party);
        Self {
            party,
            requests,
            replies,
            hatch,
            at_hatch: false,
            max_message,
            awaited: 0,
            urgent: 0,
        }
    }

    /// Sends a request of `len` bytes that gets one reply.
    #[inline]
    pub fn ask(&mut self, board: &Board, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.requests.write(len, fill);
        self.awaited += 1;
        board.wake(self.party);
    }

    /// [`Channel::ask`], through the hatch. No reply may be due, and both messages must fit a [`Slip`].
    #[inline]
    pub fn ask_alone(&mut self, board: &Board, len: usize, fill: impl FnOnce(&mut [u8])) {
        let request = &mut Slip::default()[..len / 8];
        fill(bytemuck::cast_slice_mut(request));
        self.hatch.ask(request);
        (self.awaited, self.at_hatch) = (1, true);
        board.wake(self.party);
    }

    #[inline]
    pub fn count_reply(&mut self) {
        self.awaited -= 1;
        self.urgent = self.urgent.saturating_sub(1);
    }

    /// Whether the server has left requests waiting: any if `strict`, and otherwise urgent ones,
    /// with none taken since the last look.
    pub fn is_neglected(&mut self, strict: bool) -> bool {
        match strict {
            true => self.awaited > 0 && (self.hatch.is_asked() || !self.requests.is_drained()),
            false => self.urgent > 0 && (self.hatch.is_asked() || self.requests.is_stuck()),
        }
    }

    /// Whether any message would go straight into the ring.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.requests.has_room(self.max_message)
    }
}
