//! A node's part in a running job: it passes signals and losses between its engine, its board
//! and the coordinator, and finds a new coordinator if that one is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use prost::Message;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{debug, info, warn};
use transom_core::{Loss, NodeId, Rank};
use transom_proto::frame::malformed;
use transom_proto::local::Done;
use transom_proto::peer::envelope::Body;
use transom_proto::peer::{self, Answer, Attach, LinkLost, RankLost, Signal};
use transom_proto::status;

use super::report::report;
use super::status::Inquiry;
use super::{Applicant, Command, Job, Place, Seat};
use crate::coordinator::{self, Handle, already_whole, left_behind, losses};
use crate::engine::{Engine, Report};
use crate::link::{Link, MAX_ENVELOPE, Wire};

/// Everything here is the agent's own: ranks can write the board, so nothing is decided by it.
struct Run<'a> {
    job: &'a mut Job,
    place: &'a Arc<Place>,
    uplink: Link,
    /// The node at the other end of `uplink`, unless that agent has no ranks.
    leader: Option<NodeId>,
    /// The coordinator, if this node has taken over.
    resumed: Option<Handle>,
    living: Vec<bool>,
    /// This node's ranks that are still here. Dropping a sender hangs up on the rank.
    seated: BTreeMap<Rank, oneshot::Sender<()>>,
    left: BTreeSet<Rank>,
    /// It may be waiting for the job to end.
    _last_to_leave: Option<oneshot::Sender<()>>,
    lost_ranks: BTreeMap<Rank, RankLost>,
    /// Failed links, on which the coordinator has yet to rule.
    complaints: BTreeMap<NodeId, LinkLost>,
    /// Nodes that lost the coordinator before this one did.
    early: BTreeMap<NodeId, Link>,
    /// Ranks that have left and are starting their next program.
    next_job: Vec<Applicant>,
    pids: BTreeMap<Rank, u32>,
    /// The round of reports that this node is waiting for, and how many it has begun.
    inquiry: Option<Inquiry>,
    inquiries: u64,
}

/// Seats the ranks, and returns once every living node's ranks have gone.
pub(super) async fn run(job: &mut Job, place: &Arc<Place>, uplink: Link) {
    let mut seated = BTreeMap::new();
    let pids = job.applicants.iter().map(|(&rank, applicant)| (rank, applicant.pid)).collect();
    for (rank, applicant) in mem::take(&mut job.applicants) {
        let (evict, evicted) = oneshot::channel();
        let (place, _busy) = (place.clone(), job.state.work.subscribe());
        let seat = Seat { rank, left: false, place, job: job.address.clone(), evicted, _busy };
        // If the rank has died meanwhile, dropping its seat reports that.
        let _ = applicant.reply.send(Ok(seat));
        seated.insert(rank, evict);
    }
    let nodes = &place.table.inventories;
    info!(ranks = job.terms.size, here = seated.len(), nodes = nodes.len(), "started");
    let leader = nodes.iter().position(|node| node.instance == place.table.coordinator);
    let mut run = Run {
        job,
        place,
        uplink,
        leader: leader.map(|node| NodeId(node as u32)),
        resumed: None,
        living: vec![true; nodes.len()],
        seated,
        left: BTreeSet::new(),
        _last_to_leave: None,
        lost_ranks: BTreeMap::new(),
        complaints: BTreeMap::new(),
        early: BTreeMap::new(),
        next_job: Vec::new(),
        pids,
        inquiry: None,
        inquiries: 0,
    };
    while let Some(command) = run.job.postponed.pop_front() {
        run.obey(command);
    }
    loop {
        let deadline = run.inquiry.as_ref().map(|inquiry| inquiry.deadline);
        tokio::select! {
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            Some(command) = run.job.inbox.recv() => run.obey(command),
            body = run.uplink.rx.recv() => match body {
                Some(Body::Finish(_)) if run.seated.is_empty() => return,
                Some(body) => run.hear(body),
                None => run.regroup(),
            },
        }
        run.conclude_inquiry();
    }
}

impl Run<'_> {
    fn obey(&mut self, command: Command) {
        let from = self.place.node.0;
        match command {
            Command::Join(applicant) if self.left.contains(&Rank(applicant.join.rank)) => {
                self.next_job.retain(|waiting| !waiting.reply.is_closed());
                self.next_job.push(applicant);
            }
            Command::Join(applicant) => drop(applicant.reply.send(Err(already_whole()))),
            Command::Gone { rank, left } => self.unseat(rank, (!left).then_some(Loss::Exited)),
            Command::Report(Report::Signal { to, bytes }) => {
                self.uplink.send(Body::Signal(Signal { from, to: to.0, bytes }));
            }
            Command::Report(Report::LinkLost { node, cause }) => {
                debug!("the link to node {node} failed: {cause}");
                let complaint = LinkLost { from, to: node.0, cause };
                self.complaints.insert(node, complaint.clone());
                self.uplink.send(Body::LinkLost(complaint));
            }
            Command::Report(Report::BadClient { rank, cause }) => {
                self.job.state.metrics.dropped(
                    "client",
                    &format!("rank {rank}"),
                    &malformed(cause),
                );
                self.unseat(rank, Some(Loss::Expelled));
            }
            Command::Rejoin(node, link) => match &self.resumed {
                Some(coordinator) => coordinator::rejoin(coordinator, node, link),
                None if self.is_alive(node) => drop(self.early.insert(node, link)),
                None => link.send(left_behind(node)),
            },
            Command::Status(asker) if self.job.is_visible_to(&asker) => {
                let inquiry = self.inquiry.get_or_insert_with(|| {
                    self.inquiries += 1;
                    self.uplink.send(Body::Inquiry(peer::Inquiry { from, number: self.inquiries }));
                    Inquiry::new()
                });
                inquiry.askers.push(asker);
            }
            Command::Status(_) => {}
        }
    }

    fn hear(&mut self, body: Body) {
        match body {
            Body::Signal(Signal { from, bytes, .. }) => {
                if self.is_alive(NodeId(from)) && from != self.place.node.0 {
                    self.engine(|engine| engine.signal(NodeId(from), bytes));
                }
            }
            Body::RankLost(loss) => self.lose_rank(loss),
            Body::Probe(link) => self.uplink.send(Body::Probe(link)),
            Body::Inquiry(inquiry) => self.report(inquiry),
            Body::Answer(Answer { inquiry: asked, from, report }) => {
                let current = asked.is_some_and(|asked| asked.number == self.inquiries);
                if current
                    && self.is_alive(NodeId(from))
                    && let Some(inquiry) = &mut self.inquiry
                {
                    inquiry.hear(from, report);
                }
            }
            Body::NodeLost(news) => {
                let node = NodeId(news.node);
                let loss = if news.expelled { Loss::LinkLost } else { Loss::NodeLost };
                if node != self.place.node {
                    return self.lose_node(node, loss, &news.cause);
                }
                // The others go on without this node, so its ranks are on their own.
                for other in (0..self.living.len() as u32).map(NodeId) {
                    self.lose_node(other, Loss::LinkLost, &news.cause);
                }
                self.regroup();
            }
            _ => {
                self.job.state.metrics.dropped("peer", "coordinator", &malformed("out of turn"));
                self.regroup();
            }
        }
    }

    /// Answers any node's inquiry, this one's included.
    fn report(&self, inquiry: peer::Inquiry) {
        let living: Vec<_> = self.seated.keys().map(|rank| (*rank, self.pids[rank])).collect();
        // Weak, so that a slow report does not keep a link open that this node has given up.
        let (place, uplink) = (self.place.clone(), self.uplink.tx.downgrade());
        tokio::task::spawn_blocking(move || {
            let report =
                Some(report(&place, &living)).filter(|r| r.encoded_len() < MAX_ENVELOPE / 2);
            let answer = Answer { inquiry: Some(inquiry), from: place.node.0, report };
            uplink.upgrade().map(|uplink| uplink.send(Body::Answer(answer)).is_ok())
        });
    }

    fn conclude_inquiry(&mut self) {
        let Some(inquiry) = self.inquiry.take_if(|inquiry| inquiry.is_over(&self.living)) else {
            return;
        };
        let Place { table, board, .. } = &**self.place;
        let loss = |rank| Some((rank, board.loss(Rank(rank))? as u32));
        let losses = (0..self.job.terms.size).filter_map(loss).collect();
        inquiry.answer(status::Job { losses, ..self.job.outline(table.coordinator) }, table);
    }

    fn unseat(&mut self, rank: Rank, loss: Option<Loss>) {
        let Some(seat) = self.seated.remove(&rank) else { return };
        if let Some(loss) = loss {
            info!("lost rank {rank}: {loss}");
            self.job.state.metrics.lost(loss);
            let news = RankLost { rank: rank.0, expelled: loss == Loss::Expelled };
            self.lose_rank(news);
            self.uplink.send(Body::RankLost(news));
        } else {
            self.left.insert(rank);
            self._last_to_leave = self.seated.is_empty().then_some(seat);
        }
        if self.seated.is_empty() {
            self.uplink.send(Body::Idle(Done {}));
        }
    }

    fn lose_rank(&mut self, news: RankLost) {
        let rank = Rank(news.rank);
        if news.rank < self.job.terms.size && self.lost_ranks.insert(rank, news).is_none() {
            let loss = if news.expelled { Loss::Expelled } else { Loss::Exited };
            self.place.board.mark_lost(rank, loss);
            self.engine(|engine| engine.rank_lost(rank));
        }
    }

    fn lose_node(&mut self, node: NodeId, loss: Loss, cause: &str) {
        if node == self.place.node || !self.is_alive(node) {
            return;
        }
        warn!("node {} lost node {node}: {}", self.place.node, cause.escape_debug());
        self.job.state.metrics.lost(loss);
        self.living[node.index()] = false;
        self.place.ranks_of(node).for_each(|rank| self.place.board.mark_lost(rank, loss));
        self.engine(|engine| engine.node_lost(node));
        self.complaints.remove(&node);
        self.early.remove(&node).inspect(|link| link.send(left_behind(node)));
    }

    /// Replaces the link to a lost coordinator by one to the lowest living node. If that node
    /// does not answer, the new link closes too, and this runs again.
    fn regroup(&mut self) {
        if let Some(leader) = self.leader {
            self.lose_node(leader, Loss::NodeLost, "its agent hung up or fell silent");
        }
        let (me, state) = (self.place.node, self.job.state.clone());
        let lowest = self.living.iter().position(|&alive| alive).expect("this node is alive");
        let (leader, (uplink, far)) = (NodeId(lowest as u32), Link::pair());
        (self.leader, self.uplink) = (Some(leader), uplink);
        if leader == me {
            let coordinator = coordinator::resume(&state, me, self.job.terms.size, &self.living);
            for (node, link) in mem::take(&mut self.early).into_iter().chain([(me, far)]) {
                coordinator::rejoin(&coordinator, node, link);
            }
            self.resumed = Some(coordinator);
        } else {
            let address = self.place.table.inventories[lowest].address.clone();
            let attach = Attach { job: self.job.tag.into(), rejoin: Some(me.0) };
            tokio::spawn(async move {
                let dial = Wire::dial(&state, address, attach);
                if let Ok(Ok(wire)) = timeout(state.config.node_timeout, dial).await {
                    wire.carry(state, far).await;
                }
            });
        }

        // The old coordinator may have died halfway through passing any of this on.
        let news = losses(&self.living)
            .chain(self.lost_ranks.values().copied().map(Body::RankLost))
            .chain(self.complaints.values().cloned().map(Body::LinkLost))
            .chain(self.seated.is_empty().then_some(Body::Idle(Done {})));
        news.for_each(|body| self.uplink.send(body));
        self.engine(Engine::resend_signals);
    }

    fn is_alive(&self, node: NodeId) -> bool {
        self.living.get(node.index()) == Some(&true)
    }

    fn engine(&self, tell: impl FnOnce(&Engine)) {
        if let Some(engine) = &self.place.engine {
            tell(engine);
        }
    }
}
