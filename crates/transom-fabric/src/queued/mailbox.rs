//! A byte stream over messages, none of which ever finds its receiver unready.
//!
//! Each end posts [`SLOTS`] receives and starts with as many credits. A message costs one, and
//! its first byte returns one for each receive posted again. The last credit is spent only on
//! a message that returns at least half, so the two ends cannot both be left with none.

use std::collections::VecDeque;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use transom_shm::Segment;

use crate::FabricError;
use crate::error::cannot;

/// The most bytes in a message.
pub(crate) const SLOT: usize = 4096;

/// How many messages may be in flight each way.
pub(crate) const SLOTS: usize = 16;

/// Messages are numbered from 0 in each direction, and take the slots in turn.
pub(crate) struct Mailbox {
    /// The receive slots, then the send slots.
    memory: Arc<Segment>,
    /// The lengths of the messages filled but not yet taken.
    waiting: VecDeque<usize>,
    taken: usize,
    confirmed: usize,
    posted: usize,
    received: usize,
    credits: usize,
    /// How many messages the peer has been told that it may send, ever.
    granted: usize,
}

impl Mailbox {
    pub fn new() -> Result<Self, FabricError> {
        let (memory, _) = Segment::create("transom-mailbox", 2 * SLOTS * SLOT)
            .map_err(|error| cannot("allocate a link's buffers")(std::io::Error::other(error)))?;
        Ok(Self {
            memory: Arc::new(memory),
            waiting: VecDeque::new(),
            taken: 0,
            confirmed: 0,
            posted: 0,
            received: 0,
            credits: SLOTS,
            granted: SLOTS,
        })
    }

    /// What the link must register. Ranges returned by other methods lie in it.
    pub fn memory(&self) -> &Arc<Segment> {
        &self.memory
    }

    fn send_slot(message: usize) -> usize {
        (SLOTS + message % SLOTS) * SLOT
    }

    fn store(&self, offset: usize, bytes: &[u8]) {
        self.memory.write(offset, bytes).expect("slots lie in the segment");
    }

    /// Starts a message, if a slot is free.
    fn open(&mut self) -> bool {
        let free = self.taken + self.waiting.len() < self.confirmed + SLOTS;
        self.waiting.extend(free.then_some(1));
        free
    }

    /// Copies in a prefix of `bytes`, and returns its length.
    pub fn queue(&mut self, bytes: &[u8]) -> usize {
        let mut done = 0;
        while done < bytes.len() && (self.waiting.back().is_some_and(|&n| n < SLOT) || self.open())
        {
            let last = self.waiting.len() - 1;
            let len = (SLOT - self.waiting[last]).min(bytes.len() - done);
            let at = Self::send_slot(self.taken + last) + self.waiting[last];
            self.store(at, &bytes[done..][..len]);
            self.waiting[last] += len;
            done += len;
        }
        done
    }

    /// The next receive to post. It must be posted before any later message is sent.
    pub fn next_receive(&mut self) -> Option<Range<usize>> {
        (self.posted < self.received + SLOTS).then(|| {
            let start = self.posted % SLOTS * SLOT;
            self.posted += 1;
            start..start + SLOT
        })
    }

    /// The next message to send, if there is one and the peer has room.
    pub fn next_message(&mut self) -> Option<Range<usize>> {
        let owed = self.posted.saturating_sub(self.granted);
        let urgent = owed >= SLOTS / 2;
        if self.credits <= usize::from(!urgent) {
            return None;
        }
        if urgent && self.waiting.is_empty() {
            self.open();
        }
        let (start, len) = (Self::send_slot(self.taken), self.waiting.pop_front()?);
        self.store(start, &[owed as u8]);
        self.granted += owed;
        self.credits -= 1;
        self.taken += 1;
        Some(start..start + len)
    }

    /// Frees the slot of the oldest message, which the device has sent.
    pub fn confirm(&mut self) {
        self.confirmed += 1;
    }

    /// The stream bytes of the next message, whose receive has completed with `len` bytes.
    pub fn receive(&mut self, len: usize) -> Result<&[u8], FabricError> {
        let start = self.received % SLOTS * SLOT;
        self.received += 1;
        // SAFETY: the slot lies in the segment, which no peer can name. The device has
        // finished with it, and it is not posted again until this borrow has ended.
        let slot = unsafe { slice::from_raw_parts(self.memory.as_ptr().add(start), SLOT) };
        match slot.get(..len) {
            Some(&[returned, ref bytes @ ..]) if self.credits + usize::from(returned) <= SLOTS => {
                self.credits += usize::from(returned);
                Ok(bytes)
            }
            _ => Err(FabricError::Protocol(format!("a malformed message of {len} bytes"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A mailbox with a device that acts only when told to.
    struct End {
        mailbox: Mailbox,
        receives: VecDeque<Range<usize>>,
        outbound: VecDeque<Vec<u8>>,
        unconfirmed: usize,
        sent: usize,
        heard: Vec<u8>,
    }

    impl End {
        fn new() -> Self {
            let mailbox = Mailbox::new().unwrap();
            let (receives, outbound, heard) = Default::default();
            let mut end = Self { mailbox, receives, outbound, unconfirmed: 0, sent: 0, heard };
            end.transmit();
            end
        }

        fn transmit(&mut self) {
            self.receives.extend(std::iter::from_fn(|| self.mailbox.next_receive()));
            while let Some(range) = self.mailbox.next_message() {
                let mut message = vec![0; range.len()];
                self.mailbox.memory.read(range.start, &mut message).unwrap();
                self.outbound.push_back(message);
                self.unconfirmed += 1;
            }
        }

        fn take(&mut self, message: &[u8]) {
            let slot = self.receives.pop_front().expect("a message found no receive");
            self.mailbox.store(slot.start, message);
            self.heard.extend(self.mailbox.receive(message.len()).unwrap());
        }
    }

    #[test]
    fn any_interleaving_delivers_both_streams_and_then_falls_silent() {
        let stream: Vec<u8> = (0..150_000).map(|i| (i % 251) as u8).collect();
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut ends = [End::new(), End::new()];
            for _ in 0..30_000 {
                ends.rotate_left(rng.usize(..2));
                let [this, other] = &mut ends;
                match rng.u8(..4) {
                    0 => {
                        let end = stream.len().min(this.sent + (1 << rng.u32(..17)));
                        this.sent += this.mailbox.queue(&stream[this.sent..end]);
                    }
                    1 => this.transmit(),
                    2 if this.unconfirmed > 0 => {
                        this.unconfirmed -= 1;
                        this.mailbox.confirm();
                    }
                    _ => this.outbound.pop_front().iter().for_each(|message| other.take(message)),
                }
            }
            let done = |end: &End| end.heard == stream && end.outbound.is_empty();
            assert!(ends.iter().all(done), "seed {seed}");
        }
    }

    #[test]
    fn empty_or_oversized_messages_and_unearned_credits_are_refused() {
        for (first, len) in [(0, 0), (0, SLOT + 1), (1, 1)] {
            let mut mailbox = Mailbox::new().unwrap();
            mailbox.store(0, &[first]);
            assert!(matches!(mailbox.receive(len), Err(FabricError::Protocol(_))));
        }
    }
}
