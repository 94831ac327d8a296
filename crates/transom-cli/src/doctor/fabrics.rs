//! This node's ports and rails, and whether bytes move on each.

use transom_fabric::{Kind, Port, Rail, Route, Settings, discover, ports};

use super::exercise::exercise;
use super::{Findings, SIZE};

/// Checks every rail, and returns the fabrics on which at least one works.
pub fn check(findings: &mut Findings, settings: &Settings) -> Vec<Kind> {
    let is_chosen = |port: &&Port| {
        settings.devices.is_empty() || settings.devices.iter().any(|name| port.is_named(name))
    };
    let ports = ports();
    for port in &ports {
        let Port { state, link_layer, rate, .. } = port;
        let unused = if is_chosen(&port) { "" } else { ", left out by `devices`" };
        findings.note("port", format_args!("{port} is {state}: {link_layer}, {rate}{unused}"));
    }
    let mut working = Vec::new();
    for kind in Kind::ALL {
        let rails = match discover(kind, settings) {
            Ok(rails) => rails,
            Err(error) => {
                // One RDMA fabric is enough, and a node with no device needs none.
                let is_missed = kind == Kind::Tcp
                    || (kind.has_devices()
                        && working.is_empty()
                        && (kind.is_built() || !Kind::Ofi.is_built()));
                if is_missed {
                    findings.warn(kind.name(), error);
                } else {
                    findings.note(kind.name(), error);
                }
                continue;
            }
        };
        let is_skipped = |port: &&Port| {
            let drives = |rail: &Rail| {
                rail.port.as_ref().is_some_and(|it| it.to_string() == port.to_string())
            };
            kind == Kind::Verbs && !rails.iter().any(drives)
        };
        for port in ports.iter().filter(is_chosen).filter(is_skipped) {
            // Asked for alone, a port says what is wrong with it.
            let alone = Settings { devices: vec![port.to_string()], ..settings.clone() };
            if let Err(transom_fabric::FabricError::Unavailable { why, .. }) =
                discover(kind, &alone)
            {
                findings.warn(kind.name(), why);
            }
        }
        let passed = (0..rails.len()).filter(|&at| check_rail(findings, &rails, at)).count();
        working.extend((passed > 0).then_some(kind));
    }
    working
}

fn name(rail: &Rail) -> String {
    rail.port.as_ref().map_or(rail.device.clone(), Port::to_string)
}

fn describe(rail: &Rail) -> String {
    let (name, network) = (name(rail), &rail.network);
    match rail.route {
        Some(Route { gid, lid, pkey, mtu }) => {
            let (index, address) = (gid.index, gid.address.to_canonical());
            let subnet = (lid != 0).then(|| format!(", LID {lid}, partition {pkey:#06x}"));
            let subnet = subnet.unwrap_or_default();
            format!("{name} ({network}, GID {index} = {address}{subnet}, MTU {mtu})")
        }
        None if rail.kind == Kind::Ofi => format!("{name} (provider {network})"),
        None => name,
    }
}

/// Tries a rail against the next one on its network, or failing that against itself.
fn check_rail(findings: &mut Findings, rails: &[Rail], at: usize) -> bool {
    let rail = &rails[at];
    let (subject, what) = (rail.kind.name(), describe(rail));
    let next = rails[at + 1..].iter().chain(&rails[..at]).find(|it| it.network == rail.network);
    let moved = format!("{what} wrote and read {SIZE} bytes");
    let across = next.map(|next| (name(next), exercise(rail, next)));
    if let Some((next, Ok(()))) = across {
        findings.ok(subject, format_args!("{moved} on {next}"));
        return true;
    }
    match (exercise(rail, rail), across) {
        (Err(error), _) => {
            findings.warn(subject, format_args!("{what} does not work: {error}"));
            return false;
        }
        (Ok(()), Some((next, Err(error)))) => findings.warn(
            subject,
            format_args!(
                "{moved} on itself, but not on {next}: {error}. If they are on separate \
                 networks, test with --peer; if not, check the switch, its MTU and the GIDs"
            ),
        ),
        (Ok(()), _) => findings.ok(subject, format_args!("{moved} on itself")),
    }
    true
}
