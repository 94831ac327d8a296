//! What an engine shows the metrics. Only its own thread writes them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A number with one writer.
#[derive(Debug, Default)]
pub struct Figure(AtomicU64);

impl Figure {
    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    pub(super) fn add(&self, amount: usize) {
        self.0.store(self.get().wrapping_add(amount as u64), Relaxed);
    }
}

/// Where the link to a node stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// Neither node has needed it.
    Unused,
    /// It is being set up.
    Connecting,
    /// It carries traffic.
    Up,
    /// It has failed, or its node is lost.
    Failed,
}

/// The traffic with one other node.
#[derive(Debug, Default)]
pub struct PeerStats {
    /// Bytes of batches, replies and barrier steps sent to it.
    pub sent: Figure,
    /// The same, received from it.
    pub received: Figure,
    /// Bytes that this node's transfers wrote there. That node does not see them.
    pub written: Figure,
    /// Bytes that this node's transfers read from there.
    pub read: Figure,
    pub(super) state: Figure,
}

impl PeerStats {
    /// Where the link stands.
    pub fn state(&self) -> LinkState {
        [LinkState::Unused, LinkState::Connecting, LinkState::Up, LinkState::Failed]
            [self.state.get() as usize]
    }
}

/// One engine's figures. The queues and link states are sampled every few milliseconds.
#[derive(Debug, Default)]
pub struct Stats {
    /// By node.
    pub peers: Vec<PeerStats>,
    /// Streams that wait here for a lock or a post.
    pub parked_streams: Figure,
    /// The bytes of their batches.
    pub parked_bytes: Figure,
    /// Bytes that wait for room on a link.
    pub link_backlog: Figure,
    /// Bytes that wait for room in a rank's rings.
    pub rank_backlog: Figure,
    /// Those queues, and what is kept of windows and datatypes, in bytes.
    pub heap_bytes: Figure,
    /// Transfers in progress.
    pub transfers: Figure,
}
