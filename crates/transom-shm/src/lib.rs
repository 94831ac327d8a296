//! Memory that several processes share, and everything that operates on it.

mod segment;

pub use segment::{Segment, SegmentError};
