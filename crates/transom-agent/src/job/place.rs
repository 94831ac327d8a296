//! What a formed job holds on this node: its board, its engine and its segments.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use tracing::{info, warn};
use transom_core::{MAX_RAILS, NodeId, Rank};
use transom_fabric::Kind;
use transom_proto::local::Joined;
use transom_proto::peer::{Inventory, Table};
use transom_proto::{Cause, Refusal};
use transom_shm::Board;

use super::form::off_thread;
use super::segments::Segments;
use super::{Command, Job};
use crate::MAX_NODE_NAME;
use crate::devices::Port;
use crate::engine::{Engine, Plan};
use crate::quota::Resource;
use crate::select::{Selection, list, select};

pub(crate) struct Place {
    pub node: NodeId,
    pub table: Table,
    pub board: Arc<Board>,
    /// Only in a job of several nodes.
    pub engine: Option<Arc<Engine>>,
    pub segments: Arc<Segments>,
    /// What each rank is told, and given: the board and the engine's eventfd.
    pub joined: Joined,
    pub descriptors: [Arc<OwnedFd>; 2],
}

impl Place {
    pub(super) async fn build(job: &Job, table: Table, ports: Vec<Port>) -> Result<Self, Refusal> {
        let ranks: Vec<Rank> = job.applicants.keys().copied().collect();
        let misfit = || Refusal::new(Cause::Invalid, "the job's table does not fit this node");
        let node = locate(job, &table, &ranks, &ports).ok_or_else(misfit)?;
        let selection = select(&table.inventories, node)?;
        explain(&table.inventories, node, &selection, job.fabric);

        let lacking =
            |error: &dyn ToString| job.blame(Refusal::new(Cause::Resources, error.to_string()));
        let (board, board_fd) = Board::create(job.terms.size, &ranks).map_err(|e| lacking(&e))?;
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let wake = wake.map_err(|error| lacking(&error))?;
        let rdma = selection.kinds.iter().map(|kind| kind.is_some_and(|kind| kind != Kind::Tcp));
        let joined = Joined { nodes: table.nodes.clone(), rdma: rdma.collect() };

        let mut engine = None;
        if table.inventories.len() > 1 {
            // A private agent's engine shares the cores of its ranks, which yield to it.
            let cpus = job.applicants.values().flat_map(|applicant| &applicant.join.cpus);
            let cpus: BTreeSet<_> = cpus.filter(|_| job.state.private).collect();
            let plan = Plan {
                node,
                nodes: table.nodes.iter().copied().map(NodeId).collect(),
                board: board.clone(),
                wake: wake.try_clone().map_err(|error| lacking(&error))?,
                fabrics: Vec::new(),
                routes: selection.routes,
                cpus: cpus.into_iter().map(|&cpu| cpu as usize).collect(),
                heap: job.state.ledger.charge(job.uid, Resource::HeapBytes, 0)?,
            };
            let open = ports.into_iter().enumerate().filter(|(at, _)| selection.open.contains(at));
            let open: Vec<_> = open.map(|(_, port)| port.open).collect();
            let inbox = job.address.clone();
            let started = off_thread(move || {
                let fabrics = open.into_iter().map(|open| open(node)).collect::<Result<_, _>>();
                let fabrics = fabrics.map_err(|error| Refusal::new(Cause::Fabric, error))?;
                let report = move |report| drop(inbox.send(Command::Report(report)));
                Engine::start(Plan { fabrics, ..plan }, report)
                    .map_err(|error| Refusal::new(Cause::Resources, error))
            });
            engine = Some(Arc::new(started.await.map_err(|refusal| job.blame(refusal))?));
        }
        let segments = Arc::new(Segments::new(job.state.ledger.clone(), job.uid, engine.clone()));
        let descriptors = [board_fd, wake].map(Arc::new);
        Ok(Self { node, table, board: Arc::new(board), engine, segments, joined, descriptors })
    }

    /// The ranks on `node`.
    pub fn ranks_of(&self, node: NodeId) -> impl Iterator<Item = Rank> {
        ranks_of(&self.table, node)
    }
}

fn ranks_of(table: &Table, node: NodeId) -> impl Iterator<Item = Rank> {
    (0..).zip(&table.nodes).filter(move |(_, at)| **at == node.0).map(|(rank, _)| Rank(rank))
}

/// This node's number, if the table is sound and agrees with what this node reported.
fn locate(job: &Job, table: &Table, ranks: &[Rank], ports: &[Port]) -> Option<NodeId> {
    let nodes = &table.inventories;
    let at = nodes.iter().position(|node| node.instance == job.state.instance)?;
    let node = NodeId(at as u32);
    let sound = table.nodes.len() == job.terms.size as usize
        && table.nodes.iter().all(|&node| (node as usize) < nodes.len())
        && nodes
            .iter()
            .all(|node| node.rails.len() <= MAX_RAILS && node.name.len() <= MAX_NODE_NAME)
        && ranks_of(table, node).eq(ranks.iter().copied())
        && ports.iter().map(Port::describe).eq(nodes[at].rails.iter().cloned());
    sound.then_some(node)
}

/// Logs each fabric that this node uses, and why.
fn explain(nodes: &[Inventory], node: NodeId, selection: &Selection, asked: Option<Kind>) {
    let ours = &nodes[node.index()].rails;
    for kind in Kind::ALL {
        let mut peers = (0..nodes.len()).filter(|&peer| selection.kinds[peer] == Some(kind));
        let Some(first) = peers.next() else { continue };
        let reached =
            format!("node {node} takes {kind} to node {first} and {} more", peers.count());
        let why =
            if asked.is_some() { "it was asked for" } else { "it is the best that both have" };
        let (here, there) = (list(ours), list(&nodes[first].rails));
        if kind == Kind::Tcp && ours.iter().any(|rail| rail.fabric != kind.name()) {
            warn!("{reached}, though it has RDMA: {here} here, but {there} there");
        } else {
            info!("{reached}, since {why}: {here} here, and {there} there");
        }
    }
}
