//! Batches of operations, and their replies.
//!
//! A *stream* is everything that one origin sends to one target's part of one window.
//! Its batches are applied in order, each whole, and each gets exactly one reply.
//!
//! A batch is a [`Header`] and records. A reply is the same header, then for each record
//! that fetches a word (1 if it succeeded) and the padded data, then a [`Fault`] if flagged.

use bytemuck::{Pod, Zeroable};

use super::{Malformed, Tag, coded, padded, take, take_bytes};
use crate::Rank;

/// The window number of a rank's mailbox, which takes the data of collectives.
pub const MAILBOX: u32 = 0;

/// The most plans that a target keeps for one stream.
pub const MAX_PLANS: usize = 1024;

/// The most bytes that they may take, encoded.
pub const MAX_PLAN_BYTES: usize = 1 << 30;

/// How many bytes of batches and replies one stream may have unanswered, in a job of `ranks`.
pub fn credit(ranks: usize) -> usize {
    ((256 << 20) / ranks).clamp(256 << 10, 1 << 20)
}

coded! {
    /// What must happen at the target before a batch, and those behind it, may be applied.
    Gate, "an unknown gate" {
        /// Nothing.
        Open,
        /// The origin gets a shared lock.
        Shared,
        /// The origin gets the exclusive lock.
        Exclusive,
        /// The origin gets a shared lock, for a lock-all epoch that already holds others.
        SharedLate,
        /// The target has posted to the origin an odd number of times.
        OddPost,
        /// The same, an even number of times.
        EvenPost,
    }
}

/// The start of a batch or a reply.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// [`Tag::Batch`] or [`Tag::Reply`].
    pub tag: u8,
    /// A [`Gate`].
    pub gate: u8,
    /// Any of the constants below.
    pub flags: u16,
    /// The issuer, as a rank of the job.
    pub origin: Rank,
    /// The owner of the memory, as a rank of the job.
    pub target: Rank,
    /// The target's number for the window.
    pub window: u32,
    /// The origin's number for the stream.
    pub stream: u32,
    /// The issuer, as a rank of the window's group.
    pub member: Rank,
    /// The bytes that fetched data takes in the reply.
    pub fetched: u64,
}

impl Header {
    /// The batch must be applied under the target's accumulate lock.
    pub const ATOMIC: u16 = 1;
    /// The batch may not leave until the stream's earlier transfers have landed.
    pub const AFTER_TRANSFERS: u16 = 2;
    /// The reply ends with a [`Fault`].
    pub const FAULT: u16 = 4;
    /// Nobody is waiting for the reply, so it may be held back briefly to share a packet.
    pub const UNHURRIED: u16 = 8;
    /// The origin has left an odd number of the window's fences, if they are counted.
    pub const ODD_FENCES: u16 = 16;

    /// The most bytes that the reply to this batch can take.
    #[inline]
    pub fn reply_room(&self) -> Result<usize, Malformed> {
        let room = (size_of::<Self>() + size_of::<Fault>()).saturating_add(self.fetched as usize);
        (room <= super::MAX_MESSAGE).then_some(room).ok_or(Malformed("an oversized reply"))
    }

    /// Writes the start and end of a reply around the `fetched` bytes already in `room`,
    /// and returns the reply's length.
    #[inline]
    pub fn answer(self, room: &mut [u8], fetched: usize, fault: Option<Fault>) -> usize {
        let flags = if fault.is_some() { Self::FAULT } else { 0 };
        let header = Self { tag: Tag::Reply as u8, flags, fetched: fetched as u64, ..self };
        super::put(&mut &mut *room, &header);
        let end = size_of::<Self>() + fetched;
        let Some(fault) = fault else { return end };
        super::put(&mut &mut room[end..], &fault);
        end + size_of::<Fault>()
    }
}

coded! {
    /// What a record asks for.
    Code, "an unknown kind of record" {
        /// Store the payload.
        Put,
        /// Fetch `len` bytes.
        Get,
        /// Combine the payload into memory with `op`.
        Accumulate,
        /// Fetch, then accumulate.
        GetAccumulate,
        /// Fetch under the accumulate lock.
        AtomicGet,
        /// Fetch, and store the payload's second half if memory equals its first.
        CompareAndSwap,
        /// Add the payload to signal number `offset`, or store it there if `op` is not 0.
        Signal,
        /// The same, unless the access before it was refused.
        PutSignal,
        /// Release the lock that the [`Gate`] in `op` took.
        Unlock,
        /// End the access epoch that a post allowed.
        Complete,
        /// Fail if the target is freeing the window.
        Probe,
        /// The next piece of an encoded plan, of which `offset` more bytes follow.
        Plan,
        /// Drop the stream's plans; the next is number 0 again.
        ForgetPlans,
        /// Bytes for a collective of group `offset`. Mailbox only.
        Mail,
        /// Enter the payload's byte ranges, used as `op` says, in the race checker's ledger
        /// for window `offset`. Mailbox only.
        Claim,
        /// Take the origin's claims out of that ledger, but for its puts if `op` is not 0.
        /// Mailbox only.
        Release,
    }
}

impl Code {
    /// Whether the reply carries data for it.
    #[inline]
    pub fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::GetAccumulate | Self::AtomicGet | Self::CompareAndSwap)
    }

    /// Whether it announces that the stream's earlier operations have taken effect.
    #[inline]
    pub fn follows_transfers(self) -> bool {
        matches!(self, Self::Signal | Self::PutSignal | Self::Unlock | Self::Complete)
    }

    /// Whether its batch must leave at once.
    #[inline]
    pub fn ends_batch(self) -> bool {
        self.follows_transfers()
            || matches!(self, Self::Probe | Self::Mail | Self::Claim | Self::Release)
    }

    /// Whether it needs the accumulate lock.
    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(
            self,
            Self::Accumulate | Self::GetAccumulate | Self::AtomicGet | Self::CompareAndSwap
        )
    }
}

/// The fixed part of a record. A [`Shape`], if flagged, and the padded payload follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// A [`Code`].
    pub code: u8,
    /// The reduction, or as the code says.
    pub op: u8,
    /// The element type of a reduction.
    pub scalar: u8,
    /// Not 0 if a [`Shape`] follows.
    pub shaped: u8,
    /// The bytes of memory that this record touches, or of its payload if it touches none.
    pub len: u32,
    /// The byte offset in the window, or as the code says.
    pub offset: u64,
}

impl Record {
    /// A record with no reduction and no shape.
    #[inline]
    pub fn new(code: Code, offset: u64, len: usize) -> Self {
        Self { code: code as u8, len: len as u32, offset, ..Self::default() }
    }

    /// The length of the payload.
    #[inline]
    pub fn payload(&self, code: Code) -> usize {
        match code {
            Code::Get | Code::AtomicGet => 0,
            Code::CompareAndSwap => 2 * self.len as usize,
            _ => self.len as usize,
        }
    }

    /// The bytes that it adds to the reply.
    #[inline]
    pub fn reply(&self, code: Code) -> usize {
        if code.fetches() { 8 + padded(self.len as usize) } else { 0 }
    }
}

/// The whole access of which a record is a piece, so that it is refused whole or not at all.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// The stream's number for the plan, or [`Shape::BYTES`].
    pub plan: u64,
    /// Repetitions of the plan, or bytes.
    pub count: u64,
    /// The packed bytes that earlier records covered.
    pub skip: u64,
}

impl Shape {
    /// The plan number of plain bytes.
    pub const BYTES: u64 = u64::MAX;
}

/// Reads the records of a batch.
#[derive(Debug)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Records<'a> {
    /// The next record with its code, shape and payload, or `None` at the end.
    #[inline(always)]
    #[expect(clippy::type_complexity, reason = "callers destructure it at once")]
    pub fn read(&mut self) -> Result<Option<(Code, Record, Option<Shape>, &'a [u8])>, Malformed> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let record: Record = take(&mut self.0)?;
        let code = Code::parse(record.code)?;
        let shape = if record.shaped == 0 { None } else { Some(take(&mut self.0)?) };
        Ok(Some((code, record, shape, take_bytes(&mut self.0, record.payload(code))?)))
    }

    /// The next record's offset and its first `len` bytes after that, and what follows them, if
    /// its fixed part is otherwise the same as `model`.
    #[inline(always)]
    pub fn next_like(&self, model: Record) -> Option<(u64, &'a [u8], Self)> {
        let (mut rest, [wanted, _]): (_, [u64; 2]) = (self.0, bytemuck::cast(model));
        let [head, offset] = take::<[u64; 2]>(&mut rest).ok()?;
        let payload = take_bytes(&mut rest, model.len as usize).ok().filter(|_| head == wanted)?;
        Some((offset, payload, Self(rest)))
    }
}

coded! {
    /// Why a target refused a record.
    FaultCode, "an unknown fault" {
        /// The bytes are not exposed.
        Range,
        /// The target has freed the window, or is waiting to.
        Freed,
        /// The bytes conflict with an unfinished access by `rank`.
        Race,
        /// `rank` was lost while it held the accumulate lock.
        Lost,
    }
}

/// The first refusal in a batch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    /// A [`FaultCode`].
    pub code: u32,
    /// The other party, as a rank of the job.
    pub rank: Rank,
    /// The first byte concerned.
    pub offset: u64,
    /// How many bytes.
    pub len: u64,
}

impl Fault {
    /// A fault that concerns `len` bytes at `offset`.
    pub fn new(code: FaultCode, offset: u64, len: usize) -> Self {
        Self { code: code as u32, rank: Rank(0), offset, len: len as u64 }
    }

    /// The target has freed the window, or is waiting to.
    pub fn freed() -> Self {
        Self::new(FaultCode::Freed, 0, 0)
    }
}
