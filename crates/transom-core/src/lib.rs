//! The parts of transom that need no I/O and no clock.

#![forbid(unsafe_code)]

pub mod barrier;
mod datatype;
mod ids;
mod loss;
pub mod plan;
pub mod races;
mod reduction;
mod regions;
mod traffic;
pub mod wire;

pub use datatype::{Datatype, Order};
pub use ids::{Keys, MAX_RAILS, NodeId, Rank, RemoteAddr, SegmentId};
pub use loss::Loss;
pub use plan::{DatatypeError, Layout, MAX_DATATYPE_BLOCKS, MAX_DATATYPE_DEPTH, Plan};
pub use reduction::*;
pub use regions::Regions;
pub use traffic::{Kind, Path, Tally, Traffic};
