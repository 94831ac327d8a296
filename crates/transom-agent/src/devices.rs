//! The rails that this node offers a job.

use std::net::IpAddr;
use std::num::NonZeroUsize;

use tracing::warn;
use transom_core::{MAX_RAILS, NodeId};
use transom_fabric::{Fabric, FabricError, Kind, Settings, discover};
use transom_proto::{Cause, Refusal, peer};

/// A source of rails: the host's devices, or a test's own.
pub trait Devices: Send + Sync {
    /// The rails of one kind that are usable now by a node at `address`. Having none is an
    /// error that says why. It may block.
    fn discover(&self, kind: Kind, address: IpAddr) -> Result<Vec<Port>, FabricError>;

    /// Whether [`Devices::discover`], which can be slow, might find a rail of this kind that is
    /// worth offering unasked.
    fn might_have(&self, _kind: Kind) -> bool {
        true
    }

    /// The names of the RDMA ports that the node has, usable or not.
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
    /// This node's position among several that share the machine's devices.
    pub index: Option<usize>,
    /// The most rails of each kind to use. `None` is all, or one if the devices are shared.
    pub rails: Option<NonZeroUsize>,
}

impl HostDevices {
    /// This node's share of `all`. Nodes take theirs in turn, counting round.
    fn share<T>(&self, mut all: Vec<T>) -> Vec<T> {
        let usual = if self.index.is_some() { 1 } else { all.len() };
        let count = self.rails.map_or(usual, NonZeroUsize::get).min(all.len());
        let first = self.index.unwrap_or(0).wrapping_mul(count).checked_rem(all.len());
        all.rotate_left(first.unwrap_or(0));
        all.truncate(count);
        all
    }
}

impl Devices for HostDevices {
    fn discover(&self, kind: Kind, address: IpAddr) -> Result<Vec<Port>, FabricError> {
        let settings = Settings { address, ..self.settings.clone() };
        let ports = self.share(discover(kind, &settings)?).into_iter().map(|rail| Port {
            kind,
            device: rail.device.clone(),
            network: rail.network.clone(),
            offloaded: rail.offloaded,
            open: Box::new(move |node| rail.open(node)),
        });
        Ok(ports.collect())
    }

    fn might_have(&self, kind: Kind) -> bool {
        // libfabric would find the same devices again, and loading it changes the process for good.
        let is_redundant = || kind == Kind::Ofi && discover(Kind::Verbs, &self.settings).is_ok();
        kind.has_devices() && !is_redundant()
    }

    fn installed(&self) -> Vec<String> {
        transom_fabric::ports().iter().map(ToString::to_string).collect()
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
    for kind in [Kind::Verbs, Kind::Ofi].into_iter().filter(|&kind| devices.might_have(kind)) {
        match devices.discover(kind, address) {
            Ok(found) => ports.extend(found.into_iter().filter(|port| port.offloaded)),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    let installed = devices.installed();
    if ports.is_empty() && !installed.is_empty() {
        let (installed, reasons) = (installed.join(", "), reasons.join("; "));
        warn!("cannot use the RDMA ports {installed}, so traffic goes over tcp: {reasons}");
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

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn nodes_on_one_machine_take_devices_in_turn() {
        let share = |index, rails, all: &str| {
            let devices =
                HostDevices { index, rails: NonZeroUsize::new(rails), ..Default::default() };
            String::from_iter(devices.share(all.chars().collect()))
        };
        assert_eq!([0, 1, 2].map(|node| share(Some(node), 2, "abcd")), ["ab", "cd", "ab"]);
        assert_eq!([0, 1, 3].map(|node| share(Some(node), 0, "abc")), ["a", "b", "a"]);
        assert_eq!([share(Some(1), 2, "abc"), share(Some(1), 9, "ab")], ["ca", "ab"]);
        assert_eq!([share(None, 0, "abc"), share(None, 2, "abc")], ["abc", "ab"]);
        assert_eq!(share(Some(1), 2, ""), "");
    }

    /// A node with no device, which notes what it is asked for.
    #[derive(Default)]
    struct Bare(Mutex<Vec<Kind>>);

    impl Devices for Bare {
        fn discover(&self, kind: Kind, _: IpAddr) -> Result<Vec<Port>, FabricError> {
            self.0.lock().push(kind);
            Ok(Vec::new())
        }

        fn might_have(&self, _: Kind) -> bool {
            false
        }
    }

    #[test]
    fn a_fabric_with_no_device_is_searched_only_if_asked_for_by_name() {
        let bare = Bare::default();
        for asked in [None, Some(Kind::Ofi)] {
            survey(&bare, asked, Ipv4Addr::LOCALHOST.into()).unwrap();
        }
        assert_eq!(*bare.0.lock(), [Kind::Tcp, Kind::Ofi]);
    }
}
