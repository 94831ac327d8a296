//! A fabric's links, and which of them need attention.

use std::collections::BTreeMap;
use std::mem;

use transom_core::NodeId;

use super::Mailbox;
use crate::{Event, FabricError, Transfer};

/// One link's queues. Dropping it stops the device first.
pub(crate) trait Link {
    fn mailbox(&mut self) -> &mut Mailbox;

    /// Queues a transfer, or returns `false` if there is no room.
    fn post(&mut self, transfer: &Transfer) -> Result<bool, FabricError>;

    /// Hands the device what is queued.
    fn transmit(&mut self) -> Result<(), FabricError>;

    /// How many transfers have completed since the last call.
    fn take_completed(&mut self) -> usize;
}

struct Entry<L> {
    link: L,
    /// For the next poll to report.
    failure: Option<FabricError>,
    listed: bool,
}

impl<L: Link> Entry<L> {
    fn transmit(&mut self) {
        if self.failure.is_none() {
            self.failure = self.link.transmit().err();
        }
    }
}

pub(crate) struct Links<L> {
    entries: BTreeMap<NodeId, Entry<L>>,
    /// The links touched since the last flush or report, and those that have failed.
    listed: Vec<NodeId>,
}

impl<L: Link> Links<L> {
    pub fn new() -> Self {
        Self { entries: BTreeMap::new(), listed: Vec::new() }
    }

    pub fn insert(&mut self, peer: NodeId, link: L) {
        self.entries.insert(peer, Entry { link, failure: None, listed: false });
    }

    pub fn remove(&mut self, peer: NodeId) {
        self.entries.remove(&peer);
    }

    pub fn get(&mut self, peer: NodeId) -> Option<&mut L> {
        Some(&mut self.entries.get_mut(&peer)?.link)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &L)> {
        self.entries.iter().map(|(&peer, entry)| (peer, &entry.link))
    }

    /// Acts on a link unless it is gone. An error fails the link.
    pub fn update<T>(
        &mut self,
        peer: NodeId,
        act: impl FnOnce(&mut L) -> Result<T, FabricError>,
    ) -> Option<T> {
        let entry = self.entries.get_mut(&peer).filter(|entry| entry.failure.is_none())?;
        if !mem::replace(&mut entry.listed, true) {
            self.listed.push(peer);
        }
        act(&mut entry.link).map_err(|error| entry.failure = Some(error)).ok()
    }

    pub fn send(&mut self, peer: NodeId, bytes: &[u8]) -> usize {
        self.update(peer, |link| Ok(link.mailbox().queue(bytes))).unwrap_or(0)
    }

    pub fn post(&mut self, peer: NodeId, transfer: &Transfer) -> bool {
        self.update(peer, |link| link.post(transfer)).unwrap_or(false)
    }

    /// Returns whether a failure waits to be reported.
    pub fn flush(&mut self) -> bool {
        self.listed.retain(|peer| {
            self.entries.get_mut(peer).is_some_and(|entry| {
                entry.transmit();
                entry.listed = entry.failure.is_some();
                entry.listed
            })
        });
        !self.listed.is_empty()
    }

    /// Flushes, reports completions and failures, and returns whether there were any.
    pub fn report(&mut self, events: &mut dyn FnMut(NodeId, Event<'_>)) -> bool {
        let mut reported = false;
        for peer in self.listed.drain(..) {
            let Some(entry) = self.entries.get_mut(&peer) else { continue };
            entry.listed = false;
            entry.transmit();
            if let completed @ 1.. = entry.link.take_completed() {
                events(peer, Event::Completed(completed));
                reported = true;
            }
            if let Some(error) = entry.failure.take() {
                self.entries.remove(&peer);
                events(peer, Event::Failed(error));
                reported = true;
            }
        }
        reported
    }
}
