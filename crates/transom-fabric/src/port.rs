//! The RDMA ports of this node as the kernel lists them, whatever this build can drive.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

const SYSFS: &str = "/sys/class/infiniband";

/// Words that mark a counter, standard or vendor's, as one of faults.
const FAULTS: [&str; 8] =
    ["err", "discard", "drop", "downed", "out_of_", "duplicate", "retry", "timeout"];

/// One port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// The port's number, from 1.
    pub number: u8,
    /// `ACTIVE`, `DOWN`, `INIT` and so on, when the port was listed.
    pub state: String,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// The rate in the kernel's words, such as `100 Gb/sec (4X EDR)`.
    pub rate: String,
    /// The CPUs nearest the device. Empty if it is on no bus.
    pub local_cpus: Vec<usize>,
    directory: PathBuf,
}

/// How a port's packets are framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidType {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v1, directly on Ethernet.
    RoceV1,
    /// RoCE v2, on UDP.
    RoceV2,
}

/// An entry of a port's table of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place in the table.
    pub index: u8,
    /// Its framing.
    pub kind: GidType,
    /// The address. IPv4 addresses are mapped.
    pub address: Ipv6Addr,
}

/// How a verbs rail addresses its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The chosen source address.
    pub gid: Gid,
    /// The port's InfiniBand address, or 0 on Ethernet.
    pub lid: u16,
    /// The chosen partition key.
    pub pkey: u16,
    /// The port's MTU in bytes. A link takes the lower of its two ends'.
    pub mtu: usize,
}

/// Every RDMA port of this node, usable or not, in the order of their names.
pub fn ports() -> Vec<Port> {
    ports_under(Path::new(SYSFS))
}

/// Names the ports, for an error.
pub(crate) fn listed(ports: &[Port]) -> String {
    let names: Vec<_> = ports.iter().map(Port::to_string).collect();
    format!("this node has the RDMA ports {}", names.join(", "))
}

fn ports_under(root: &Path) -> Vec<Port> {
    let mut ports = Vec::new();
    for (device, base) in entries(root) {
        let local_cpus = cpu_list(&text(&base.join("device/local_cpulist")));
        for (number, directory) in entries(&base.join("ports")) {
            let Ok(number) = number.parse() else { continue };
            let state = text(&directory.join("state"));
            ports.push(Port {
                device: device.clone(),
                number,
                // The kernel writes "4: ACTIVE".
                state: state.rsplit(' ').next().unwrap_or_default().into(),
                link_layer: text(&directory.join("link_layer")),
                rate: text(&directory.join("rate")),
                local_cpus: local_cpus.clone(),
                directory,
            });
        }
    }
    ports
}

/// As [`Settings::devices`](crate::Settings::devices) takes it: `mlx5_0:1`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

impl Port {
    /// Whether `name` is its device's or its own, in any letter case.
    pub fn is_named(&self, name: &str) -> bool {
        [&self.device, &self.to_string()].iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// The port's counters of errors, drops and retries as they stand now, by the kernel's names.
    pub fn error_counters(&self) -> Vec<(String, u64)> {
        ["counters", "hw_counters"]
            .into_iter()
            .flat_map(|group| entries(&self.directory.join(group)))
            .filter(|(name, _)| FAULTS.iter().any(|word| name.contains(word)))
            .filter_map(|(name, file)| Some((name, text(&file).parse().ok()?)))
            .collect()
    }
}

fn entries(directory: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort();
    entries
}

/// What the file says, or nothing: drivers leave out what does not apply to them.
fn text(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().into()
}

fn cpu_list(list: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_read_as_the_kernel_lays_it_out() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("device/local_cpulist", "0-2,8,10-11"),
            ("ports/2/state", "4: ACTIVE"),
            ("ports/2/link_layer", "InfiniBand"),
            ("ports/2/rate", "100 Gb/sec (4X EDR)"),
            ("ports/2/counters/symbol_error", "3"),
            ("ports/2/counters/port_rcv_data", "99"),
            ("ports/2/counters/link_downed", "N/A (no PMA)"),
            ("ports/2/hw_counters/out_of_buffer", "5"),
        ] {
            let file = root.path().join("mlx5_0").join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        let [port] = &ports_under(root.path())[..] else { panic!("not one port") };
        assert_eq!((&*port.device, port.number, &*port.state), ("mlx5_0", 2, "ACTIVE"));
        assert_eq!((&*port.link_layer, &*port.rate), ("InfiniBand", "100 Gb/sec (4X EDR)"));
        assert_eq!(port.local_cpus, [0, 1, 2, 8, 10, 11]);
        assert_eq!(
            port.error_counters(),
            [("symbol_error".into(), 3), ("out_of_buffer".into(), 5)]
        );
    }
}
