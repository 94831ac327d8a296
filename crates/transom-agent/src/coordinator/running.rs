//! Relays between the engines of a running job, and decides who is alive.
//!
//! Every loss passes through here and goes to every node in one order, so all survivors agree.
//! Living nodes can always reach each other: when a data link fails, one of its ends is put out.

use std::collections::{HashMap, HashSet};

use transom_core::NodeId;
use transom_proto::local::Done;
use transom_proto::peer::envelope::Body;
use transom_proto::peer::{LinkLost, NodeLost};

use super::{Member, Outbox};

enum Line {
    /// It has yet to find this coordinator, and these messages wait for it.
    Awaited(Vec<Body>),
    Open(Outbox),
    Closed,
}

struct Node {
    line: Line,
    idle: bool,
    /// How many of its links to living nodes have failed.
    strikes: u32,
}

pub(super) struct Running {
    /// The node whose agent this coordinator runs in.
    me: Option<NodeId>,
    ranks: u32,
    nodes: Vec<Node>,
    members: HashMap<Member, u32>,
    lost_ranks: HashSet<u32>,
    pub first_lost: Option<u32>,
}

impl Running {
    pub fn start(
        me: Option<NodeId>,
        ranks: u32,
        links: impl Iterator<Item = (Member, Outbox)>,
    ) -> Self {
        let (members, outboxes): (Vec<_>, Vec<_>) = links.unzip();
        let members = members.into_iter().zip(0..).collect();
        Self { members, ..Self::new(me, ranks, outboxes.into_iter().map(Line::Open)) }
    }

    pub fn resume(me: NodeId, ranks: u32, living: &[bool]) -> Self {
        let line = |&alive| if alive { Line::Awaited(Vec::new()) } else { Line::Closed };
        let mut running = Self::new(Some(me), ranks, living.iter().map(line));
        losses(living).for_each(|loss| running.broadcast(&loss));
        running
    }

    fn new(me: Option<NodeId>, ranks: u32, lines: impl Iterator<Item = Line>) -> Self {
        let nodes = lines.map(|line| Node { line, idle: false, strikes: 0 }).collect();
        Self {
            me,
            ranks,
            nodes,
            members: HashMap::new(),
            lost_ranks: HashSet::new(),
            first_lost: None,
        }
    }

    pub fn attach(&mut self, member: Member, node: NodeId, outbox: Outbox) {
        match self.nodes.get_mut(node.index()).map(|node| &mut node.line) {
            Some(line @ Line::Awaited(_)) => {
                if let Line::Awaited(backlog) = std::mem::replace(line, Line::Open(outbox)) {
                    backlog.into_iter().for_each(|body| self.send(node.0, body));
                }
                self.members.insert(member, node.0);
            }
            _ => drop(outbox.send(left_behind(node))),
        }
    }

    /// Handles a member's message, or with `None` the end of its link.
    pub fn handle(&mut self, member: Member, body: Option<Body>) {
        let Some(&from) = self.members.get(&member).filter(|&&node| self.is_alive(node)) else {
            return;
        };
        match body {
            Some(Body::Signal(signal)) if signal.from == from => {
                self.send(signal.to, Body::Signal(signal));
            }
            Some(Body::RankLost(loss)) if loss.rank < self.ranks => {
                self.first_lost.get_or_insert(loss.rank);
                if self.lost_ranks.insert(loss.rank) {
                    self.broadcast(&Body::RankLost(loss));
                }
            }
            Some(Body::NodeLost(loss)) => self.lose(loss),
            // A dead agent's links fail too, so nobody is put out until the far end answers.
            Some(Body::LinkLost(link)) if link.from == from => {
                self.send(link.to, Body::Probe(link))
            }
            Some(Body::Probe(link)) if link.to == from => self.expel_an_end(link),
            Some(Body::Inquiry(inquiry)) if inquiry.from == from => {
                self.broadcast(&Body::Inquiry(inquiry));
            }
            Some(Body::Answer(answer)) if answer.from == from => {
                self.send(answer.inquiry.unwrap_or_default().from, Body::Answer(answer));
            }
            Some(Body::Idle(_)) => self.nodes[from as usize].idle = true,
            Some(Body::Abort(refusal)) => self.lose(lost(from, &refusal.reason)),
            Some(_) => self.lose(lost(from, "its agent broke the protocol")),
            None => self.lose(lost(from, "its agent hung up or fell silent")),
        }
        self.finish_if_idle();
    }

    /// Puts out the end whose links have failed more often, or else the one that did not
    /// complain, but never the coordinator's own node.
    fn expel_an_end(&mut self, LinkLost { from, to, cause }: LinkLost) {
        if from == to || !self.is_alive(from) {
            return;
        }
        let [complainant, accused] = [from, to].map(|end| {
            self.nodes[end as usize].strikes += 1;
            (self.me != Some(NodeId(end)), self.nodes[end as usize].strikes)
        });
        let node = if complainant > accused { from } else { to };
        let cause = format!("the link between nodes {from} and {to} failed: {cause}");
        self.lose(NodeLost { node, expelled: true, cause });
    }

    pub fn awaits_nodes(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.line, Line::Awaited(_)))
    }

    pub fn give_up_waiting(&mut self) {
        for node in 0..self.nodes.len() {
            if matches!(self.nodes[node].line, Line::Awaited(_)) {
                self.lose(lost(node as u32, "it did not find the new coordinator"));
            }
        }
        self.finish_if_idle();
    }

    pub fn is_finished(&self) -> bool {
        self.nodes.iter().all(|node| matches!(node.line, Line::Closed))
    }

    fn finish_if_idle(&mut self) {
        if self.nodes.iter().all(|node| node.idle || matches!(node.line, Line::Closed)) {
            self.broadcast(&Body::Finish(Done {}));
            self.nodes.clear();
            self.members.clear();
        }
    }

    fn is_alive(&self, node: u32) -> bool {
        self.nodes.get(node as usize).is_some_and(|node| !matches!(node.line, Line::Closed))
    }

    fn lose(&mut self, loss: NodeLost) {
        let node = loss.node;
        if self.is_alive(node) {
            self.broadcast(&Body::NodeLost(loss));
            self.nodes[node as usize].line = Line::Closed;
        }
    }

    fn send(&mut self, node: u32, body: Body) {
        match self.nodes.get_mut(node as usize).map(|node| &mut node.line) {
            Some(Line::Awaited(backlog)) => backlog.push(body),
            Some(Line::Open(outbox)) => drop(outbox.send(body)),
            Some(Line::Closed) | None => {}
        }
    }

    fn broadcast(&mut self, body: &Body) {
        (0..self.nodes.len() as u32).for_each(|node| self.send(node, body.clone()));
    }
}

/// What a node is told when it calls after it has been given up.
pub(crate) fn left_behind(node: NodeId) -> Body {
    Body::NodeLost(lost(node.0, "the job went on without it"))
}

/// News of each node that is not among the `living`.
pub(crate) fn losses(living: &[bool]) -> impl Iterator<Item = Body> {
    let dead = (0..).zip(living).filter(|(_, alive)| !**alive);
    dead.map(|(node, _)| Body::NodeLost(lost(node, "another node lost it")))
}

fn lost(node: u32, cause: &str) -> NodeLost {
    NodeLost { node, expelled: false, cause: cause.into() }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
    use transom_proto::peer::Signal;

    use super::*;

    /// A job of four nodes, coordinated at node 0, and what each node has been sent.
    struct Job(Running, Vec<UnboundedReceiver<Body>>);

    impl Job {
        fn new() -> Self {
            let (outboxes, inboxes): (Vec<_>, _) = (0..4).map(|_| unbounded_channel()).unzip();
            Self(Running::start(Some(NodeId(0)), 4, (0..).zip(outboxes)), inboxes)
        }

        fn sent(&mut self, node: u32) -> Vec<Body> {
            std::iter::from_fn(|| self.1[node as usize].try_recv().ok()).collect()
        }

        /// The nodes that `node` has been told are lost, and whether each was expelled.
        fn losses(&mut self, node: u32) -> Vec<(u32, bool)> {
            let loss = |body| if let Body::NodeLost(loss) = body { Some(loss) } else { None };
            self.sent(node).into_iter().filter_map(loss).map(|l| (l.node, l.expelled)).collect()
        }

        /// `from` reports its link to `to`, which answers the probe if it is `alive`.
        fn fail_link(&mut self, from: u32, to: u32, alive: bool) {
            let link = LinkLost { from, to, cause: "test".into() };
            self.0.handle(from.into(), Some(Body::LinkLost(link.clone())));
            assert_eq!(self.sent(to).pop(), Some(Body::Probe(link.clone())));
            self.0.handle(to.into(), alive.then_some(Body::Probe(link)));
        }
    }

    #[test]
    fn a_link_that_both_ends_report_costs_one_node_and_all_are_told() {
        let mut job = Job::new();
        let reverse = LinkLost { from: 2, to: 1, cause: "test".into() };
        job.0.handle(2, Some(Body::LinkLost(reverse.clone())));
        job.fail_link(1, 2, true);
        job.0.handle(1, Some(Body::Probe(reverse)));
        assert_eq!([0, 1, 2, 3].map(|node| job.losses(node)), [[(2, true)]; 4]);
    }

    #[test]
    fn a_link_to_a_dead_agent_costs_no_living_node() {
        let mut job = Job::new();
        job.fail_link(3, 1, false);
        assert_eq!(job.losses(3), [(1, false)]);
    }

    #[test]
    fn a_node_whose_links_keep_failing_is_put_out_and_the_coordinators_never() {
        let mut job = Job::new();
        job.fail_link(3, 1, true);
        job.fail_link(3, 2, true);
        assert_eq!(job.losses(0), [(1, true), (3, true)]);
        job.fail_link(2, 0, true);
        assert_eq!(job.losses(0), [(2, true)]);
    }

    #[test]
    fn signals_wait_in_order_for_a_node_to_find_the_new_coordinator() {
        let (outboxes, inboxes): (Vec<_>, _) = (0..2).map(|_| unbounded_channel()).unzip();
        let mut job = Job(Running::resume(NodeId(0), 2, &[true; 2]), inboxes);
        let signals = [1, 2].map(|byte| Body::Signal(Signal { from: 0, to: 1, bytes: vec![byte] }));
        job.0.attach(0, NodeId(0), outboxes[0].clone());
        signals.iter().for_each(|signal| job.0.handle(0, Some(signal.clone())));
        job.0.attach(1, NodeId(1), outboxes[1].clone());
        assert_eq!(job.sent(1), signals);
    }

    #[test]
    fn a_node_that_signals_in_anothers_name_is_dropped() {
        let mut job = Job::new();
        job.0.handle(1, Some(Body::Signal(Signal { from: 2, to: 3, bytes: Vec::new() })));
        assert_eq!(job.sent(3), [Body::NodeLost(lost(1, "its agent broke the protocol"))]);
    }
}
