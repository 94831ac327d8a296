//! Gathers a job's ranks, then its nodes' rails, and starts it once every engine runs.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use transom_core::{MAX_RAILS, NodeId};
use transom_proto::local::Done;
use transom_proto::peer::envelope::Body;
use transom_proto::peer::{Arrive, Inventory, Survey, Table};
use transom_proto::{Cause, MAX_RANKS, Refusal, list_ranks};

use super::{Member, Outbox, Running, already_whole, duplicate};

/// Where a node's link comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Local,
    /// The two ends of its connection.
    Remote {
        ours: IpAddr,
        theirs: IpAddr,
    },
}

struct Node {
    outbox: Outbox,
    origin: Origin,
    inventory: Option<Inventory>,
    ready: bool,
}

pub(super) enum Step {
    Wait,
    Run(Running),
}

pub(super) struct Forming {
    instance: u64,
    members: HashMap<Member, Node>,
    /// The first rank to arrive, whose terms the others must share.
    first: Option<Arrive>,
    ranks: BTreeMap<u32, Member>,
    /// The members by node number. Empty until every rank has arrived.
    order: Vec<Member>,
    /// How many nodes have yet to answer the survey, and then the table.
    unanswered: usize,
    table_sent: bool,
}

impl Forming {
    pub fn new(instance: u64) -> Self {
        let (members, ranks, order) = Default::default();
        Self { instance, members, first: None, ranks, order, unanswered: 0, table_sent: false }
    }

    pub fn attach(&mut self, member: Member, outbox: Outbox, origin: Origin) {
        if self.order.is_empty() {
            self.members.insert(member, Node { outbox, origin, inventory: None, ready: false });
        } else {
            let _ = outbox.send(Body::Abort(already_whole()));
        }
    }

    pub fn handle(&mut self, member: Member, body: Option<Body>) -> Result<Step, Refusal> {
        let Some(node) = self.members.get_mut(&member) else { return Ok(Step::Wait) };
        match body {
            Some(Body::Arrive(arrive)) => self.arrive(member, arrive)?,
            Some(Body::Inventory(inventory))
                if !self.order.is_empty()
                    && node.inventory.is_none()
                    && inventory.rails.len() <= MAX_RAILS =>
            {
                node.inventory = Some(inventory);
                self.unanswered -= 1;
                if self.unanswered == 0 {
                    self.send_table();
                }
            }
            Some(Body::Ready(_)) if self.table_sent && !node.ready => {
                node.ready = true;
                self.unanswered -= 1;
                if self.unanswered == 0 {
                    return Ok(Step::Run(self.start()));
                }
            }
            Some(Body::Abort(refusal)) => return Err(refusal),
            other => {
                let fate = if other.is_some() { "broke the protocol" } else { "was lost" };
                if let Some((rank, _)) = self.ranks.iter().find(|(_, at)| **at == member) {
                    let reason = format!("the agent of rank {rank} {fate} before the job started");
                    return Err(Refusal::new(Cause::Lost, reason));
                }
                self.members.remove(&member);
            }
        }
        Ok(Step::Wait)
    }

    fn arrive(&mut self, member: Member, arrive: Arrive) -> Result<(), Refusal> {
        let Arrive { rank, size, ref fabric } = arrive;
        if rank >= size || size > MAX_RANKS {
            let reason = format!("an agent announced rank {rank} in a job of {size}");
            return Err(Refusal::new(Cause::Invalid, reason));
        }
        if self.ranks.insert(rank, member).is_some() {
            return Err(duplicate(rank));
        }
        let first = self.first.get_or_insert_with(|| arrive.clone());
        let disagree = |what: &str, theirs: String, ours: String| {
            let reason = format!(
                "rank {} gave the job's {what} as {theirs} and rank {rank} as {ours}; \
                 start every rank with the same",
                first.rank
            );
            Err(Refusal::new(Cause::Mismatch, reason))
        };
        if first.size != size {
            return disagree("size", first.size.to_string(), size.to_string());
        }
        if first.fabric != *fabric {
            return disagree("fabric", format!("{:?}", first.fabric), format!("{fabric:?}"));
        }
        if self.ranks.len() == size as usize {
            self.survey();
        }
        Ok(())
    }

    fn survey(&mut self) {
        let mut rankless = mem::take(&mut self.members);
        for member in self.ranks.values() {
            if let Some(node) = rankless.remove(member) {
                self.order.push(*member);
                self.members.insert(*member, node);
            }
        }
        for node in rankless.values() {
            let _ = node.outbox.send(Body::Abort(already_whole()));
        }
        let called_at = self.members.values().filter_map(|node| match node.origin {
            Origin::Remote { ours, .. } => Some(ours),
            Origin::Local => None,
        });
        let here = called_at.min_by_key(|ip| (ip.is_loopback(), *ip));
        for node in self.members.values() {
            let address = match node.origin {
                _ if self.order.len() == 1 => None,
                Origin::Remote { theirs, .. } if !theirs.is_loopback() => Some(theirs),
                _ => here,
            };
            let address = address.map(|ip| ip.to_string()).unwrap_or_default();
            let _ = node.outbox.send(Body::Survey(Survey { address }));
        }
        self.unanswered = self.order.len();
    }

    fn send_table(&mut self) {
        let numbers: HashMap<_, _> = self.order.iter().zip(0..).collect();
        let inventories = self.order.iter().filter_map(|at| self.members[at].inventory.clone());
        self.broadcast(&Body::Table(Table {
            nodes: self.ranks.values().map(|member| numbers[member]).collect(),
            inventories: inventories.collect(),
            coordinator: self.instance,
        }));
        self.unanswered = self.order.len();
        self.table_sent = true;
    }

    fn start(&mut self) -> Running {
        self.broadcast(&Body::Start(Done {}));
        let local = |member| matches!(self.members[member].origin, Origin::Local);
        let me = self.order.iter().position(local).map(|node| NodeId(node as u32));
        let nodes = self.order.iter().map(|member| (*member, self.members[member].outbox.clone()));
        Running::start(me, self.ranks.len() as u32, nodes)
    }

    pub fn is_deserted(&self) -> bool {
        self.members.is_empty()
    }

    /// Tells every node that the job has failed.
    pub fn abort(&self, refusal: &Refusal) {
        self.broadcast(&Body::Abort(refusal.clone()));
    }

    /// The ranks that have joined, ascending.
    pub fn joined(&self) -> Vec<u32> {
        self.ranks.keys().copied().collect()
    }

    /// Names what the job is still waiting for.
    pub fn timed_out(&self, patience: Duration) -> Refusal {
        let size = self.first.as_ref().map_or(0, |first| first.size);
        let reason = match size as usize - self.ranks.len() {
            0 => format!("the job's agents did not open their fabrics within {patience:?}"),
            missing => format!(
                "{missing} of {size} ranks did not join within {patience:?} (missing: {}); check \
                 that they started as the same user, with the same job name, secret and root",
                list_ranks((0..size).filter(|rank| !self.ranks.contains_key(rank)))
            ),
        };
        Refusal::new(Cause::Timeout, reason)
    }

    fn broadcast(&self, body: &Body) {
        for node in self.members.values() {
            let _ = node.outbox.send(body.clone());
        }
    }
}
