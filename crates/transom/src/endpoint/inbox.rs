//! Serves batches for what only this process can reach: its own memory, and its mailbox.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use transom_core::wire::{self, Fault, Gate, Header, MAILBOX};
use transom_shm::{Applied, Board, Consumer, Exposure, Hatch, MAX_LOCAL_RANKS, Producer, Slip};

use super::closing::{Closing, holds_back};
use super::mailbox::Mailbox;
use super::{TRUSTED, UNREAD};

/// One party that sends this rank batches.
struct Caller {
    party: usize,
    requests: Consumer,
    replies: Producer,
    hatch: Hatch,
}

/// By caller and window: a batch that waits for a post, and those behind it.
type Parked = FxHashMap<(usize, u32), VecDeque<Vec<u8>>>;

pub(crate) struct Inbox {
    party: usize,
    callers: Vec<Caller>,
    /// A bit for each party in `callers`.
    known: [u64; MAX_LOCAL_RANKS / 64 + 1],
    parked: Parked,
    pub served: Served,
}

/// What batches are applied to.
pub(crate) struct Served {
    board: Board,
    /// By window number.
    pub exposures: FxHashMap<u32, Exposure>,
    pub mailbox: Mailbox,
    pub fences: Vec<Closing>,
}

/// Why a batch has not been answered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delay {
    NotPosted,
    /// There is none, or its turn has not come, or there is no room for its reply.
    NotNow,
    /// Another thread has the accumulate lock, and not for long.
    Busy,
}

impl Served {
    #[inline(always)]
    fn serve_into(&mut self, batch: &[u8], replies: &mut Producer) -> Result<(), Delay> {
        let room = replies.reserve(header(batch).reply_room().expect(TRUSTED));
        let len = self.serve(batch, room.ok_or(Delay::NotNow)?)?;
        replies.commit(len);
        Ok(())
    }

    /// Writes the reply into `room`, and returns its length.
    #[inline(always)]
    fn serve(&mut self, batch: &[u8], room: &mut [u8]) -> Result<usize, Delay> {
        let (header, records) = (header(batch), &batch[size_of::<Header>()..]);
        if holds_back(&self.fences, &header) {
            return Err(Delay::NotNow);
        }
        let mut exposure = self.exposures.get_mut(&header.window);
        // The agent forwards only what has passed its gate.
        if let (Gate::OddPost | Gate::EvenPost, Some(window)) =
            (Gate::parse(header.gate).expect(TRUSTED), &exposure)
            && self.board.party(header.origin).is_some()
        {
            match window.control().has_posted(header.member, header.gate == Gate::OddPost as u8) {
                None => return Err(Delay::NotPosted),
                Some(posted) => exposure = exposure.filter(|_| posted),
            }
        }
        let len = match exposure {
            Some(exposure) => {
                match exposure.apply(&self.board, header, records, room).expect(TRUSTED) {
                    Applied::Reply(len) => len,
                    Applied::Busy(_) => {
                        std::thread::yield_now();
                        return Err(Delay::Busy);
                    }
                }
            }
            None if header.window == MAILBOX => {
                header.answer(room, 0, self.mailbox.take(header.origin, records).expect(TRUSTED))
            }
            None => header.answer(room, 0, Some(Fault::freed())),
        };
        Ok(len)
    }
}

#[inline(always)]
fn header(mut batch: &[u8]) -> Header {
    wire::take(&mut batch).expect(TRUSTED)
}

impl Inbox {
    pub(super) fn new(board: Board, party: usize) -> Self {
        let (callers, known, parked, exposures, mailbox, fences) = Default::default();
        Self { party, callers, known, parked, served: Served { board, exposures, mailbox, fences } }
    }

    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        self.find_callers();
        // One batch from each, so that none shuts out the others.
        (0..self.callers.len())
            .fold(self.unpark(), |worked, index| (self.take(index) != Err(Delay::NotNow)) | worked)
    }

    /// Serves what was sent ahead of the fence on `window`, whose barrier is over or has failed.
    pub fn end_fence(&mut self, window: u32) {
        self.find_callers();
        while self.unpark() {}
        self.take_from_each(UNREAD);
        self.served.fences.retain(|fence| fence.window != window);
        // One who was held back may be asleep, and will call the service thread only if woken.
        self.unpark();
        self.take_from_each(1);
    }

    fn take_from_each(&mut self, most: usize) {
        for index in 0..self.callers.len() {
            let outcomes = std::iter::repeat_with(|| self.take(index));
            let taken = outcomes.take_while(|&taken| taken != Err(Delay::NotNow)).flatten();
            taken.take(most).for_each(drop);
        }
    }

    #[inline]
    fn find_callers(&mut self) {
        let board = &self.served.board;
        for word in 0..=board.agent() / 64 {
            let mut new = board.callers(self.party, word) & !self.known[word];
            self.known[word] |= new;
            while new != 0 {
                let party = word * 64 + new.trailing_zeros() as usize;
                let (requests, replies) = board.answer(party, self.party);
                self.callers.push(Caller {
                    party,
                    requests,
                    replies,
                    hatch: board.hatch(party, self.party),
                });
                new &= new - 1;
            }
        }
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
                let outcome = self.served.serve_into(batch, replies);
                worked |= matches!(outcome, Ok(()) | Err(Delay::Busy));
                if outcome.is_err() {
                    return true;
                }
                batches.pop_front();
                self.served.board.wake(*party);
            }
            false
        });
        worked
    }

    /// Serves or parks a caller's next batch.
    #[inline]
    fn take(&mut self, index: usize) -> Result<(), Delay> {
        let Self { callers, parked, served, .. } = self;
        let Caller { party, requests, replies, hatch } = &mut callers[index];
        // What is at the hatch is older than anything in the ring, so it is looked for second.
        let entry = requests.peek().expect(TRUSTED);
        if hatch.is_asked() {
            let (request, reply) = (&mut Slip::default(), &mut Slip::default());
            let batch = bytemuck::cast_slice(hatch.request(request).expect(TRUSTED));
            let len = serve_or_park(parked, index, batch, || {
                served.serve(batch, bytemuck::cast_slice_mut(reply))
            })?;
            hatch.answer(&reply[..len.unwrap_or(0) / 8]);
        } else {
            let entry = entry.ok_or(Delay::NotNow)?;
            entry.prefetch();
            // SAFETY: the producer is a rank of this job or its agent.
            let batch = unsafe { entry.bytes() };
            serve_or_park(parked, index, batch, || served.serve_into(batch, replies))?;
            requests.pop();
        }
        served.board.wake(*party);
        Ok(())
    }
}

/// What `serve` gives, or `None` if a caller's batch has been parked.
#[inline(always)]
fn serve_or_park<T>(
    parked: &mut Parked,
    caller: usize,
    batch: &[u8],
    serve: impl FnOnce() -> Result<T, Delay>,
) -> Result<Option<T>, Delay> {
    let key = (caller, header(batch).window);
    match if parked.contains_key(&key) { Err(Delay::NotPosted) } else { serve() } {
        Err(Delay::NotPosted) => parked.entry(key).or_default().push_back(batch.to_vec()),
        served => return served.map(Some),
    }
    Ok(None)
}
