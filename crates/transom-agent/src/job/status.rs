//! Answers `transom status`: the agent that is asked asks every node of each job, through the
//! job's coordinator, and waits a short while for their reports.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use transom_proto::private::digest;
use transom_proto::status::{self, Forming, Jobs, Node, Report};
use transom_proto::{MAX_REPLY, peer};

use super::{Command, Job};
use crate::state::State;

/// How long a node has to report.
const PATIENCE: Duration = Duration::from_secs(3);
/// The bytes of a reply that jobs may fill, and those that one job's reports may.
const ROOM: usize = MAX_REPLY - 4096;
const JOB_ROOM: usize = MAX_REPLY / 2;

/// Someone who wants to hear of a job.
pub(crate) struct Asker {
    uid: u32,
    reply: oneshot::Sender<status::Job>,
}

/// The jobs of user `uid` that have ranks on this node, or for root all users'.
pub(crate) async fn list(state: &State, uid: u32) -> Jobs {
    let ask = |job: &UnboundedSender<Command>| {
        let (reply, answer) = oneshot::channel();
        let _ = job.send(Command::Status(Asker { uid, reply }));
        answer
    };
    let answers: Vec<_> = state.jobs.lock().values().map(ask).collect();
    let (mut all, mut room, deadline) = (Jobs::default(), ROOM, Instant::now() + 2 * PATIENCE);
    for answer in answers {
        let Ok(Ok(job)) = timeout_at(deadline, answer).await else { continue };
        match room.checked_sub(job.encoded_len() + 8) {
            Some(left) => {
                room = left;
                all.jobs.push(job);
            }
            None => all.omitted += 1,
        }
    }
    all
}

impl Job {
    pub(super) fn is_visible_to(&self, asker: &Asker) -> bool {
        [self.uid, 0].contains(&asker.uid)
    }

    /// The job as any node knows it. `root` is an agent that they all know.
    pub(super) fn outline(&self, root: u64) -> status::Job {
        let id = digest("transom status", &[&self.tag, &root.to_le_bytes()]);
        status::Job {
            id: u64::from_le_bytes(*id.first_chunk().expect("32 bytes")),
            name: self.terms.job.clone(),
            uid: self.uid,
            size: self.terms.size,
            age_millis: self.born.elapsed().as_millis() as u64,
            ..Default::default()
        }
    }

    /// Tells of a job that is not yet running.
    pub(super) fn tell_forming(&self, asker: Asker) {
        let here = || Forming {
            joined: self.applicants.keys().map(|rank| rank.0).collect(),
            root: self.terms.root.clone(),
        };
        if self.is_visible_to(&asker) {
            let all = self.state.coordinators.joined(&self.tag);
            let forming = all.map_or_else(here, |joined| Forming { joined, root: String::new() });
            let _ = asker.reply.send(status::Job { forming: Some(forming), ..self.outline(0) });
        }
    }
}

/// One round of reports, which all who ask meanwhile share.
pub(super) struct Inquiry {
    pub deadline: Instant,
    pub askers: Vec<Asker>,
    /// By node. `None` if it did not fit.
    reports: BTreeMap<u32, Option<Report>>,
    room: usize,
}

impl Inquiry {
    pub fn new() -> Self {
        let (deadline, reports) = (Instant::now() + PATIENCE, BTreeMap::new());
        Self { deadline, askers: Vec::new(), reports, room: JOB_ROOM }
    }

    pub fn hear(&mut self, node: u32, report: Option<Report>) {
        let left = self.room.checked_sub(report.as_ref().map_or(0, Message::encoded_len));
        self.room = left.unwrap_or(self.room);
        self.reports.insert(node, left.and(report));
    }

    pub fn is_over(&self, living: &[bool]) -> bool {
        self.deadline <= Instant::now()
            || (0..).zip(living).all(|(node, alive)| !alive || self.reports.contains_key(&node))
    }

    pub fn answer(mut self, outline: status::Job, table: &peer::Table) {
        let nodes = (0..).zip(&table.inventories).map(|(node, inventory)| Node {
            name: inventory.name.clone(),
            report: self.reports.remove(&node).flatten(),
        });
        let job = status::Job { placement: table.nodes.clone(), nodes: nodes.collect(), ..outline };
        for asker in self.askers {
            let _ = asker.reply.send(job.clone());
        }
    }
}
