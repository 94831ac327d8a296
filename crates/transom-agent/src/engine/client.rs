//! The engine's ends of the rings to one rank.

use std::time::Duration;

use transom_core::wire::{self, Header, MAX_MESSAGE, Malformed};
use transom_shm::{Board, Consumer, Entry, Outbox};

use super::link::Outgoing;

/// How long a rank gets to find a batch by itself, before its service thread is woken.
const GRACE: Duration = Duration::from_micros(4);

/// A message in a rank's ring, which the rank can still change, and a private copy of its start.
pub(super) struct Message<'a> {
    entry: Entry<'a>,
    /// Zeroes past the message's end.
    pub header: Header,
}

impl<'a> Message<'a> {
    fn next(ring: &'a mut Consumer) -> Result<Option<Self>, Malformed> {
        let Some(entry) = ring.peek()? else { return Ok(None) };
        if !(1..=MAX_MESSAGE).contains(&entry.size()) || !entry.size().is_multiple_of(8) {
            return Err(Malformed("a message of an impossible length"));
        }
        let mut header = Header::default();
        entry.copy_into(bytemuck::bytes_of_mut(&mut header));
        Ok(Some(Self { entry, header }))
    }

    /// Queues a batch or a reply, under the header that has been checked. The node that receives
    /// it checks the rest.
    pub fn pass_on(&self, link: &mut Outgoing) -> Result<(), Malformed> {
        if self.entry.size() < size_of::<Header>() {
            return Err(Malformed("a truncated message"));
        }
        let mut room = link.reserve(self.entry.size());
        self.entry.copy_into(room);
        wire::put(&mut room, &self.header);
        link.commit(self.entry.size(), Duration::ZERO);
        Ok(())
    }

    pub fn copy_to(&self, buffer: &mut Vec<u8>) {
        buffer.resize(self.entry.size(), 0);
        self.entry.copy_into(buffer);
    }
}

/// One rank on this node.
pub(super) struct Client {
    party: usize,
    requests: Consumer,
    replies: Outbox,
    /// Batches for memory that only the rank can reach, and its answers to them.
    inbox: Outbox,
    answers: Consumer,
    /// Whether its rings have changed since its bell was last rung.
    news: bool,
    /// When to see whether the inbox is being served.
    check_at: Option<Duration>,
}

impl Client {
    pub fn new(board: &Board, party: usize) -> Self {
        let (requests, replies) = board.answer(party, board.agent());
        let (inbox, answers) = board.call(board.agent(), party);
        let (replies, inbox) = (Outbox::new(replies), Outbox::new(inbox));
        Self { party, requests, replies, inbox, answers, news: false, check_at: None }
    }

    /// The next request, unless the rank has replies to read first.
    pub fn request(&mut self) -> Result<Option<Message<'_>>, Malformed> {
        if self.replies.backlog() == 0 { Message::next(&mut self.requests) } else { Ok(None) }
    }

    /// Takes that request out of the ring, which tells the rank that it has been carried out.
    pub fn finish_request(&mut self) {
        self.requests.pop();
        self.news = true;
    }

    /// The next answer to a forwarded batch.
    pub fn answer(&mut self) -> Result<Option<Message<'_>>, Malformed> {
        Message::next(&mut self.answers)
    }

    pub fn finish_answer(&mut self) {
        self.answers.pop();
        self.news = true;
    }

    pub fn reply(&mut self, message: &[u8]) {
        self.replies.push(message);
        self.news = true;
    }

    pub fn forward(&mut self, batch: &[u8], now: Duration) {
        self.inbox.push(batch);
        self.news = true;
        self.check_at.get_or_insert(now + GRACE);
    }

    /// The bytes that wait for room in its rings.
    pub fn backlog(&self) -> usize {
        self.replies.backlog() + self.inbox.backlog()
    }

    /// Refills its rings and rings its bells. Returns whether there was any news.
    pub fn tend(&mut self, board: &Board, now: Duration) -> bool {
        let news = self.replies.catch_up() | self.inbox.catch_up() | std::mem::take(&mut self.news);
        if news {
            board.wake(self.party);
        }
        if self.check_at.is_some_and(|time| now >= time) {
            self.check_at = self.rouse(board).then_some(now + 8 * GRACE);
        }
        news
    }

    /// Wakes its service thread if batches are waiting, and returns whether any are.
    pub fn rouse(&mut self, board: &Board) -> bool {
        let waiting = !self.inbox.is_drained();
        if waiting {
            board.service_bell(self.party).ring();
        }
        waiting
    }
}
