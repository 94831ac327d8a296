//! Finding the devices of this node.

use std::net::{IpAddr, Ipv4Addr};
use std::{fmt, fs};

use transom_core::NodeId;

#[cfg(feature = "ofi")]
use crate::ofi;
#[cfg(feature = "verbs")]
use crate::verbs;
use crate::{Fabric, FabricError, Port, Route, port, tcp};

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

    /// Whether this build has the fabric. One that lacks both RDMA fabrics cannot use the
    /// devices that [`ports`](crate::ports) lists.
    pub fn is_built(self) -> bool {
        match self {
            Self::Verbs => cfg!(feature = "verbs"),
            Self::Ofi => cfg!(feature = "ofi"),
            Self::Tcp => true,
        }
    }

    /// Whether this node has a device that the fabric might drive. This is quick, whereas the
    /// first [`discover`] of [`Kind::Ofi`] loads libfabric, which is not.
    pub fn has_devices(self) -> bool {
        let has_slingshot =
            || fs::read_dir("/sys/class/cxi").is_ok_and(|mut it| it.next().is_some());
        self != Self::Tcp && (!port::ports().is_empty() || (self == Self::Ofi && has_slingshot()))
    }

    fn not_built(self) -> FabricError {
        let unused = match &port::ports()[..] {
            [] => String::new(),
            ports => format!(", though {}", port::listed(ports)),
        };
        self.unavailable(format!("this build lacks it{unused}; build with `--features {self}`"))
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
    /// The RDMA devices to use, as `mlx5_0` or, for one port, `mlx5_0:1`. Empty means all.
    pub devices: Vec<String>,
    /// The libfabric provider, such as `efa` or `tcp`, in place of the best one.
    pub provider: Option<String>,
    /// The entry of each port's GID table to send from, in place of the best one.
    pub gid_index: Option<u8>,
    /// The InfiniBand partition, in place of the first of which the port is a full member.
    pub partition_key: Option<u16>,
    /// The InfiniBand service level, or the Ethernet priority of RoCE: 0 to 15.
    pub service_level: u8,
    /// The IP traffic class of RoCE v2: four times the DSCP, plus the ECN bits.
    pub traffic_class: u8,
    /// A verbs link fails after seven waits of 4.096 µs times 2 to this power: 1 to 31.
    pub ack_timeout: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: Ipv4Addr::LOCALHOST.into(),
            devices: Vec::new(),
            provider: None,
            gid_index: None,
            partition_key: None,
            service_level: 0,
            traffic_class: 0,
            ack_timeout: 16,
        }
    }
}

#[cfg(any(feature = "ofi", feature = "verbs"))]
impl Settings {
    /// Whether the operator allows this device, which may be an RDMA port's.
    pub(crate) fn selects(&self, device: &str, port: Option<&Port>) -> bool {
        let names = |name: &String| {
            device.eq_ignore_ascii_case(name) || port.is_some_and(|port| port.is_named(name))
        };
        self.devices.is_empty() || self.devices.iter().any(names)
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
    /// The RDMA port beneath it, if there is one.
    pub port: Option<Port>,
    /// What a verbs rail chose when it was discovered. Opening it chooses afresh.
    pub route: Option<Route>,
    pub(crate) settings: Settings,
}

impl Rail {
    pub(crate) fn new(kind: Kind, device: String, network: &str, settings: &Settings) -> Self {
        let (network, settings) = (network.into(), settings.clone());
        Self { kind, device, network, offloaded: false, port: None, route: None, settings }
    }

    /// Opens the rail for one job, in which this node is `node`.
    pub fn open(&self, node: NodeId) -> Result<Box<dyn Fabric>, FabricError> {
        let fabric: Box<dyn Fabric> = match self {
            #[cfg(feature = "verbs")]
            Self { kind: Kind::Verbs, port: Some(port), settings, .. } => {
                Box::new(verbs::Verbs::open(port, settings)?)
            }
            #[cfg(feature = "ofi")]
            Self { kind: Kind::Ofi, .. } => Box::new(ofi::Ofi::open(self)?),
            Self { kind: Kind::Tcp, settings, .. } => {
                Box::new(tcp::Tcp::open(settings.address, node)?)
            }
            Self { kind, .. } => return Err(kind.not_built()),
        };
        #[cfg(any(feature = "ofi", feature = "verbs"))]
        if self.offloaded {
            crate::queued::check_room(&*fabric.registrar())?;
        }
        Ok(fabric)
    }
}

/// The rails of one kind that are usable now, in the order of their names. Having none is
/// an error that says why.
pub fn discover(kind: Kind, settings: &Settings) -> Result<Vec<Rail>, FabricError> {
    match kind {
        #[cfg(feature = "verbs")]
        Kind::Verbs => verbs::discover(settings),
        #[cfg(feature = "ofi")]
        Kind::Ofi => ofi::discover(settings),
        Kind::Tcp => tcp::discover(settings),
        #[allow(unreachable_patterns, reason = "only a build with every feature has every kind")]
        kind => Err(kind.not_built()),
    }
}
