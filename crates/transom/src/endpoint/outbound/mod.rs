//! Gathers records into batches, and sends them.
//!
//! A record for an idle stream leaves at once. One that finds earlier work unanswered, or a gate
//! unsent, joins the open batch, which leaves when it is full or somebody waits for it.

mod plans;
mod replies;
mod transfers;

use bytemuck::Pod;
use slab::Slab;
use transom_core::Rank;
use transom_core::wire::{self, Code, Fault, Gate, Header, Record, Tag};
use transom_shm::{ActivityLog, Board, Slip, kernel};

use super::channel::Channel;
use super::stream::{Fetch, Stream, StreamId};
use super::{Entry, Ticket, UNREAD};
use crate::memory::{Block, FreeList};

/// A record with this much payload is written straight into the ring, which ends its batch.
const LARGE: usize = 1024;
/// On one node a batch leaves at this size, so that the target applies it while the next fills.
const NEAR_BATCH: usize = 8 << 10;
/// The most that a batch spends on other things than one record's payload.
const OVERHEAD: usize = 512;

/// Whether anyone is likely to wait for the reply to a record that only writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Haste {
    Prompt,
    /// No: it is in an active-target epoch. Its reply may wait for other traffic to share a packet.
    Unhurried,
    /// Only for the reply to what comes next, a further piece or a signal, with which it may travel.
    Followed,
}

pub(crate) struct Outbound {
    board: Board,
    party: usize,
    credit: usize,
    pub log: ActivityLog,
    channels: Vec<Channel>,
    streams: Slab<Stream>,
    /// Registered memory for transfers from and to memory that is not.
    staging: Option<(Block, FreeList)>,
    /// The agent's answers to binds that are due, and those that have come.
    binds: (u64, u64),
}

impl Outbound {
    pub(super) fn new(board: Board, party: usize, ranks: usize) -> Self {
        let (credit, channels, streams) = (wire::credit(ranks), Vec::new(), Slab::new());
        Self {
            log: board.activity_log(party),
            board,
            party,
            credit,
            channels,
            streams,
            staging: None,
            binds: (0, 0),
        }
    }

    fn channel_to(&mut self, party: usize) -> usize {
        self.channels.iter().position(|channel| channel.party == party).unwrap_or_else(|| {
            self.channels.push(Channel::open(&self.board, self.party, party));
            self.channels.len() - 1
        })
    }

    /// Opens a stream to `window` at a rank of the job, in whose group this rank is `member`
    /// and that one is `peer`.
    pub fn open(&mut self, target: Rank, window: u32, member: Rank, peer: Rank) -> StreamId {
        let channel = self.channel_to(self.board.party(target).unwrap_or(self.board.agent()));
        let (origin, stream) = (self.board.ranks()[self.party], self.streams.vacant_key() as u32);
        let tag = Tag::Batch as u8;
        let header = Header { tag, origin, target, window, stream, member, ..Header::default() };
        let near = self.channels[channel].party != self.board.agent();
        let enough = if near { NEAR_BATCH } else { self.channels[channel].max_message - OVERHEAD };
        self.streams.insert(Stream::new(header, peer, channel, enough));
        StreamId(stream)
    }

    /// Closes a stream. One with replies still due keeps its number, so that they reach no other.
    pub fn close(&mut self, id: StreamId) {
        if self.stream(id).is_idle() {
            self.streams.remove(id.0 as usize);
        } else {
            self.stream(id).cancel(None);
        }
    }

    #[inline(always)]
    pub fn stream(&mut self, id: StreamId) -> &mut Stream {
        &mut self.streams[id.0 as usize]
    }

    /// The most payload that one record of the stream may carry or fetch.
    #[inline]
    pub fn max_payload(&self, id: StreamId) -> usize {
        self.channels[self.streams[id.0 as usize].channel].max_message - OVERHEAD
    }

    /// Whether the stream has the credit, and its ring the room, for another batch.
    #[inline]
    pub fn is_ready(&mut self, id: StreamId) -> bool {
        let stream = &self.streams[id.0 as usize];
        let channel = &mut self.channels[stream.channel];
        let ready = stream.debt < self.credit && channel.has_room();
        if !ready {
            channel.urgent = channel.awaited;
        }
        ready
    }

    /// Whether the open batch can take `len` more bytes and stay unsent.
    #[inline]
    pub fn can_hold(&mut self, id: StreamId, len: usize) -> bool {
        let stream = self.stream(id);
        stream.open.len() + size_of::<Record>() + wire::padded(len) < LARGE
            && stream.costs.len() < 2 * UNREAD
    }

    /// Makes the stream's next batch wait at the target.
    #[inline]
    pub fn set_gate(&mut self, id: StreamId, gate: Gate) {
        self.stream(id).header.gate = gate as u8;
    }

    /// Takes back a gate that nothing has used, and returns whether there was one.
    pub fn withdraw_gate(&mut self, id: StreamId) -> bool {
        let stream = self.stream(id);
        stream.open.is_empty() && std::mem::take(&mut stream.header.gate) != 0
    }

    /// Adds a short put or accumulate to a batch that is open already and has room for it, and
    /// returns its ticket. This is what a burst does nearly every time.
    #[inline(always)]
    pub fn append(
        &mut self,
        id: StreamId,
        code: Code,
        record: Record,
        payload: &[u8],
    ) -> Option<Ticket> {
        let stream = self.streams.get_mut(id.0 as usize)?;
        let (start, len) = (stream.open.len(), size_of::<Record>() + wire::padded(payload.len()));
        let wanted = start > 0 && start + len <= stream.enough;
        let room = stream.open.spare_capacity_mut().get_mut(..len).filter(|_| wanted)?;
        room[len - 8..].write_copy_of_slice(&[0; 8]);
        let (head, room) = room.split_at_mut(size_of::<Record>());
        head.write_copy_of_slice(bytemuck::bytes_of(&record));
        room[..payload.len()].write_copy_of_slice(payload);
        // SAFETY: the record, the payload and its padding have just been written.
        unsafe { stream.open.set_len(start + len) };
        if code.is_atomic() {
            stream.header.flags |= Header::ATOMIC;
        }
        Some(stream.ticket(0))
    }

    /// Adds a record.
    ///
    /// # Safety
    ///
    /// The payload must be valid for reads.
    #[inline(always)]
    pub unsafe fn push(&mut self, id: StreamId, mut entry: Entry<'_>, haste: Haste) {
        let last = entry.code.ends_batch();
        let (len, reply) = (entry.len(), entry.record.reply(entry.code));
        let stream = &self.streams[id.0 as usize];
        // A rank that is not waiting for the batch serves it no sooner for having it early.
        let near = self.channels[stream.channel].party != self.board.agent();
        let held = haste == Haste::Followed || haste == Haste::Unhurried && near;
        let limit = self.channels[stream.channel].max_message - size_of::<(Header, Fault)>();
        if stream.open.len() + len > limit || stream.header.fetched as usize + reply > limit {
            self.send(id);
        } else if stream.open.is_empty() && !last && !held && !stream.is_idle()
            || last && stream.costs.len() >= UNREAD
        {
            // The stream may only seem busy.
            self.poll_channel(stream.channel);
        }
        let stream = self.stream(id);
        let last = last
            || len + reply >= LARGE && !stream.has_unsent_gate()
            || stream.is_idle() && !held
            || stream.open.len() + len > stream.enough;
        if entry.code.is_atomic() {
            stream.header.flags |= Header::ATOMIC;
        }
        if entry.code.follows_transfers() && !stream.transfers.is_empty() {
            stream.header.flags |= Header::AFTER_TRANSFERS;
        }
        if entry.code.fetches() {
            let (batch, landing) = (stream.sent() + 1, entry.landing.take());
            stream.fetches.push_back(Fetch { batch, len: entry.record.len as usize, landing });
            stream.header.fetched += reply as u64;
        }
        // SAFETY: the caller's promise.
        let write = |room: &mut [u8]| unsafe { entry.write(room) };
        if last {
            self.send_with(id, haste, len, write);
        } else {
            let start = stream.open.len();
            stream.open.resize(start + len, 0);
            write(&mut stream.open[start..]);
        }
    }

    /// Adds a record that touches no window memory, and sends its batch.
    pub fn push_control(&mut self, id: StreamId, code: Code, op: u8, offset: u64, payload: &[u8]) {
        let unawaited = matches!(code, Code::Complete | Code::Mail);
        let haste = if unawaited { Haste::Unhurried } else { Haste::Prompt };
        // SAFETY: the payload is a slice.
        unsafe { self.push(id, Entry::control(code, op, offset, payload), haste) };
    }

    /// Sends the open batch, if there is one, and returns a ticket for everything so far.
    #[inline]
    pub fn send(&mut self, id: StreamId) -> Ticket {
        if self.stream(id).has_unsent() {
            self.send_with(id, Haste::Prompt, 0, |_| {});
        }
        self.stream(id).ticket(0)
    }

    /// Sends the open batch, and returns a ticket for everything but the latest puts to
    /// another node.
    #[inline]
    pub fn dispatch(&mut self, id: StreamId) -> Ticket {
        if self.stream(id).has_unsent() {
            self.send_with(id, Haste::Unhurried, 0, |_| {});
        }
        let stream = self.stream(id);
        Ticket { batches: stream.hurried, ..stream.ticket(0) }
    }

    /// Sends the open batch to a rank on this node, and returns a ticket for what a fence must wait
    /// for. That is nothing, if the target can find and answer it all by itself; see [`Closing`](super::Closing).
    #[inline]
    pub fn entrust(&mut self, id: StreamId) -> Ticket {
        if self.stream(id).has_unsent() {
            self.send_with(id, Haste::Unhurried, 0, |_| {});
        }
        let stream = &self.streams[id.0 as usize];
        let (channel, ticket) = (&self.channels[stream.channel], stream.ticket(0));
        let at_front = channel.awaited == stream.costs.len() && channel.requests.backlog() == 0;
        let few = stream.fetches.is_empty() && channel.awaited <= UNREAD;
        if at_front && few { Ticket { batches: 0, ..ticket } } else { ticket }
    }

    /// Marks the stream's batches from now on as following one more fence.
    #[inline]
    pub fn count_fence(&mut self, id: StreamId) {
        self.stream(id).header.flags ^= Header::ODD_FENCES;
    }

    /// Whether the stream's server has acted on everything that this rank has sent it.
    pub fn is_taken(&mut self, id: StreamId) -> bool {
        self.channels[self.streams[id.0 as usize].channel].requests.is_drained()
    }

    /// Sends the open batch if the ticket is waiting for it, and counts its replies as urgent.
    #[inline]
    pub fn hasten(&mut self, id: StreamId, ticket: &Ticket) {
        if self.stream(id).sent() < ticket.batches {
            self.send(id);
        }
        let stream = &self.streams[id.0 as usize];
        if !stream.has_finished(ticket) {
            let channel = &mut self.channels[stream.channel];
            channel.urgent = channel.awaited;
        }
    }

    /// Sends the open batch with `extra` more bytes, which `fill` writes.
    #[inline]
    fn send_with(
        &mut self,
        id: StreamId,
        haste: Haste,
        extra: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let stream = &mut self.streams[id.0 as usize];
        let writes_only = stream.header.fetched == 0 && stream.header.flags & Header::ATOMIC == 0;
        let far = self.channels[stream.channel].party == self.board.agent();
        let may_wait = far && stream.debt < self.credit / 2;
        let unawaited = may_wait && haste == Haste::Unhurried && writes_only;
        if unawaited || may_wait && haste == Haste::Followed && stream.header.fetched == 0 {
            stream.header.flags |= Header::UNHURRIED;
        }
        if !unawaited {
            stream.hurried = stream.sent() + 1;
        }
        let Stream { header, open, .. } = &*stream;
        let len = size_of::<Header>() + open.len() + extra;
        let channel = &mut self.channels[stream.channel];
        let fill = |mut room: &mut [u8]| {
            wire::put(&mut room, header);
            let (earlier, room) = room.split_at_mut(open.len());
            // SAFETY: both are slices of that length.
            unsafe { kernel::copy_bytes(earlier.as_mut_ptr(), open.as_ptr(), open.len()) };
            fill(room);
        };
        let short = header.reply_room().is_ok_and(|reply| reply.max(len) <= size_of::<Slip>());
        if !far && short && channel.awaited == 0 {
            channel.ask_alone(&self.board, len, fill);
        } else {
            channel.ask(&self.board, len, fill);
        }
        if haste != Haste::Unhurried {
            channel.urgent = channel.awaited;
        }
        if header.window != wire::MAILBOX {
            self.log.sent_batch();
        }
        let cost = len + header.fetched as usize;
        stream.costs.push_back(cost);
        stream.debt += cost;
        if stream.header.gate != 0 {
            stream.gated = stream.sent();
        }
        stream.open.clear();
        stream.header = Header {
            gate: 0,
            flags: stream.header.flags & Header::ODD_FENCES,
            fetched: 0,
            ..stream.header
        };
    }

    /// Sends the agent a message that gets no reply.
    pub fn tell_agent(&mut self, message: &impl Pod) {
        let channel = self.channel_to(self.board.agent());
        self.channels[channel].requests.push(bytemuck::bytes_of(message));
        self.board.wake(self.board.agent());
    }

    /// Sends the agent a bind or an unbind, and returns its number for [`Outbound::is_bound`].
    pub fn bind(&mut self, message: &[u8]) -> u64 {
        let channel = self.channel_to(self.board.agent());
        self.channels[channel]
            .ask(&self.board, message.len(), |room| room.copy_from_slice(message));
        self.binds.0 += 1;
        self.binds.0
    }

    pub fn is_bound(&self, number: u64) -> bool {
        self.binds.1 >= number
    }
}
