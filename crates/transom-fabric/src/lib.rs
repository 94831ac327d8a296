//! The networks that agents talk over, behind one trait.
//!
//! [`discover`] finds this node's [`Rail`]s, and each job opens its own [`Fabric`] on each.
//! TCP is always built. The features `verbs` and `ofi` add the RDMA fabrics.

mod error;
mod exposed;
mod fabric;
#[cfg(feature = "ofi")]
mod ofi;
mod port;
#[cfg(any(feature = "ofi", feature = "verbs"))]
mod queued;
mod rail;
#[cfg(feature = "sim")]
pub mod sim;
mod tcp;
mod threaded;
mod timer;
#[cfg(feature = "verbs")]
mod verbs;

use rustix::rand::{GetRandomFlags, getrandom};

pub use error::FabricError;
pub use fabric::{Direction, Event, Fabric, Limits, Region, Registrar, Registration, Transfer};
pub use port::{Gid, GidType, Port, Route, ports};
pub use rail::{Kind, Rail, Settings, discover};
pub use tcp::dropped_connections;
pub use threaded::{Threaded, keep_near};

/// A number that no one else can guess.
fn secret() -> Result<u128, FabricError> {
    let mut bytes = [0; 16];
    // The kernel never cuts short a request of up to 256 bytes.
    getrandom(&mut bytes, GetRandomFlags::empty()).map_err(error::cannot("get random bytes"))?;
    Ok(u128::from_ne_bytes(bytes))
}
