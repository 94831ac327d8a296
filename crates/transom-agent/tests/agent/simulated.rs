//! Real agents and real ranks, joined by a simulated network that runs in real time.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use transom::Job;
use transom_agent::{Config, Devices, Port, Running};
use transom_fabric::sim::{Clock, Network, Profile};
use transom_fabric::{FabricError, Kind};
use transom_proto::{Session, Ticket};

use crate::cluster::{config, on_each, start, tickets};

struct Rails(Network, Vec<Profile>);

impl Devices for Rails {
    fn discover(&self, kind: Kind, _: IpAddr) -> Result<Vec<Port>, FabricError> {
        let port = |&profile: &Profile| {
            let network = self.0.clone();
            let open = Box::new(move |node| Ok(network.fabric(node, profile)));
            Port { kind, device: "sim".into(), network: "sim".into(), offloaded: true, open }
        };
        Ok(self.1.iter().filter(|_| kind == Kind::Verbs).map(port).collect())
    }
}

pub struct Simulation {
    pub agents: Vec<Running>,
    pub network: Network,
    pub _clock: Clock,
}

impl Simulation {
    /// Agents that each have a rail with each of the profiles.
    pub fn start(seed: u64, nodes: usize, rails: &[Profile]) -> Self {
        let (network, _clock) = Network::in_real_time(seed);
        let devices = Arc::new(Rails(network.clone(), rails.into()));
        let node_timeout = Duration::from_secs(60);
        let agent = |_| start(Config { devices: devices.clone(), node_timeout, ..config() });
        Self { agents: (0..nodes).map(agent).collect(), network, _clock }
    }

    /// Runs `body` on a job that has a rank on each node.
    pub fn run<R: Send>(&self, body: impl Fn(&Job) -> transom::Result<R> + Sync) -> Vec<R> {
        on_each(&self.tickets(), |ticket| body(&join(ticket)).unwrap())
    }

    fn tickets(&self) -> Vec<Ticket> {
        tickets(&Vec::from_iter(&self.agents))
    }
}

fn join(ticket: &Ticket) -> Job {
    Job::join_with(ticket, Session::open(ticket).unwrap()).unwrap()
}

/// A job that has a rank on each of `agents`.
pub fn join_all(agents: &[Running]) -> Vec<Job> {
    on_each(&tickets(&Vec::from_iter(agents)), join)
}
