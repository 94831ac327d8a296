//! Carries messages to and from one other node, as frames on a fabric's byte stream.
//!
//! A frame is a message after a word that holds its length. Messages queued during one step of
//! the engine leave together.

use std::time::Duration;

use transom_core::NodeId;
use transom_core::wire::{self, MAX_MESSAGE, Malformed};
use transom_fabric::Fabric;

use super::handshake::{Handshake, LinkError};
use super::stats::LinkState;
use super::transfers::Transfers;

const PREFIX: usize = size_of::<u64>();
/// A link with this many bytes unsent takes no more requests. Replies are always taken.
const CONGESTED: usize = 256 << 10;

/// Frames that the fabric has not taken yet.
#[derive(Default)]
pub(super) struct Outgoing {
    /// Its length only grows, so that room for a message needs no zeroing.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The bytes that the fabric has taken, ever.
    sent: u64,
    /// When the frames must leave.
    due: Duration,
}

impl Outgoing {
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    pub fn is_congested(&self) -> bool {
        self.len() >= CONGESTED
    }

    /// Room for a message of up to `len` bytes.
    pub fn reserve(&mut self, len: usize) -> &mut [u8] {
        if self.start > self.len() {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.len());
        }
        let needed = self.end + PREFIX + len;
        if self.buffer.len() < needed {
            self.buffer.resize(needed, 0);
        }
        &mut self.buffer[self.end + PREFIX..needed]
    }

    /// The bytes sent so far, and those queued so far.
    pub fn totals(&self) -> (u64, u64) {
        (self.sent, self.sent + self.len() as u64)
    }

    /// Queues the first `len` reserved bytes, to leave by the time `due`.
    pub fn commit(&mut self, len: usize, due: Duration) {
        self.due = if self.len() == 0 { due } else { self.due.min(due) };
        wire::put(&mut &mut self.buffer[self.end..], &(len as u64));
        self.end += PREFIX + len;
    }

    pub fn push(&mut self, message: &[u8]) {
        self.reserve(message.len()).copy_from_slice(message);
        self.commit(message.len(), Duration::ZERO);
    }

    /// Hands the fabric what it will take, if any is due by `now`, and returns how much.
    pub fn send(&mut self, peer: NodeId, fabric: &mut dyn Fabric, now: Duration) -> usize {
        let before = self.start;
        while self.start < self.end && self.due <= now {
            match fabric.send(peer, &self.buffer[self.start..self.end]) {
                0 => break,
                taken => self.start += taken,
            }
        }
        self.sent += (self.start - before) as u64;
        self.start - before
    }
}

/// The start of a frame whose end has not arrived.
#[derive(Default)]
pub(super) struct Incoming(Vec<u8>);

/// The length of the frame that `bytes` begin, as far as they tell.
fn frame_len(mut bytes: &[u8]) -> Result<usize, Malformed> {
    match wire::take::<u64>(&mut bytes).map(|len| len as usize) {
        Ok(len) if len == 0 || len > MAX_MESSAGE || !len.is_multiple_of(8) => {
            Err(Malformed("a frame of an impossible length"))
        }
        len => Ok(PREFIX + len.unwrap_or(0)),
    }
}

impl Incoming {
    /// Passes each message that `bytes` complete to `deliver`. Whole ones are not copied.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut deliver: impl FnMut(&[u8]) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        while !bytes.is_empty() {
            if self.0.is_empty()
                && let Some(frame) = bytes.split_off(..frame_len(bytes)?)
            {
                deliver(&frame[PREFIX..])?;
                continue;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(frame_len(&self.0)? - self.0.len()));
            self.0.extend_from_slice(piece);
            bytes = rest;
            if self.0.len() == frame_len(&self.0)? {
                deliver(&self.0[PREFIX..])?;
                self.0.clear();
            }
        }
        Ok(())
    }
}

/// Everything about one other node. It exists from the first message for that node.
#[derive(Default)]
pub(super) struct Link {
    pub handshake: Option<Handshake>,
    pub outgoing: Outgoing,
    pub incoming: Incoming,
    pub transfers: Transfers,
    /// Whether it is in the list of links with work.
    listed: bool,
}

/// A link that has just been given up.
pub(super) struct Failure {
    pub peer: NodeId,
    /// `None` if the control plane ended it.
    pub error: Option<LinkError>,
    pub unfinished: Transfers,
}

enum Slot {
    Unused,
    Open(Box<Link>),
    Failed,
}

/// The links to all other nodes, and which of them have something to send.
pub(super) struct Links {
    slots: Vec<Slot>,
    busy: Vec<NodeId>,
    failures: Vec<Failure>,
}

impl Links {
    pub fn new(nodes: usize) -> Self {
        let slots = (0..nodes).map(|_| Slot::Unused).collect();
        Self { slots, busy: Vec::new(), failures: Vec::new() }
    }

    /// The link to `peer`, noted as having work, or `None` if it has failed.
    pub fn to(&mut self, peer: NodeId) -> Option<&mut Link> {
        let slot = self.slots.get_mut(peer.index())?;
        if matches!(slot, Slot::Unused) {
            *slot = Slot::Open(Box::default());
        }
        let Slot::Open(link) = slot else { return None };
        if !std::mem::replace(&mut link.listed, true) {
            self.busy.push(peer);
        }
        Some(link)
    }

    /// Visits the links with work. `visit` returns whether the link still has some.
    pub fn visit_busy(
        &mut self,
        mut visit: impl FnMut(NodeId, &mut Link) -> Result<bool, LinkError>,
    ) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&peer| {
            let Slot::Open(link) = &mut self.slots[peer.index()] else { return false };
            let outcome = visit(peer, link);
            link.listed = matches!(outcome, Ok(true));
            outcome.unwrap_or_else(|error| {
                self.fail(peer, Some(error));
                false
            })
        });
        self.busy = busy;
    }

    pub fn states(&self) -> impl Iterator<Item = LinkState> {
        self.slots.iter().map(|slot| match slot {
            Slot::Unused => LinkState::Unused,
            Slot::Open(link) if link.handshake.as_ref().is_some_and(Handshake::is_done) => {
                LinkState::Up
            }
            Slot::Open(_) => LinkState::Connecting,
            Slot::Failed => LinkState::Failed,
        })
    }

    pub fn open(&self) -> impl Iterator<Item = &Link> {
        self.slots
            .iter()
            .filter_map(|slot| if let Slot::Open(link) = slot { Some(&**link) } else { None })
    }

    /// Gives up on `peer` for good: because of `error`, or because the control plane says so.
    pub fn fail(&mut self, peer: NodeId, error: Option<LinkError>) {
        let Some(slot) = self.slots.get_mut(peer.index()) else { return };
        if let Slot::Open(link) = std::mem::replace(slot, Slot::Failed) {
            self.failures.push(Failure { peer, error, unfinished: link.transfers });
        }
    }

    /// A link that has failed since this was last asked.
    pub fn next_failure(&mut self) -> Option<Failure> {
        self.failures.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_a_stream_cut_at_any_interval() {
        let messages: Vec<Vec<u8>> = (1..9u8).map(|n| vec![n; usize::from(n) * 8]).collect();
        let mut outgoing = Outgoing::default();
        messages.iter().for_each(|message| outgoing.push(message));
        for interval in 1..=outgoing.len() {
            let (mut incoming, mut got) = (Incoming::default(), Vec::new());
            for piece in outgoing.buffer[..outgoing.end].chunks(interval) {
                let keep = |message: &[u8]| {
                    got.push(message.to_vec());
                    Ok(())
                };
                incoming.feed(piece, keep).unwrap();
            }
            assert_eq!(got, messages);
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_its_body_arrives() {
        let refusal = Incoming::default().feed(&(1u64 << 40).to_le_bytes(), |_| Ok(()));
        assert_eq!(refusal, Err(Malformed("a frame of an impossible length")));
    }
}
