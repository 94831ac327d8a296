//! The series that come from jobs.
//!
//! Ranks count on the job's board and engines in their own figures, which are summed only when
//! scraped. Jobs with one name share their series. Users' quotas bound the running jobs, and
//! `MAX_FINISHED` the rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use transom_core::{Kind, Path, Tally, Traffic};
use transom_shm::{Activity, Board, WaitKind, Waits};

use super::page::{Family, Page};
use crate::engine::{Figure, LinkState, PeerStats, Stats};

/// How long a finished job's last values stay to be scraped.
const LINGER: Duration = Duration::from_secs(300);
const MAX_FINISHED: usize = 256;
/// Beyond this many names, peers count together as "other".
const MAX_PEERS: usize = 8192;

const OPERATIONS: Family = ("operations_total", "Operations issued by this node's ranks.");
const BYTES: Family = ("bytes_total", "Bytes of target memory that those operations touched.");
const SIZES: Family = ("operation_size_bytes", "The sizes of those operations.");
const BATCHES: Family = ("batches_total", "Batches of operations sent by this node's ranks.");
const WAITS: Family = ("wait_seconds", "How long the finished waits of this node's ranks took.");
const SLEEPERS: Family = ("sleeping_threads", "Threads that are asleep in a wait.");
const LONGEST: Family = ("longest_wait_seconds", "The age of the oldest unfinished wait.");
const RANKS: Family = ("ranks", "The ranks that running jobs have placed on this node.");
const QUEUED: Family = ("queued_bytes", "Bytes that wait in the agent.");
const PARKED: Family = ("parked_streams", "Origins on other nodes that wait for a lock or a post.");
const TRANSFERS: Family = ("transfers", "Direct writes and reads in progress.");
const PEER_BYTES: Family = ("peer_bytes_total", "Bytes that this agent moved between nodes.");
const LINKS: Family = ("links", "Running jobs' links to other nodes.");

/// Where the figures of one running job are.
pub(crate) struct Source {
    pub name: String,
    pub board: Arc<Board>,
    /// All zeros and no peers, in a job of one node.
    pub stats: Arc<Stats>,
    /// The name of each node.
    pub nodes: Vec<String>,
}

/// The name of a link's state, if there is a link.
pub(crate) fn link_name(state: LinkState) -> Option<&'static str> {
    match state {
        LinkState::Unused => None,
        LinkState::Connecting => Some("connecting"),
        LinkState::Up => Some("up"),
        LinkState::Failed => Some("failed"),
    }
}

/// The bytes that this node has moved to a peer, and from it. What the peer has moved is left
/// for it to count, so that the cluster counts each byte once.
pub(crate) fn moved(peer: &PeerStats) -> [u64; 2] {
    [peer.sent.get() + peer.written.get(), peer.read.get()]
}

/// The jobs that have run under one name.
#[derive(Clone)]
struct Series {
    running: Vec<Arc<Source>>,
    /// Those of the finished jobs.
    traffic: Traffic,
    activity: Activity,
    last_end: Instant,
}

#[derive(Clone, Default)]
pub(super) struct Jobs {
    series: BTreeMap<String, Series>,
    /// What finished jobs [`moved`], by the peer's name.
    peers: BTreeMap<String, [u64; 2]>,
}

impl Jobs {
    pub fn start(&mut self, source: Arc<Source>) {
        let series = self.series.entry(source.name.clone()).or_insert_with(|| Series {
            running: Vec::new(),
            traffic: Traffic::default(),
            activity: Activity::default(),
            last_end: Instant::now(),
        });
        series.running.push(source);
    }

    pub fn end(&mut self, source: &Arc<Source>) {
        if let Some(series) = self.series.get_mut(&source.name) {
            series.running.retain(|other| !Arc::ptr_eq(other, source));
            series.last_end = Instant::now();
        }
        self.count(source);
        self.forget_old();
    }

    pub fn forget_old(&mut self) {
        let all = &mut self.series;
        all.retain(|_, series| !series.running.is_empty() || series.last_end.elapsed() < LINGER);
        let finished = || all.iter().filter(|(_, series)| series.running.is_empty());
        if finished().count() > MAX_FINISHED
            && let Some((oldest, _)) = finished().min_by_key(|(_, series)| series.last_end)
        {
            all.remove(&oldest.clone());
        }
    }

    /// Adds what a job has done so far to the totals.
    fn count(&mut self, source: &Source) {
        let Some(Series { traffic, activity, .. }) = self.series.get_mut(&source.name) else {
            return;
        };
        *traffic += &source.board.traffic();
        let (more, add) = (source.board.activity(), |a: &mut u64, b| *a = a.wrapping_add(b));
        add(&mut activity.batches, more.batches);
        for (waits, more) in activity.waits.iter_mut().zip(more.waits) {
            add(&mut waits.nanoseconds, more.nanoseconds);
            waits.counts.iter_mut().zip(more.counts).for_each(|(count, more)| add(count, more));
        }
        for (name, peer) in source.nodes.iter().zip(&source.stats.peers) {
            let fits = self.peers.len() < MAX_PEERS || self.peers.contains_key(name);
            if moved(peer) != [0; 2] {
                let totals =
                    self.peers.entry(if fits { name } else { "other" }.into()).or_default();
                totals.iter_mut().zip(moved(peer)).for_each(|(total, more)| add(total, more));
            }
        }
    }

    pub fn write(mut self, page: &mut Page, node: &str) {
        let running: Vec<_> = self.series.values().flat_map(|all| all.running.clone()).collect();
        running.iter().for_each(|source| self.count(source));
        for (name, series) in &self.series {
            write_traffic(page, name, &series.traffic);
            write_activity(page, name, &series.activity);
            if !series.running.is_empty() {
                write_sleepers(page, name, &series.running);
                write_queues(page, name, &series.running);
            }
        }

        let mut flows = BTreeMap::<_, u64>::new();
        for (peer, &[to, from]) in &self.peers {
            // Two agents may have one name, and a series must not appear twice.
            *flows.entry((node, &**peer)).or_default() += to;
            *flows.entry((&**peer, node)).or_default() += from;
        }
        for ((source, destination), bytes) in flows {
            page.counter(PEER_BYTES, &[("source", source), ("destination", destination)], bytes);
        }
        let peers = || running.iter().flat_map(|source| &source.stats.peers);
        for state in [LinkState::Connecting, LinkState::Up, LinkState::Failed] {
            let links = peers().filter(|peer| peer.state() == state).count();
            page.gauge(LINKS, &[("state", link_name(state).unwrap_or_default())], links as f64);
        }
    }
}

fn write_traffic(page: &mut Page, job: &str, traffic: &Traffic) {
    for kind in Kind::ALL {
        let (mut total, mut sizes) = (Tally::default(), [0u64; Traffic::SIZE_LIMITS.len() + 1]);
        let labels = [("job_name", job), ("kind", kind.name())];
        for path in Path::ALL.into_iter().filter(|&path| traffic.of(kind, path).operations != 0) {
            let tally = traffic.of(kind, path);
            let labels = [labels[0], labels[1], ("path", path.name())];
            page.counter(OPERATIONS, &labels, tally.operations);
            page.counter(BYTES, &labels, tally.bytes);
            total += tally;
            for (count, class) in sizes.iter_mut().zip(traffic.by_size(kind, path)) {
                *count = count.wrapping_add(class.operations);
            }
        }
        if total.operations != 0 {
            let limits = Traffic::SIZE_LIMITS.map(|limit| limit as f64);
            page.histogram(SIZES, &labels, &limits, &sizes, total.bytes as f64);
        }
    }
}

fn write_activity(page: &mut Page, job: &str, activity: &Activity) {
    page.counter(BATCHES, &[("job_name", job)], activity.batches);
    let limits = Waits::LIMITS.map(|limit| limit.as_secs_f64());
    for (kind, waits) in WaitKind::ALL.into_iter().zip(&activity.waits) {
        if *waits != Waits::default() {
            let (labels, sum) = ([("job_name", job), ("kind", kind.name())], waits.nanoseconds);
            page.histogram(WAITS, &labels, &limits, &waits.counts, sum as f64 / 1e9);
        }
    }
}

fn write_sleepers(page: &mut Page, job: &str, running: &[Arc<Source>]) {
    let mut asleep = [(0, Duration::ZERO); WaitKind::ALL.len()];
    for Source { board, .. } in running.iter().map(Arc::as_ref) {
        // A rank that died in a wait has left its notice up.
        let living = board.ranks().iter().enumerate().filter(|(_, at)| board.loss(**at).is_none());
        for wait in living.flat_map(|(party, _)| board.notice(party).waits) {
            let (threads, longest) = &mut asleep[wait.subject.kind as usize];
            (*threads, *longest) = (*threads + 1, wait.time.max(*longest));
        }
    }
    for (kind, (threads, longest)) in WaitKind::ALL.into_iter().zip(asleep) {
        let labels = [("job_name", job), ("kind", kind.name())];
        page.gauge(SLEEPERS, &labels, threads.into());
        page.gauge(LONGEST, &labels, longest.as_secs_f64());
    }
}

fn write_queues(page: &mut Page, job: &str, running: &[Arc<Source>]) {
    let sum = |figure: fn(&Stats) -> &Figure| {
        running.iter().map(|source| figure(&source.stats).get() as f64).sum()
    };
    let (job, ranks) = (("job_name", job), running.iter().map(|job| job.board.ranks().len()));
    page.gauge(RANKS, &[job], ranks.sum::<usize>() as f64);
    page.gauge(QUEUED, &[job, ("queue", "link")], sum(|stats| &stats.link_backlog));
    page.gauge(QUEUED, &[job, ("queue", "parked")], sum(|stats| &stats.parked_bytes));
    page.gauge(QUEUED, &[job, ("queue", "rank")], sum(|stats| &stats.rank_backlog));
    page.gauge(PARKED, &[job], sum(|stats| &stats.parked_streams));
    page.gauge(TRANSFERS, &[job], sum(|stats| &stats.transfers));
}
