//! The rails that this node offers a job.

use std::fs;
use std::net::IpAddr;

use tracing::warn;
use transom_core::{MAX_RAILS, NodeId};
use transom_fabric::{Fabric, FabricError, Kind, Settings, discover};
use transom_proto::{Cause, Refusal, peer};

/// A source of rails: the host's devices, or a test's own.
pub trait Devices: Send + Sync {
    /// The rails of one kind that are usable now by a node at `address`. Having none is an
    /// error that says why. It may block.
    fn discover(&self, kind: Kind, address: IpAddr) -> Result<Vec<Port>, FabricError>;

    /// The names of the RDMA devices that the node has, usable or not.
    fn installed(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Opens a rail for one job, given this node's place in it.
type Open = dyn FnOnce(NodeId) -> Result<Box<dyn Fabric>, FabricError> + Send;

/// A rail that a job may open.
pub struct Port {
    /// Its family.
    pub kind: Kind,
    /// The device's name, for logs.
    pub device: String,
    /// Rails are linked only if they agree on this and on `kind`.
    pub network: String,
    /// Whether a device moves the bytes. If not, the rail is no better than TCP, and only a
    /// job that names its fabric gets it.
    pub offloaded: bool,
    /// Opens it.
    pub open: Box<Open>,
}

impl Port {
    pub(crate) fn describe(&self) -> peer::Rail {
        let (device, network) = (self.device.clone(), self.network.clone());
        peer::Rail { fabric: self.kind.name().into(), device, network }
    }
}

/// The devices of this machine.
#[derive(Clone, Debug, Default)]
pub struct HostDevices {
    /// The operator's choices. The address is replaced by the one that each job uses.
    pub settings: Settings,
    /// Use only the device of each kind with this position, counting round.
    pub index: Option<usize>,
}

impl Devices for HostDevices {
    fn discover(&self, kind: Kind, address: IpAddr) -> Result<Vec<Port>, FabricError> {
        let settings = Settings { address, ..self.settings.clone() };
        let mut rails = discover(kind, &settings)?;
        if let Some(index) = self.index.and_then(|index| index.checked_rem(rails.len())) {
            rails = vec![rails.swap_remove(index)];
        }
        let ports = rails.into_iter().map(|rail| Port {
            kind,
            device: rail.device.clone(),
            network: rail.network.clone(),
            offloaded: rail.offloaded,
            open: Box::new(move |node| rail.open(node)),
        });
        Ok(ports.collect())
    }

    fn installed(&self) -> Vec<String> {
        let entries = fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
    }
}

/// The fabric with this name, in any letter case.
pub fn parse_fabric(name: &str) -> Result<Kind, String> {
    let found = Kind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| format!("there is no fabric {name:?}; choose verbs, ofi or tcp"))
}

/// At most [`MAX_RAILS`] rails, best first: those of the fabric asked for, or of all.
pub(crate) fn survey(
    devices: &dyn Devices,
    asked: Option<Kind>,
    address: IpAddr,
) -> Result<Vec<Port>, Refusal> {
    let refuse = |error| Refusal::new(Cause::Fabric, error);
    if let Some(kind) = asked {
        let mut ports = devices.discover(kind, address).map_err(refuse)?;
        ports.truncate(MAX_RAILS);
        return Ok(ports);
    }
    let (mut ports, mut reasons) = (Vec::new(), Vec::new());
    for kind in [Kind::Verbs, Kind::Ofi] {
        match devices.discover(kind, address) {
            Ok(found) => ports.extend(found.into_iter().filter(|port| port.offloaded)),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    let installed = devices.installed();
    if ports.is_empty() && !installed.is_empty() {
        let (installed, reasons) = (installed.join(", "), reasons.join("; "));
        warn!("cannot use the RDMA devices {installed}, so traffic goes over tcp: {reasons}");
    }
    ports.truncate(MAX_RAILS - 1);
    match devices.discover(Kind::Tcp, address) {
        Ok(found) => ports.extend(found),
        Err(error) if ports.is_empty() => return Err(refuse(error)),
        Err(error) => warn!("{error}"),
    }
    ports.truncate(MAX_RAILS);
    Ok(ports)
}
