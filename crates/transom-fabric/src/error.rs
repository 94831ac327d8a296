//! What can go wrong on a fabric.

use std::io;

use transom_core::{NodeId, RemoteAddr};

use crate::Kind;

/// Why a fabric could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FabricError {
    /// The fabric cannot be had on this node.
    #[error("the {kind} fabric is unavailable: {why}")]
    Unavailable {
        /// The fabric.
        kind: Kind,
        /// The cause and its fix.
        why: String,
    },
    /// The kernel or the device refused.
    #[error("cannot {action}: {source}")]
    Os {
        /// What was attempted.
        action: &'static str,
        /// The reason given.
        source: io::Error,
    },
    /// The process may not lock that much memory.
    #[error(
        "cannot pin {requested} bytes: this process may lock {limit} and already holds {pinned}; \
         raise the locked-memory limit (`ulimit -l`, or LimitMEMLOCK in the agent's service unit)"
    )]
    PinLimit {
        /// The bytes needed.
        requested: u64,
        /// The bytes already pinned.
        pinned: u64,
        /// The limit in bytes.
        limit: u64,
    },
    /// A transfer's local region belongs to another fabric.
    #[error("the local memory of a transfer was registered with another rail or job")]
    ForeignRegion,
    /// The offer is not one that this end can take, or this end has made none.
    #[error(
        "the offer of node {0} matches none made here; \
         check that both nodes use the same fabric and version"
    )]
    BadOffer(NodeId),
    /// The peer went away or stopped answering.
    #[error("the link was lost: {0}")]
    Lost(String),
    /// The peer sent what no fabric sends.
    #[error("the peer broke the protocol: it sent {0}")]
    Protocol(String),
    /// A transfer did not fit its local region or the device.
    #[error(
        "cannot transfer {len} bytes at offset {offset}: \
         the region has {size}, and the device moves 1 to {max} at a time"
    )]
    LocalRange {
        /// Where the transfer starts.
        offset: usize,
        /// Its length.
        len: usize,
        /// The region's size.
        size: usize,
        /// The device's limit.
        max: usize,
    },
    /// A transfer named memory that its target has not registered.
    #[error("{len} bytes at {:#x} under key {:#x} are not registered memory", at.addr, at.key)]
    RemoteRange {
        /// Where the transfer starts.
        at: RemoteAddr,
        /// Its length.
        len: usize,
    },
}

/// Names the attempt behind a system error.
pub(crate) fn cannot<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> FabricError {
    move |source| FabricError::Os { action, source: source.into() }
}
