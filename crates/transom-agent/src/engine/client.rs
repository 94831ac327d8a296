//! The engine's ends of the rings to one rank.

use std::time::Duration;

use transom_core::wire::{MAX_MESSAGE, Malformed};
use transom_shm::{Board, Consumer, Outbox};

/// How long a rank gets to find a batch by itself, before its service thread is woken.
const GRACE: Duration = Duration::from_micros(4);

/// Copies the next message of `ring`, if any, into `buffer`, where the rank cannot change it.
fn receive(ring: &mut Consumer, buffer: &mut Vec<u8>) -> Result<bool, Malformed> {
    let Some(entry) = ring.peek()? else { return Ok(false) };
    entry.copy_to(buffer);
    if buffer.is_empty() || buffer.len() > MAX_MESSAGE || !buffer.len().is_multiple_of(8) {
        return Err(Malformed("a message of an impossible length"));
    }
    Ok(true)
}

/// One rank on this node.
pub(super) struct Client {
    party: usize,
    requests: Consumer,
    replies: Outbox,
    /// Batches for memory that only the rank can reach, and its answers to them.
    inbox: Outbox,
    answers: Consumer,
    /// The copy of a request that cannot be carried out yet.
    pub held: Option<Vec<u8>>,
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
        Self { party, requests, replies, inbox, answers, held: None, news: false, check_at: None }
    }

    /// Copies the next request, unless the rank has replies to read first.
    pub fn request(&mut self, buffer: &mut Vec<u8>) -> Result<bool, Malformed> {
        Ok(self.replies.backlog() == 0 && receive(&mut self.requests, buffer)?)
    }

    /// Takes that request out of the ring, which tells the rank that it has been carried out.
    pub fn finish_request(&mut self) {
        self.requests.pop();
        self.news = true;
    }

    /// Takes the next answer to a forwarded batch.
    pub fn answer(&mut self, buffer: &mut Vec<u8>) -> Result<bool, Malformed> {
        let found = receive(&mut self.answers, buffer)?;
        if found {
            self.answers.pop();
            self.news = true;
        }
        Ok(found)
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
