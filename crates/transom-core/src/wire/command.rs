//! What a rank asks of its own agent, and what agents tell each other about barriers.
//!
//! Each starts with a [`Tag`](super::Tag), widened to its field.

use bytemuck::{Pod, Zeroable};

use crate::barrier::Vote;
use crate::{Keys, Rank, SegmentId};

/// The id of the group of all ranks, which needs no binding.
pub const WORLD: u64 = 0;

/// A byte of a segment on some node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Place {
    /// The segment.
    pub segment: SegmentId,
    /// The offset in it.
    pub offset: u64,
}

/// Moves contiguous bytes between a local segment and registered memory on the target's node.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TransferCommand {
    /// Write or read.
    pub tag: u32,
    /// Echoed in the [`Done`].
    pub stream: u32,
    /// A rank on the other node.
    pub target: Rank,
    /// The local bytes.
    pub local: Place,
    /// How many.
    pub len: u64,
    /// The remote bytes, as each rail of that node knows them.
    pub remote: Keys,
}

/// A stream's oldest transfer has finished: what it wrote is visible, what it read is here.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Done {
    /// The tag.
    pub tag: u32,
    /// The stream.
    pub stream: u32,
}

/// All of a group's ranks on this node have reached a barrier.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Arrive {
    /// The tag.
    pub tag: u64,
    /// The group.
    pub group: u64,
    /// The barrier.
    pub number: u64,
    /// Their vote.
    pub vote: Vote,
}

/// One round of a barrier, from agent to agent.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    /// The tag.
    pub tag: u32,
    /// The round.
    pub round: u32,
    /// The group.
    pub group: u64,
    /// The barrier.
    pub number: u64,
    /// What the sender knows.
    pub vote: Vote,
}

/// Opens the sender's part of a window to other nodes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BindWindow {
    /// The tag.
    pub tag: u32,
    /// The sender's number for the window.
    pub window: u32,
    /// The size of its group.
    pub members: u32,
    /// Not 0 if the memory is at `memory`; otherwise only the sender can reach it.
    pub mapped: u32,
    /// The control block.
    pub control: Place,
    /// The memory.
    pub memory: Place,
    /// Its size.
    pub len: u64,
}

/// Lets the agent run a group's barriers. The group's nodes follow in ascending order, padded.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BindGroup {
    /// The tag.
    pub tag: u32,
    /// Where the group's ranks on this node meet.
    pub meeting: Place,
    /// The group.
    pub group: u64,
    /// How many nodes follow.
    pub nodes: u64,
}

/// Undoes a bind.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Unbind {
    /// The tag.
    pub tag: u64,
    /// The window's number or the group's id.
    pub id: u64,
}
