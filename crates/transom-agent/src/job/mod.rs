//! One job on this node: a task that forms it, runs it, and then releases all that it held.

mod form;
mod place;
mod report;
mod run;
mod segments;
mod status;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tracing::{Instrument, info, warn_span};
use transom_core::{NodeId, Rank};
use transom_fabric::Kind;
use transom_proto::local::Join;
use transom_proto::{Cause, MAX_RANKS, Refusal};

use self::place::Place;
use self::status::Asker;
pub(crate) use self::status::list;
use crate::engine::Report;
use crate::link::Link;
use crate::metrics::Source;
use crate::parse_fabric;
use crate::quota::{Charge, Resource};
use crate::state::{State, Tag};

/// The longest job name, secret or root address.
const MAX_TEXT: usize = 256;

/// What a job's task is told by the rest of the agent.
pub(crate) enum Command {
    Join(Applicant),
    /// The rank has left the job, or else its connection has ended.
    Gone {
        rank: Rank,
        left: bool,
    },
    Report(Report),
    /// A node has lost the coordinator, and expects this one to take over.
    Rejoin(NodeId, Link),
    Status(Asker),
}

/// A rank that waits for its job to be whole.
pub(crate) struct Applicant {
    join: Join,
    pid: u32,
    /// Closed if the rank dies. Dropped unanswered, it sends the rank on to the next job.
    reply: oneshot::Sender<Result<Seat, Refusal>>,
}

/// A rank's membership of a running job. Dropping it without leaving loses the rank.
pub(crate) struct Seat {
    rank: Rank,
    left: bool,
    place: Arc<Place>,
    job: UnboundedSender<Command>,
    /// Closed when the job wants no more of this rank.
    evicted: oneshot::Receiver<()>,
    _busy: watch::Receiver<()>,
}

impl Seat {
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Leaves cleanly. For the node's last rank, what this returns closes when the job ends.
    pub fn leave(mut self) -> oneshot::Receiver<()> {
        self.left = true;
        std::mem::replace(&mut self.evicted, oneshot::channel().1)
    }

    pub async fn evicted(&mut self) {
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = self.job.send(Command::Gone { rank: self.rank, left: self.left });
    }
}

/// Takes a rank's place in its job, once every rank has asked for its own.
pub(crate) async fn join(
    state: &Arc<State>,
    uid: u32,
    pid: u32,
    mut join: Join,
) -> Result<Seat, Refusal> {
    let fabric = check(&join).map_err(|reason| Refusal::new(Cause::Invalid, reason))?;
    join.fabric = fabric.map_or("", Kind::name).into();
    let tag = state.tag(uid, &join);
    loop {
        let (reply, answer) = oneshot::channel();
        let existing = state.jobs.lock().get(&tag).filter(|job| !job.is_closed()).cloned();
        let job = existing.map_or_else(|| Job::spawn(state, uid, tag, &join, fabric), Ok)?;
        let _ = job.send(Command::Join(Applicant { join: join.clone(), pid, reply }));
        if let Ok(outcome) = answer.await {
            return outcome;
        }
    }
}

fn check(join: &Join) -> Result<Option<Kind>, String> {
    let Join { rank, size, .. } = join;
    if !(1..=MAX_RANKS).contains(size) {
        return Err(format!("a job has from 1 to {MAX_RANKS} ranks, not {size}"));
    }
    if rank >= size {
        return Err(format!("there is no rank {rank} in a job of {size}; ranks count from 0"));
    }
    for (what, text) in [("name", &join.job), ("secret", &join.secret), ("root", &join.root)] {
        if text.len() > MAX_TEXT {
            return Err(format!(
                "the job's {what} has {} bytes; the most is {MAX_TEXT}",
                text.len()
            ));
        }
    }
    (!join.fabric.is_empty()).then(|| parse_fabric(&join.fabric)).transpose()
}

struct Job {
    state: Arc<State>,
    uid: u32,
    tag: Tag,
    born: Instant,
    /// The first rank's request. The coordinator checks that the others agree.
    terms: Join,
    fabric: Option<Kind>,
    inbox: UnboundedReceiver<Command>,
    address: UnboundedSender<Command>,
    /// Commands that came too early, for the running job to handle first.
    postponed: VecDeque<Command>,
    applicants: BTreeMap<Rank, Applicant>,
    _charge: Charge,
    _busy: watch::Receiver<()>,
}

impl Job {
    fn spawn(
        state: &Arc<State>,
        uid: u32,
        tag: Tag,
        terms: &Join,
        fabric: Option<Kind>,
    ) -> Result<UnboundedSender<Command>, Refusal> {
        state.admit()?;
        let (address, inbox) = unbounded_channel();
        let job = Self {
            _charge: state.ledger.charge(uid, Resource::Jobs, 1)?,
            _busy: state.work.subscribe(),
            state: state.clone(),
            uid,
            tag,
            born: Instant::now(),
            terms: terms.clone(),
            fabric,
            inbox,
            address: address.clone(),
            postponed: VecDeque::new(),
            applicants: BTreeMap::new(),
        };
        state.jobs.lock().insert(tag, address.clone());
        tokio::spawn(job.live().instrument(warn_span!("job", name = terms.job, uid)));
        Ok(address)
    }

    async fn live(mut self) {
        let (uplink, far) = Link::pair();
        let formed = self.form(uplink, far).await;
        match formed {
            Ok((place, uplink)) => {
                let stats = place.engine.as_ref().map(|engine| engine.stats().clone());
                let source = Arc::new(Source {
                    name: self.terms.job.clone(),
                    board: place.board.clone(),
                    stats: stats.unwrap_or_default(),
                    nodes: place.table.inventories.iter().map(|node| node.name.clone()).collect(),
                });
                self.state.metrics.job_started(source.clone());
                let place = Arc::new(place);
                run::run(&mut self, &place, uplink).await;
                self.state.jobs.lock().remove(&self.tag);
                self.state.metrics.job_ended(&source);
                // Stopping the engine and freeing memory can take seconds.
                let _ = tokio::task::spawn_blocking(move || {
                    drop((place, source));
                    // The allocator would keep the most that any job needed, for each thread.
                    #[cfg(target_env = "gnu")]
                    // SAFETY: it only gives free pages back to the kernel.
                    unsafe {
                        libc::malloc_trim(0)
                    };
                })
                .await;
                info!("ended");
            }
            Err(refusal) => {
                self.state.jobs.lock().remove(&self.tag);
                for applicant in std::mem::take(&mut self.applicants).into_values() {
                    let _ = applicant.reply.send(Err(refusal.clone()));
                }
            }
        }
    }
}
