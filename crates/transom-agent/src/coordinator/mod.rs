//! The one party that hears from every node of a job.
//!
//! [`Forming`] and [`Running`] are state machines with no I/O and no clock. This module gives
//! them links and deadlines, and keeps the agent's list of them.

mod forming;
mod running;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, timeout_at};
use transom_core::NodeId;
use transom_proto::peer::envelope::Body;
use transom_proto::{Cause, Refusal};

pub(crate) use self::forming::Origin;
use self::forming::{Forming, Step};
use self::running::Running;
pub(crate) use self::running::{left_behind, losses};
use crate::link::Link;
use crate::state::{State, Tag};

/// The most jobs whose failure to form is remembered for their late ranks.
const MAX_FAILED: usize = 1024;

type Outbox = UnboundedSender<Body>;

/// Identifies a link for as long as the coordinator lasts.
type Member = u64;

enum Phase {
    Forming(Forming),
    Running(Running),
    /// The job did not form. Each rank that comes later is told why; one that comes a second
    /// time begins a new attempt.
    Failed {
        refusal: Refusal,
        told: HashSet<u32>,
        waiting: HashMap<Member, (Outbox, Origin)>,
    },
}

pub(crate) struct Coordinator {
    phase: Phase,
    instance: u64,
    next_member: Member,
    /// How long nodes have to turn up, and when that time ends.
    patience: Duration,
    deadline: Instant,
}

pub(crate) type Handle = Arc<Mutex<Coordinator>>;

impl Coordinator {
    fn new(phase: Phase, instance: u64, patience: Duration) -> Handle {
        let deadline = Instant::now() + patience;
        Arc::new(Mutex::new(Self { phase, instance, next_member: 0, patience, deadline }))
    }

    fn forming(state: &State) -> Handle {
        let phase = Phase::Forming(Forming::new(state.instance));
        Self::new(phase, state.instance, state.config.join_timeout)
    }

    fn enrol(&mut self) -> Member {
        self.next_member += 1;
        self.next_member
    }

    /// Handles a member's message, or with `None` the end of its link.
    fn handle(&mut self, member: Member, body: Option<Body>) {
        match &mut self.phase {
            Phase::Running(running) => running.handle(member, body),
            Phase::Forming(forming) => match forming.handle(member, body) {
                Ok(Step::Wait) => {}
                Ok(Step::Run(running)) => self.phase = Phase::Running(running),
                Err(refusal) => self.abort(refusal),
            },
            Phase::Failed { refusal, told, waiting } => {
                let Some((outbox, origin)) = waiting.remove(&member) else { return };
                let Some(Body::Arrive(arrive)) = &body else { return };
                if Instant::now() < self.deadline && told.insert(arrive.rank) {
                    let _ = outbox.send(Body::Abort(refusal.clone()));
                    return;
                }
                let mut forming = Forming::new(self.instance);
                for (member, (outbox, origin)) in
                    waiting.drain().chain([(member, (outbox, origin))])
                {
                    forming.attach(member, outbox, origin);
                }
                self.phase = Phase::Forming(forming);
                self.deadline = Instant::now() + self.patience;
                self.handle(member, body);
            }
        }
    }

    /// Fails a job that is still forming.
    fn abort(&mut self, refusal: Refusal) {
        if let Phase::Forming(forming) = &mut self.phase {
            forming.abort(&refusal);
            let told = forming.joined().into_iter().collect();
            // Ranks that missed a timeout are not coming, so nobody is left to tell.
            let memory =
                if refusal.cause() == Cause::Timeout { Duration::ZERO } else { self.patience };
            self.deadline = Instant::now() + memory;
            self.phase = Phase::Failed { refusal, told, waiting: HashMap::new() };
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Running(running) if !running.awaits_nodes() => None,
            _ => Some(self.deadline),
        }
    }

    fn expire(&mut self) {
        match &mut self.phase {
            _ if Instant::now() < self.deadline => {}
            Phase::Forming(forming) => {
                let refusal = forming.timed_out(self.patience);
                self.abort(refusal);
            }
            Phase::Running(running) => running.give_up_waiting(),
            Phase::Failed { waiting, .. } => waiting.clear(),
        }
    }

    /// Whether nobody needs this coordinator any more, or `crowded` says to forget failures.
    fn is_over(&self, crowded: bool) -> bool {
        match &self.phase {
            Phase::Forming(forming) => forming.is_deserted(),
            Phase::Running(running) => running.is_finished(),
            Phase::Failed { waiting, .. } => {
                waiting.is_empty() && (crowded || self.deadline <= Instant::now())
            }
        }
    }
}

/// The coordinators of the jobs whose root is this agent.
#[derive(Default)]
pub(crate) struct Registry(Mutex<HashMap<Tag, Handle>>);

impl Registry {
    fn find_or_start(&self, state: &State, tag: Tag) -> Result<Handle, Refusal> {
        let mut all = self.0.lock();
        let crowded = all.len() > MAX_FAILED;
        all.retain(|_, coordinator| !coordinator.lock().is_over(crowded));
        if !all.contains_key(&tag) {
            state.admit()?;
        }
        Ok(all.entry(tag).or_insert_with(|| Coordinator::forming(state)).clone())
    }

    /// The ranks that have joined the job, if it is forming here.
    pub fn joined(&self, tag: &Tag) -> Option<Vec<u32>> {
        match &self.0.lock().get(tag)?.lock().phase {
            Phase::Forming(forming) => Some(forming.joined()),
            _ => None,
        }
    }

    pub fn abort_forming(&self, refusal: &Refusal) {
        self.0.lock().values().for_each(|coordinator| coordinator.lock().abort(refusal.clone()));
    }
}

/// Adds a node to the job that is forming here under `tag`.
pub(crate) fn attach(state: &State, tag: Tag, link: Link, origin: Origin) {
    let handle = match state.coordinators.find_or_start(state, tag) {
        Ok(handle) => handle,
        Err(refusal) => return link.send(Body::Abort(refusal)),
    };
    let mut coordinator = handle.lock();
    let member = coordinator.enrol();
    match &mut coordinator.phase {
        Phase::Forming(forming) => forming.attach(member, link.tx, origin),
        Phase::Failed { waiting, .. } => drop(waiting.insert(member, (link.tx, origin))),
        Phase::Running(_) => return link.send(Body::Abort(already_whole())),
    }
    tokio::spawn(listen(handle.clone(), member, link.rx));
}

/// Takes over a running job, in which this is node `me`. The `living` must [`rejoin`].
pub(crate) fn resume(state: &State, me: NodeId, ranks: u32, living: &[bool]) -> Handle {
    let phase = Phase::Running(Running::resume(me, ranks, living));
    // The others notice the loss up to one timeout later than this node did.
    Coordinator::new(phase, state.instance, 2 * state.config.node_timeout)
}

/// Gives a resumed coordinator the link of a surviving node.
pub(crate) fn rejoin(handle: &Handle, node: NodeId, link: Link) {
    let mut coordinator = handle.lock();
    let member = coordinator.enrol();
    if let Phase::Running(running) = &mut coordinator.phase {
        running.attach(member, node, link.tx);
        tokio::spawn(listen(handle.clone(), member, link.rx));
    }
}

/// Fails the job under `tag`, now or when it tries to form, because `rank` has exited.
/// Returns the first rank that it lost while it ran.
pub(crate) fn absent(state: &State, tag: Tag, rank: u32) -> Option<u32> {
    let first_lost = state.coordinators.0.lock().get(&tag).and_then(|handle| {
        if let Phase::Running(running) = &handle.lock().phase { running.first_lost } else { None }
    });
    if let Ok(handle) = state.coordinators.find_or_start(state, tag) {
        handle.lock().abort(exited_early(rank));
    }
    first_lost
}

pub(crate) fn exited_early(rank: u32) -> Refusal {
    Refusal::new(Cause::Lost, format!("rank {rank} exited before every rank had joined the job"))
}

pub(crate) fn duplicate(rank: u32) -> Refusal {
    let reason = format!("two processes joined as rank {rank}; give each a rank of its own");
    Refusal::new(Cause::DuplicateRank, reason)
}

pub(crate) fn already_whole() -> Refusal {
    let reason = "a job with this name and secret already has all its ranks; \
                  give each job a name of its own, and each process a rank of its own";
    Refusal::new(Cause::DuplicateRank, reason)
}

async fn listen(handle: Handle, member: Member, mut rx: UnboundedReceiver<Body>) {
    loop {
        let deadline = handle.lock().deadline();
        let next = match deadline {
            Some(deadline) => timeout_at(deadline, rx.recv()).await,
            None => Ok(rx.recv().await),
        };
        match next {
            Ok(Some(body)) => handle.lock().handle(member, Some(body)),
            Ok(None) => return handle.lock().handle(member, None),
            Err(_) if !handle.lock().is_over(false) => handle.lock().expire(),
            Err(_) => return,
        }
    }
}
