//! Memory that several processes share, and everything that operates on it.

pub mod kernel;
mod segment;

pub use segment::{Segment, SegmentError};
