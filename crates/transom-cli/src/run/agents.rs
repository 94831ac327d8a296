//! Finds or starts the agents of a job on this machine.

use std::path::Path;

use anyhow::Context;
use rustix::process::Signal;
use transom_core::Rank;
use transom_proto::{PRIVATE, SYSTEM_SOCKET, Session, Ticket, private};

use super::Options;
use super::child::Child;
use super::placement::Placement;

pub struct Agents {
    job: Ticket,
    /// By node.
    sockets: Vec<String>,
    /// By node. They keep private agents alive, however many programs each rank runs.
    sessions: Vec<Session>,
    private: Vec<Child>,
}

impl Agents {
    /// Uses the system agent, unless there is none or `nodes` asks for private ones.
    pub fn start(
        binary: &Path,
        job: &Ticket,
        &Options { nodes, rails, .. }: &Options,
        placement: &Placement,
    ) -> anyhow::Result<Self> {
        let named = std::env::var("TRANSOM_AGENT").ok().filter(|socket| !socket.is_empty());
        let system = match (nodes, named) {
            (Some(_), _) => None,
            (None, Some(socket)) if socket == PRIVATE => None,
            (None, Some(socket)) => Some((Session::connect(&socket)?, socket)),
            (None, None) => Session::system()?.map(|session| (session, SYSTEM_SOCKET.into())),
        };
        if let Some((session, socket)) = system {
            let (sockets, sessions) = (vec![socket], vec![session]);
            return Ok(Self { job: job.clone(), sockets, sessions, private: Vec::new() });
        }

        let (mut sockets, mut streams, mut children) = (Vec::new(), Vec::new(), Vec::new());
        for node in 0..nodes.unwrap_or(1) {
            let ticket = Ticket { node: nodes.and(Some(node)), ..job.clone() };
            let (mut command, stream) =
                private::claim(binary, &ticket)?.context("the agent's socket is taken")?;
            command.envs(rails.map(|rails| ("TRANSOM_RAILS", rails.to_string())));
            let child = Child::spawn(command, placement.node_cpus(node));
            children.push(child.with_context(|| format!("cannot start the agent of node {node}"))?);
            sockets.push(private::socket_name(&ticket));
            streams.push(stream);
        }
        let sessions = streams.into_iter().map(Session::greet).collect::<Result<_, _>>()?;
        Ok(Self { job: job.clone(), sockets, sessions, private: children })
    }

    pub fn ticket(&self, rank: Rank, node: u32) -> Ticket {
        let (root, agent) =
            (self.sessions[0].address().into(), self.sockets[node as usize].clone());
        Ticket { rank, root: Some(root), agent: Some(agent), ..self.job.clone() }
    }

    /// Keeps the other ranks from waiting for one that will never join, and returns the rank
    /// that the job lost first, if it has lost any.
    pub fn report_exit(&self, rank: Rank) -> Option<Rank> {
        // If the agent has gone, the ranks learn that for themselves.
        self.sessions[0].report_exit(&Ticket { rank, ..self.job.clone() }).ok()?
    }
}

impl Drop for Agents {
    /// Stops every private agent before any is killed, so that none reports the loss of another.
    fn drop(&mut self) {
        self.private.iter_mut().for_each(|agent| agent.signal(Signal::STOP));
    }
}
