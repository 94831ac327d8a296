//! The parts of transom that need no I/O and no clock.

#![forbid(unsafe_code)]

mod datatype;
mod ids;
pub mod plan;
mod reduction;

pub use datatype::{Datatype, Order};
pub use ids::{Keys, MAX_RAILS, NodeId, Rank, RemoteAddr, SegmentId};
pub use plan::{DatatypeError, Layout, MAX_DATATYPE_BLOCKS, MAX_DATATYPE_DEPTH, Plan};
pub use reduction::*;
