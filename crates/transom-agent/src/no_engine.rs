//! Stands in for the data engine, and refuses jobs of several nodes. Delete it once `engine/` exists.

use std::os::fd::OwnedFd;

use transom_core::{NodeId, Rank};
use transom_fabric::Fabric;
use transom_shm::Board;

/// One rail that joins this node to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// Its index among this node's rails.
    pub ours: usize,
    /// Its index among the other node's.
    pub theirs: usize,
}

/// What an engine is started with.
pub struct Plan {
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
    /// A rank broke the protocol, and is no longer served.
    BadClient {
        /// That rank.
        rank: Rank,
        /// What it sent.
        cause: String,
    },
}
use std::sync::Arc;
use transom_core::*;
pub struct Engine;
impl Engine {
    pub fn start(_: Plan, _: impl Fn(Report) + Send + 'static) -> std::io::Result<Self> {
        Err(std::io::Error::other("this build has no data engine"))
    }
    pub fn add_segment(
        &self,
        _: SegmentId,
        _: Arc<transom_shm::Segment>,
    ) -> Result<Keys, transom_fabric::FabricError> {
        Ok(Keys::default())
    }
    pub fn remove_segment(&self, _: SegmentId) {}
    pub fn signal(&self, _: NodeId, _: Vec<u8>) {}
    pub fn resend_signals(&self) {}
    pub fn rank_lost(&self, _: Rank) {}
    pub fn node_lost(&self, _: NodeId) {}
}
