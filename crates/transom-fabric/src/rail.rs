//! Finding the devices of this node.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use crate::{Fabric, FabricError};

/// A family of networks, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// InfiniBand or RoCE, through libibverbs.
    Verbs,
    /// Whatever libfabric offers.
    Ofi,
    /// Sockets.
    Tcp,
}

impl Kind {
    /// Every kind, best first.
    pub const ALL: [Self; 3] = [Self::Verbs, Self::Ofi, Self::Tcp];

    /// The name that users type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Verbs => "verbs",
            Self::Ofi => "ofi",
            Self::Tcp => "tcp",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An operator's choices about the fabrics.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The address at which other nodes reach this one.
    pub address: IpAddr,
    /// The RDMA devices to use, by name. Empty means all.
    pub devices: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { address: Ipv4Addr::LOCALHOST.into(), devices: Vec::new() }
    }
}

/// A usable port of a device.
#[derive(Clone, Debug)]
pub struct Rail {
    /// Its family.
    pub kind: Kind,
    /// The device's name, as [`Settings::devices`] takes it.
    pub device: String,
    /// Rails can be linked only if they agree on this: the link layer, or the provider.
    pub network: String,
}

impl Rail {
    /// Opens the rail for one job, in which this node is `node`.
    pub fn open(&self, _node: transom_core::NodeId) -> Result<Box<dyn Fabric>, FabricError> {
        Err(FabricError::Unavailable { kind: self.kind, why: "this build lacks it".into() })
    }
}

/// The rails of one kind that are usable now, in the order of their names. Having none is
/// an error that says why.
pub fn discover(kind: Kind, _settings: &Settings) -> Result<Vec<Rail>, FabricError> {
    Err(FabricError::Unavailable { kind, why: "this build lacks it".into() })
}
