//! Serves batches for what only this process can reach: its own memory, and its mailbox.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use transom_core::Rank;
use transom_core::races::{Ledger, Use};
use transom_core::wire::{self, Code, Fault, FaultCode, Header, MAILBOX, Malformed, Records};
use transom_shm::{Applied, Board, Consumer, Exposure, MAX_LOCAL_RANKS, Producer};

use super::TRUSTED;

/// The rings from one party that sends this rank batches.
struct Caller {
    party: usize,
    requests: Consumer,
    replies: Producer,
}

pub(crate) struct Inbox {
    board: Board,
    party: usize,
    callers: Vec<Caller>,
    /// A bit for each party in `callers`.
    known: [u64; MAX_LOCAL_RANKS / 64 + 1],
    /// By window number.
    pub exposures: FxHashMap<u32, Exposure>,
    pub mailbox: Mailbox,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Unread bytes, by group and the sender's rank in the job.
    mail: FxHashMap<(u64, Rank), VecDeque<u8>>,
    /// The race checker's, by window number. They hold ranks of the job.
    pub ledgers: FxHashMap<u32, Ledger>,
}

impl Mailbox {
    /// Moves what has come from `sender` to the front of `room`, and moves `room` past it.
    pub fn read(&mut self, group: u64, sender: Rank, room: &mut &mut [u8]) {
        let Some(unread) = self.mail.get_mut(&(group, sender)) else { return };
        while let Ok(len @ 1..) = std::io::Read::read(unread, room) {
            *room = &mut std::mem::take(room)[len..];
        }
        if unread.is_empty() {
            self.mail.remove(&(group, sender));
        }
    }

    fn take(&mut self, origin: Rank, records: &[u8]) -> Result<Option<Fault>, Malformed> {
        let mut records = Records(records);
        while let Some((code, record, _, payload)) = records.read()? {
            if code == Code::Mail {
                self.mail.entry((record.offset, origin)).or_default().extend(payload);
                continue;
            }
            let Some(ledger) = self.ledgers.get_mut(&(record.offset as u32)) else { continue };
            if code == Code::Release {
                ledger.release(origin, record.op != 0);
                continue;
            }
            let bounds: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(payload);
            let ranges: Vec<_> = bounds.into_iter().map(|[start, end]| start..end).collect();
            if let Err((rank, bytes)) = ledger.claim(origin, Use::parse(record.op)?, &ranges) {
                let len = (bytes.end - bytes.start) as usize;
                return Ok(Some(Fault { rank, ..Fault::new(FaultCode::Race, bytes.start, len) }));
            }
        }
        Ok(None)
    }
}

impl Inbox {
    pub(super) fn new(board: Board, party: usize) -> Self {
        let (callers, known, exposures, mailbox) = Default::default();
        Self { board, party, callers, known, exposures, mailbox }
    }

    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        for word in 0..=self.board.agent() / 64 {
            let mut new = self.board.callers(self.party, word) & !self.known[word];
            self.known[word] |= new;
            while new != 0 {
                let party = word * 64 + new.trailing_zeros() as usize;
                let (requests, replies) = self.board.answer(party, self.party);
                self.callers.push(Caller { party, requests, replies });
                new &= new - 1;
            }
        }
        // One batch from each, so that none shuts out the others.
        (0..self.callers.len())
            .fold(false, |worked, index| self.serve(index).expect(TRUSTED) | worked)
    }

    /// Serves a caller's next batch, if there is room for the reply. Its gate has been passed.
    #[inline]
    fn serve(&mut self, index: usize) -> Result<bool, Malformed> {
        let Caller { party, requests, replies } = &mut self.callers[index];
        let Some(entry) = requests.peek()? else { return Ok(false) };
        entry.prefetch();
        // SAFETY: the producer is a rank of this job or its agent.
        let mut records = unsafe { entry.bytes() };
        let header: Header = wire::take(&mut records)?;
        let Some(room) = replies.reserve(header.reply_room()?) else { return Ok(false) };
        let len = match self.exposures.get_mut(&header.window) {
            Some(exposure) => match exposure.apply(&self.board, header, records, room)? {
                Applied::Reply(len) => len,
                // Another thread of this process has the lock, and not for long.
                Applied::Busy(_) => {
                    std::thread::yield_now();
                    return Ok(true);
                }
            },
            None if header.window == MAILBOX => {
                header.answer(room, 0, self.mailbox.take(header.origin, records)?)
            }
            None => header.answer(room, 0, Some(Fault::freed())),
        };
        replies.commit(len);
        requests.pop();
        self.board.wake(*party);
        Ok(true)
    }
}
