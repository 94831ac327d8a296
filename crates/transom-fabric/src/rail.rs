//! Finding the devices of this node.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use transom_core::NodeId;

use crate::{Fabric, FabricError, tcp};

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

    pub(crate) fn unavailable(self, why: impl Into<String>) -> FabricError {
        FabricError::Unavailable { kind: self, why: why.into() }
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
    /// Whether a device moves the bytes. A rail that is not offloaded is no better than TCP,
    /// whatever its kind, and should be used only when asked for by name.
    pub offloaded: bool,
    pub(crate) settings: Settings,
}

impl Rail {
    /// Opens the rail for one job, in which this node is `node`.
    pub fn open(&self, node: NodeId) -> Result<Box<dyn Fabric>, FabricError> {
        match self.kind {
            Kind::Tcp => Ok(Box::new(tcp::Tcp::open(self.settings.address, node)?)),
            kind => Err(kind.unavailable("this build lacks it")),
        }
    }
}

/// The rails of one kind that are usable now, in the order of their names. Having none is
/// an error that says why.
pub fn discover(kind: Kind, settings: &Settings) -> Result<Vec<Rail>, FabricError> {
    match kind {
        Kind::Tcp => tcp::discover(settings),
        kind => Err(kind.unavailable("this build lacks it")),
    }
}
