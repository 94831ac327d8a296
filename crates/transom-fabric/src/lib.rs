//! The networks that agents talk over, behind one trait.

mod fabric;
mod rail;

pub use fabric::{
    Direction, Event, Fabric, FabricError, Limits, Region, Registrar, Registration, Transfer,
};
pub use rail::{Kind, Rail, Settings, discover};
