//! Runs a [`Node`] on a thread of its own.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::{CpuSet, sched_setaffinity};
use transom_core::{Keys, NodeId, Rank, SegmentId};
use transom_fabric::FabricError;
use transom_shm::{Board, Pace, Paused, Segment, core_is_shared, excuse_lost_slices};

use super::hold::Hold;
use super::node::News;
use super::sleep::Sleep;
use super::{Command, Node, Plan, Report, Segments, Stats};
use crate::quota::Charge;

/// How long the engine stays awake after its last work.
const PATIENCE: Duration = Duration::from_micros(300);
/// How long after serving another node it takes more such requests to be likely. Otherwise a rank
/// that computes on its core between operations holds up nobody.
const NEEDED: Duration = Duration::from_millis(12);

/// The control plane's handle on a running engine. Dropping it stops the engine.
pub(crate) struct Engine {
    segments: Arc<Segments>,
    stats: Arc<Stats>,
    /// `None` tells the thread to stop.
    commands: Sender<Option<Command>>,
    /// Not the ranks' eventfd, which one of them could make block.
    bell: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl Engine {
    /// Starts the thread, which calls `report` with what the control plane must hear.
    pub fn start(plan: Plan, report: impl Fn(Report) + Send + 'static) -> io::Result<Self> {
        let Plan { node, nodes, board, wake, fabrics, routes, cpus, heap } = plan;
        let near = fabrics.first().map(|fabric| fabric.local_cpus()).unwrap_or_default();
        let fabrics = super::rails::spread(fabrics, &routes)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let sleep = Sleep::new([wake.as_fd(), bell.as_fd()], &fabrics)?;
        let node =
            Node::new(node, nodes, board.clone(), fabrics, routes).map_err(io::Error::other)?;
        let (segments, (commands, inbox)) = (node.segments().clone(), mpsc::channel());
        let stats = node.stats().clone();
        let thread = thread::Builder::new().name("engine".into()).spawn(move || {
            settle(&cpus);
            transom_fabric::keep_near(&near);
            run(node, heap, &board, &inbox, &sleep, report);
            drop(wake);
        })?;
        Ok(Self { segments, stats, commands, bell, thread: Some(thread) })
    }

    /// Its figures, which outlast it.
    pub fn stats(&self) -> &Arc<Stats> {
        &self.stats
    }

    /// Opens a segment to other nodes. Blocks while its pages are pinned.
    pub fn add_segment(&self, id: SegmentId, segment: Arc<Segment>) -> Result<Keys, FabricError> {
        self.segments.add(id, &segment)
    }

    /// Closes a segment, as soon as no transfer is using it.
    pub fn remove_segment(&self, id: SegmentId) {
        self.segments.remove(id);
    }

    /// Delivers another node's [`Report::Signal`].
    pub fn signal(&self, from: NodeId, bytes: Vec<u8>) {
        self.tell(Some(Command::Signal(from, bytes)));
    }

    /// Has every signal sent again, after some may have been lost.
    pub fn resend_signals(&self) {
        self.tell(Some(Command::ResendSignals));
    }

    /// Stops serving a rank, if it is on this node.
    pub fn rank_lost(&self, rank: Rank) {
        self.tell(Some(Command::RankLost(rank)));
    }

    /// Ends the link to a node.
    pub fn node_lost(&self, node: NodeId) {
        self.tell(Some(Command::NodeLost(node)));
    }

    fn tell(&self, command: Option<Command>) {
        // Both fail only if the thread has ended, and then there is nobody to tell.
        let _ = self.commands.send(command);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.tell(None);
        // A panic there has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn settle(cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    if !cpus.is_empty()
        && let Err(error) = sched_setaffinity(None, &set)
    {
        tracing::warn!(?cpus, %error, "cannot bind the engine to its cores");
    }
}

fn run(
    mut node: Node,
    mut heap: Charge,
    board: &Board,
    commands: &Receiver<Option<Command>>,
    sleep: &Sleep,
    report: impl Fn(Report),
) {
    let (started, mut pace, mut hold) = (Instant::now(), Pace::new(PATIENCE), Hold::default());
    let mut account = |node: &mut Node| {
        if let Err(refusal) = heap.resize(node.stats().heap_bytes.get()) {
            node.expel_all(&refusal.reason);
        }
        node.reports().for_each(&report);
    };
    let mut needed_until = Duration::ZERO;
    loop {
        for command in commands.try_iter() {
            let Some(command) = command else { return };
            node.command(command);
        }
        let now = started.elapsed();
        let (worked, News { told, awaited, heard, served }) = (node.step(now), node.news());
        account(&mut node);
        if served {
            needed_until = now + NEEDED;
        } else if now > needed_until {
            excuse_lost_slices();
        }
        if heard {
            hold.end();
        } else if awaited && core_is_shared() {
            hold.begin(now);
        }
        if hold.lasts(now) {
            pace.reset();
        } else if told {
            pace.hand_over();
        } else if worked {
            pace.reset();
        } else if pace.pause() == Paused::Tired {
            let limit = node.arm(started.elapsed());
            account(&mut node);
            sleep.until_woken(limit);
            board.bell(board.agent()).disarm();
        }
    }
}
