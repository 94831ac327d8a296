//! Data links between real engines, over the simulated fabric.

use transom::ErrorKind;
use transom_core::{Loss, NodeId};
use transom_fabric::sim::Profile;

use crate::cluster::*;
use crate::simulated::Simulation;

#[test]
fn a_cut_link_costs_one_of_its_ends_and_the_rest_agree_which() {
    let Simulation { network, agents, _clock } = Simulation::start(1, 3, &[Profile::default()]);
    let jobs = crate::simulated::join_all(&agents);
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
