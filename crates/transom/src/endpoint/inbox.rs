//! Serves batches for what only this process can reach: its own memory, and its mailbox.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use transom_core::wire::{self, Fault, Gate, Header, MAILBOX, Malformed};
use transom_shm::{Applied, Board, Consumer, Exposure, MAX_LOCAL_RANKS, Producer};

use super::TRUSTED;
use super::mailbox::Mailbox;

/// The rings from one party that sends this rank batches.
struct Caller {
    party: usize,
    requests: Consumer,
    replies: Producer,
}

pub(crate) struct Inbox {
    party: usize,
    callers: Vec<Caller>,
    /// A bit for each party in `callers`.
    known: [u64; MAX_LOCAL_RANKS / 64 + 1],
    /// By caller and window: a batch that waits for a post, and those behind it.
    parked: FxHashMap<(usize, u32), VecDeque<Vec<u8>>>,
    pub served: Served,
}

/// What batches are applied to.
pub(crate) struct Served {
    board: Board,
    /// By window number.
    pub exposures: FxHashMap<u32, Exposure>,
    pub mailbox: Mailbox,
}

/// What became of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Answered,
    NotPosted,
    NoRoom,
    /// Another thread has the accumulate lock, and not for long.
    Busy,
}

impl Served {
    #[inline(always)]
    fn serve(&mut self, mut records: &[u8], replies: &mut Producer) -> Result<Outcome, Malformed> {
        let header: Header = wire::take(&mut records)?;
        let Some(room) = replies.reserve(header.reply_room()?) else { return Ok(Outcome::NoRoom) };
        let mut exposure = self.exposures.get_mut(&header.window);
        // The agent forwards only what has passed its gate.
        if let (Gate::OddPost | Gate::EvenPost, Some(window)) =
            (Gate::parse(header.gate)?, &exposure)
            && self.board.party(header.origin).is_some()
        {
            match window.control().has_posted(header.member, header.gate == Gate::OddPost as u8) {
                None => return Ok(Outcome::NotPosted),
                Some(posted) => exposure = exposure.filter(|_| posted),
            }
        }
        let len = match exposure {
            Some(exposure) => match exposure.apply(&self.board, header, records, room)? {
                Applied::Reply(len) => len,
                Applied::Busy(_) => {
                    std::thread::yield_now();
                    return Ok(Outcome::Busy);
                }
            },
            None if header.window == MAILBOX => {
                header.answer(room, 0, self.mailbox.take(header.origin, records)?)
            }
            None => header.answer(room, 0, Some(Fault::freed())),
        };
        replies.commit(len);
        Ok(Outcome::Answered)
    }
}

impl Inbox {
    pub(super) fn new(board: Board, party: usize) -> Self {
        let (callers, known, parked, exposures, mailbox) = Default::default();
        Self { party, callers, known, parked, served: Served { board, exposures, mailbox } }
    }

    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        let board = &self.served.board;
        for word in 0..=board.agent() / 64 {
            let mut new = board.callers(self.party, word) & !self.known[word];
            self.known[word] |= new;
            while new != 0 {
                let party = word * 64 + new.trailing_zeros() as usize;
                let (requests, replies) = board.answer(party, self.party);
                self.callers.push(Caller { party, requests, replies });
                new &= new - 1;
            }
        }
        // One batch from each, so that none shuts out the others.
        (0..self.callers.len())
            .fold(self.unpark(), |worked, index| self.take(index).expect(TRUSTED) | worked)
    }

    /// Serves the parked batches that can go ahead, and returns whether there were any.
    #[inline]
    pub fn unpark(&mut self) -> bool {
        !self.parked.is_empty() && self.retry_parked()
    }

    fn retry_parked(&mut self) -> bool {
        let mut worked = false;
        self.parked.retain(|&(index, _), batches| {
            let Caller { party, replies, .. } = &mut self.callers[index];
            while let Some(batch) = batches.front() {
                let outcome = self.served.serve(batch, replies).expect(TRUSTED);
                worked |= matches!(outcome, Outcome::Answered | Outcome::Busy);
                if outcome != Outcome::Answered {
                    return true;
                }
                batches.pop_front();
                self.served.board.wake(*party);
            }
            false
        });
        worked
    }

    /// Serves or parks a caller's next batch, if there is room for the reply.
    #[inline]
    fn take(&mut self, index: usize) -> Result<bool, Malformed> {
        let Caller { party, requests, replies } = &mut self.callers[index];
        let Some(entry) = requests.peek()? else { return Ok(false) };
        entry.prefetch();
        // SAFETY: the producer is a rank of this job or its agent.
        let batch = unsafe { entry.bytes() };
        let key = (index, wire::take::<Header>(&mut &*batch)?.window);
        let behind = self.parked.contains_key(&key);
        match if behind { Outcome::NotPosted } else { self.served.serve(batch, replies)? } {
            Outcome::Answered => {}
            Outcome::NotPosted => self.parked.entry(key).or_default().push_back(batch.to_vec()),
            Outcome::NoRoom => return Ok(false),
            Outcome::Busy => return Ok(true),
        }
        requests.pop();
        self.served.board.wake(*party);
        Ok(true)
    }
}
