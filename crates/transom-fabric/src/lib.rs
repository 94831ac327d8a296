//! The networks that agents talk over, behind one trait.

mod error;
mod exposed;
mod fabric;
mod rail;
mod tcp;

pub use error::FabricError;
pub use fabric::{Direction, Event, Fabric, Limits, Region, Registrar, Registration, Transfer};
pub use rail::{Kind, Rail, Settings, discover};
pub use tcp::dropped_connections;
