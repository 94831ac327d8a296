//! The parts of transom that need no I/O and no clock.

#![forbid(unsafe_code)]

mod ids;

pub use ids::{Keys, MAX_RAILS, NodeId, Rank, RemoteAddr, SegmentId};
