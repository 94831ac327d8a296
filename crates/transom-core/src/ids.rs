//! Names for the things that a job is made of.

use std::fmt;

use bytemuck::{Pod, Zeroable};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            /// The number, for indexing a table.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A process's position in a group, from 0.
    Rank
}
id! {
    /// A node's position in a job, from 0. Nodes are ordered by their lowest rank.
    NodeId
}
id! {
    /// A shared-memory segment, among those of one job on one node. Never reused.
    SegmentId
}

/// The most devices that one job uses on one node, TCP included.
pub const MAX_RAILS: usize = 5;

/// Where a peer's device finds a registered byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteAddr {
    /// The byte's address, in whatever space the fabric uses.
    pub addr: u64,
    /// The key that grants access to it.
    pub key: u64,
}

impl RemoteAddr {
    /// The address `bytes` further on. The target's device refuses one that is out of range.
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self { addr: self.addr.wrapping_add(bytes), key: self.key }
    }
}

/// The first byte of a segment, as each rail of its node knows it.
pub type Keys = [RemoteAddr; MAX_RAILS];
