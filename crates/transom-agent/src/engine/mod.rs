//! The data engine: everything that one job's traffic needs on one node.
//!
//! [`Node`] holds the logic, as one step that returns whether it found work and is told the
//! time. `Engine` runs it on a thread that sleeps when there is none. Each job has its own,
//! so the kernel shares the CPU between jobs and no job waits in another's queue.

mod client;
mod groups;
mod handshake;
mod hold;
mod link;
mod node;
mod rails;
mod router;
mod segments;
mod sleep;
mod stats;
mod targets;
mod thread;
mod transfers;

use std::os::fd::OwnedFd;

pub use node::{Command, Node};
pub use segments::Segments;
pub use stats::{Figure, LinkState, PeerStats, Stats};
pub(crate) use thread::Engine;
use transom_core::{NodeId, Rank};
use transom_fabric::Fabric;
use transom_shm::Board;

use crate::quota::Charge;

/// One rail that joins this node to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// Its index among this node's rails.
    pub ours: usize,
    /// Its index among the other node's.
    pub theirs: usize,
}

/// What an engine is started with.
pub(crate) struct Plan {
    /// This node.
    pub node: NodeId,
    /// The node of each rank.
    pub nodes: Vec<NodeId>,
    /// The job's board on this node.
    pub board: Board,
    /// The eventfd that ranks write to wake the engine.
    pub wake: OwnedFd,
    /// This node's rails.
    pub fabrics: Vec<Box<dyn Fabric>>,
    /// By node: the rails that join the pair, in the same order at both ends.
    pub routes: Vec<Vec<Route>>,
    /// Where the thread may run. Empty means anywhere.
    pub cpus: Vec<usize>,
    /// The job's share of its user's `max-heap-bytes`.
    pub heap: Charge,
}

/// What an engine tells the control plane.
#[derive(Debug)]
pub enum Report {
    /// Deliver these bytes, in order, to the engine on another node.
    Signal {
        /// That node.
        to: NodeId,
        /// A step in setting up a link.
        bytes: Vec<u8>,
    },
    /// The link to a node failed, with whatever was on it.
    LinkLost {
        /// That node.
        node: NodeId,
        /// Why.
        cause: String,
    },
    /// A rank broke the protocol or its job passed a quota, and it is no longer served.
    BadClient {
        /// That rank.
        rank: Rank,
        /// What it did.
        cause: String,
    },
}
