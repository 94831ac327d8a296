//! Data links between real engines, over the simulated fabric.

use std::net::IpAddr;
use std::sync::Arc;

use transom::{ErrorKind, Job};
use transom_agent::{Config, Devices, Port, Running};
use transom_core::{Loss, NodeId};
use transom_fabric::sim::{Network, Profile};
use transom_fabric::{FabricError, Kind};
use transom_proto::{Session, Ticket};

use crate::cluster::*;

struct Simulated(Arc<Network>);

impl Devices for Simulated {
    fn discover(&self, kind: Kind, _: IpAddr) -> Result<Vec<Port>, FabricError> {
        let network = self.0.clone();
        let open = Box::new(move |node| Ok(network.fabric(node, Profile::default())));
        Ok(vec![Port { kind, device: "sim".into(), network: "sim".into(), offloaded: true, open }])
    }
}

#[test]
fn a_cut_link_costs_one_of_its_ends_and_the_rest_agree_which() {
    let (network, _clock) = Network::in_real_time(1);
    let network = Arc::new(network);
    let devices = Arc::new(Simulated(network.clone()));
    let agents: [Running; 3] =
        [(); 3].map(|()| start(Config { devices: devices.clone(), ..config() }));
    let join = |ticket: &Ticket| Job::join_with(ticket, Session::open(ticket).unwrap()).unwrap();
    let jobs = on_each(&tickets(&agents.each_ref()), join);
    on_each(&jobs, |job| job.barrier().unwrap());

    network.cut(NodeId(1), NodeId(2));
    let lost = on_each(&jobs, |job| {
        match job.barrier().and_then(|()| job.barrier()).unwrap_err().kind() {
            ErrorKind::PeerLost { rank, loss: Loss::LinkLost } => rank.index(),
            other => panic!("{other:?}"),
        }
    });
    let (expelled, spared) = (lost[0], 3 - lost[0]);
    assert_eq!(lost[spared], expelled, "{lost:?}");
    drop(jobs);
    agents.iter().for_each(assert_releases_everything);
}
