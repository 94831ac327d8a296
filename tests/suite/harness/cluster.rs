//! Nodes on this machine, each a `transom agent` of its own.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::process::Command;

use transom_proto::{Session, Ticket};

use super::process::{Holdings, Process, TRANSOM};
use super::{Body, Launch, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    Tcp,
    Verbs,
    Ofi,
}

impl Fabric {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// In a rank.
    pub fn of_this_job() -> Self {
        let name = std::env::var("TRANSOM_FABRIC").unwrap();
        [Self::Tcp, Self::Verbs, Self::Ofi]
            .into_iter()
            .find(|fabric| fabric.name() == name)
            .unwrap()
    }
}

pub struct Agent {
    process: Process,
    pub socket: String,
    /// Where other agents reach it.
    pub address: String,
    pub metrics: String,
    /// What it held before its first job.
    baseline: Holdings,
}

impl Agent {
    fn start(node: usize, socket: String, adjust: fn(&mut Command)) -> Self {
        let mut command = Process::command(&TRANSOM);
        command.args(["agent", "--config", "/dev/null", "--metrics", "127.0.0.1:0"]);
        command.args(["--socket", &socket, "--device-index", &node.to_string()]);
        adjust(&mut command);
        let process = Process::spawn(command);
        let metrics = eventually(|| {
            let log = process.output();
            assert!(process.status().is_none(), "the agent did not start: {log}");
            Some(log.split_once("metrics=\"")?.1.split_once('"')?.0.to_owned())
        });
        let (metrics, baseline) = (metrics.expect("it serves"), Holdings::of(&process.proc()));
        let address = Session::connect(&socket).unwrap().address().into();
        Self { process, socket, address, metrics, baseline }
    }

    /// The sum of the series whose name and labels hold all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> u64 {
        let (mut stream, mut page) = (TcpStream::connect(&self.metrics).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        assert!(page.contains("transom_resources_held{"), "{page}");
        let series = page.lines().filter(|line| line.starts_with("transom_"));
        let series = series.filter(|line| parts.iter().all(|part| line.contains(part)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// Waits until it holds no more than before its first job.
    pub fn settle(&self) {
        let held = || (Holdings::of(&self.proc()), self.metric(&["transom_resources_held"]));
        // libfabric opens each RDMA device once and for good, soon after the agent starts.
        let kept = 2 * std::fs::read_dir("/sys/class/infiniband").map_or(0, Iterator::count);
        let settled = eventually(|| {
            let ((now, charged), descriptors) = (held(), self.baseline.descriptors);
            let rest_agrees = Holdings { descriptors, ..now } == self.baseline;
            (now.descriptors <= descriptors + kept && rest_agrees && charged == 0).then_some(())
        });
        assert!(settled.is_some(), "the agent began with {:?}: {:?}", self.baseline, held());
        assert!(!self.output().contains("panicked"));
    }
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

pub struct Cluster {
    pub agents: Vec<Agent>,
    pub fabric: Fabric,
    adjust: fn(&mut Command),
}

impl Cluster {
    /// Nodes that are joined by TCP, and that a loaded machine does not make seem silent.
    pub fn start(nodes: usize) -> Self {
        Self::over(Fabric::Tcp, nodes)
    }

    pub fn over(fabric: Fabric, nodes: usize) -> Self {
        Self::with(fabric, nodes, |agent| _ = agent.args(["--node-timeout", "60"]))
    }

    /// `adjust` has the last word on each agent's command.
    pub fn with(fabric: Fabric, nodes: usize, adjust: fn(&mut Command)) -> Self {
        let socket = || format!("@transom-test-{:.16}", Ticket::random_secret());
        let agents = (0..nodes).map(|node| Agent::start(node, socket(), adjust)).collect();
        Self { agents, fabric, adjust }
    }

    /// Puts a new agent in the place of one that has been killed.
    pub fn restart(&mut self, node: usize) {
        self.agents[node] = Agent::start(node, self.agents[node].socket.clone(), self.adjust);
    }

    /// A job that has a rank on each of `nodes`.
    pub fn job(&self, nodes: &[usize], body: Body) -> Launch<'_> {
        Launch::new(self, nodes, &[body])
    }

    /// Waits until every agent has let go of all that jobs gave it.
    pub fn settle(&self) {
        self.agents.iter().for_each(Agent::settle);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (node, agent) in self.agents.iter().enumerate().filter(|_| std::thread::panicking()) {
            agent.show(&format!("agent {node}"));
        }
    }
}
