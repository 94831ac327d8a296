//! Compiled datatypes: which bytes a transfer touches, and in what order.
//!
//! A plan is a graph of stride loops, index lists and sequences whose leaves are
//! runs of bytes. Nodes are shared and never expanded, so a plan grows with its
//! description and not with its counts. Every node's size and bounds are computed
//! from its children with checked arithmetic, also when it comes off the wire, so
//! a range check on [`Layout::span`] covers every byte that a walk can name.

mod cursor;
mod error;
mod layout;
mod node;
mod simplify;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use cursor::{Cursor, Lengths, Places, Row};
pub use error::DatatypeError;
pub use layout::Layout;
use node::Summary;
pub(crate) use node::{Piece, reach};

/// The deepest nesting of loops and lists in a datatype, counted after simplification.
pub const MAX_DATATYPE_DEPTH: usize = 128;

/// The most blocks or fields in one indexed or struct datatype. Counts are not limited.
pub const MAX_DATATYPE_BLOCKS: usize = 1 << 28;

/// A compiled datatype. Clones share it.
#[derive(Clone, Debug)]
pub struct Plan(Arc<Root>);

#[derive(Debug)]
struct Root {
    id: u64,
    /// The distance between repetitions.
    extent: isize,
    summary: Summary,
    piece: Piece,
}

impl Plan {
    pub(crate) fn new(piece: Piece, extent: isize) -> Result<Self, DatatypeError> {
        Ok(Self::summarised(piece.summary()?, piece, extent))
    }

    /// One run. If it is too long to address, whatever is made from it is refused.
    pub(crate) fn run(len: usize) -> Self {
        let summary = Summary::run(len);
        Self::summarised(summary, Piece::run(0, len), summary.end)
    }

    fn summarised(summary: Summary, piece: Piece, extent: isize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Root { id, extent, summary, piece }))
    }

    /// A number, never 0, that no other plan in this process has had or will have.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The bytes of data in one repetition.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.summary.size
    }

    /// The distance in bytes from one repetition to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.extent
    }

    pub(crate) fn piece(&self) -> &Piece {
        &self.0.piece
    }
}
