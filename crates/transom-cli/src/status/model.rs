//! One job as a whole, put together from its nodes' reports. `--json` prints this.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use transom_core::Loss;
use transom_core::wire::WORLD;
use transom_proto::status;

use super::blame;

#[derive(Default, Serialize)]
pub struct Job {
    #[serde(skip)]
    pub id: u64,
    pub name: String,
    pub uid: u32,
    pub size: u32,
    pub seconds: f64,
    /// Set until every rank has joined.
    pub forming: Option<Forming>,
    pub nodes: Vec<Node>,
    /// By rank.
    pub ranks: Vec<Rank>,
    pub windows: Vec<Window>,
    /// Longest first.
    pub waits: Vec<Wait>,
    /// In each, every rank waits for the next, and the last for the first.
    pub deadlocks: Vec<Vec<u32>>,
    /// The ranks that others have long waited for, and that wait for nobody.
    pub culprits: Vec<u32>,
    /// By path.
    pub traffic: BTreeMap<String, Traffic>,
    /// The ranks' waits so far, added up.
    pub waited_seconds: f64,
    pub links: Vec<Link>,
}

#[derive(Serialize)]
pub struct Forming {
    pub missing: Vec<u32>,
    /// If set, only the agent at this address knows which of those have joined elsewhere.
    pub root: Option<String>,
}

#[derive(Serialize)]
pub struct Node {
    pub name: String,
    pub reported: bool,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub node: u32,
    pub pid: Option<u32>,
    pub state: State,
    /// Why it is lost.
    pub loss: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Waiting,
    Left,
    Lost,
    /// Its node has not reported.
    Unknown,
}

#[derive(Default, Serialize)]
pub struct Window {
    pub name: String,
    pub ranks: BTreeSet<u32>,
    pub bytes: u64,
    /// Those that are held, by target.
    pub locks: BTreeMap<u32, Lock>,
}

#[derive(Serialize)]
pub struct Lock {
    pub exclusive: bool,
    pub count: u32,
    /// Fewer than `count` if there are very many.
    pub holders: Vec<u32>,
}

/// A thread's wait, or those of all the ranks at one barrier.
#[derive(Default, Serialize)]
pub struct Wait {
    pub ranks: Vec<u32>,
    pub kind: String,
    pub seconds: f64,
    pub window: Option<String>,
    /// The rank that the wait concerns, such as the one whose lock it wants.
    pub target: Option<u32>,
    /// The ranks that must act before it can end, as far as they are known.
    pub waits_for: Vec<u32>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Traffic {
    pub operations: u64,
    pub bytes: u64,
}

/// What `node` has moved to `peer`, and from it.
#[derive(Serialize)]
pub struct Link {
    pub node: u32,
    pub peer: u32,
    pub state: String,
    pub pushed: u64,
    pub pulled: u64,
}

/// By group, and position in the group.
type Windows = BTreeMap<(u64, u64), Window>;

fn key(id: status::WindowId) -> (u64, u64) {
    (id.group, id.index)
}

impl From<status::Job> for Job {
    fn from(told: status::Job) -> Self {
        let status::Job { id, name, uid, size, age_millis, forming, placement, nodes, losses } =
            told;
        let forming = forming.map(|status::Forming { joined, root }| Forming {
            missing: (0..size).filter(|rank| joined.binary_search(rank).is_err()).collect(),
            root: Some(root).filter(|root| !root.is_empty()),
        });
        let seconds = age_millis as f64 / 1e3;
        let mut job = Self { id, name, uid, size, seconds, forming, ..Self::default() };
        let reports =
            || (0..).zip(&nodes).filter_map(|(at, node)| Some((at, node.report.as_ref()?)));
        let node =
            |node: &status::Node| Node { name: node.name.clone(), reported: node.report.is_some() };
        job.nodes = nodes.iter().map(node).collect();
        for (rank, node) in (0..).zip(placement) {
            let loss = losses.get(&rank).and_then(|&code| Loss::from_u8(code as u8));
            let state = match job.nodes.get(node as usize) {
                _ if loss.is_some() => State::Lost,
                Some(Node { reported: true, .. }) => State::Left,
                _ => State::Unknown,
            };
            job.ranks.push(Rank {
                rank,
                node,
                pid: None,
                state,
                loss: loss.map(|l| l.to_string()),
            });
        }
        reports().for_each(|(node, report)| job.add(node, report));

        let windows = windows(reports().flat_map(|(_, report)| &report.windows));
        job.waits = waits(&job.ranks, &windows, reports().flat_map(|(_, r)| &r.processes));
        job.windows = windows.into_values().collect();
        (job.deadlocks, job.culprits) = blame::assign(&job.waits);
        job
    }
}

impl Job {
    fn add(&mut self, node: u32, report: &status::Report) {
        for process in &report.processes {
            let Some(rank) = self.ranks.get_mut(process.rank as usize) else { continue };
            rank.pid = Some(process.pid).filter(|&pid| pid != 0);
            rank.state = if process.waits.is_empty() { State::Running } else { State::Waiting };
            let unfinished = process.waits.iter().map(|wait| wait.millis as f64 / 1e3);
            self.waited_seconds += unfinished.sum::<f64>();
        }
        self.waited_seconds += report.waited_nanos as f64 / 1e9;
        for more in &report.traffic {
            let Traffic { operations, bytes } = self.traffic.entry(more.path.clone()).or_default();
            *operations = operations.wrapping_add(more.operations);
            *bytes = bytes.wrapping_add(more.bytes);
        }
        for status::Peer { node: peer, link: state, pushed, pulled } in report.peers.clone() {
            self.links.push(Link { node, peer, state, pushed, pulled });
        }
    }
}

fn windows<'a>(all: impl Iterator<Item = &'a status::Window> + Clone) -> Windows {
    let id = |part: &status::Window| key(part.id.unwrap_or_default());
    let mut ranks = HashMap::new();
    for part in all.clone() {
        ranks.extend(part.members.iter().zip(&part.ranks).map(|(&m, &r)| ((id(part).0, m), r)));
    }
    let mut windows = Windows::new();
    for part in all {
        let window = windows.entry(id(part)).or_default();
        // A window that a rank has not named goes by `#` and its number.
        if window.name.is_empty() || window.name.starts_with('#') {
            window.name = part.name.clone();
        }
        window.ranks.extend(&part.ranks);
        window.bytes = window.bytes.saturating_add(part.bytes);
        for status::Lock { target, exclusive, shared, sharers } in &part.locks {
            let sharers = sharers.iter().filter_map(|&member| ranks.get(&(id(part).0, member)));
            let holders = exclusive.iter().chain(sharers).copied().collect();
            let lock = Lock { exclusive: exclusive.is_some(), count: 1.max(*shared), holders };
            window.locks.insert(*target, lock);
        }
    }
    windows
}

fn waits<'a>(
    ranks: &[Rank],
    windows: &Windows,
    processes: impl Iterator<Item = &'a status::Process>,
) -> Vec<Wait> {
    let (mut waits, mut barriers) = (Vec::new(), BTreeMap::<_, Wait>::new());
    for (rank, told) in processes.flat_map(|p| p.waits.iter().map(|wait| (p.rank, wait))) {
        let window = told.window.and_then(|id| windows.get(&key(id)));
        let (kind, target, seconds) = (told.kind.clone(), told.peer, told.millis as f64 / 1e3);
        let mut waits_for = match &*kind {
            "lock" => (window.zip(target).and_then(|(window, at)| window.locks.get(&at)))
                .map_or(Vec::new(), |lock| lock.holders.clone()),
            "post" | "complete" => Vec::from_iter(target),
            _ => Vec::new(),
        };
        waits_for.retain(|&other| other != rank);
        let window = window.map(|window| window.name.clone());
        let wait = Wait { ranks: Vec::new(), kind, seconds, window, target, waits_for };
        let wait = match told.barrier {
            Some(barrier) => barriers.entry((barrier.group, barrier.number)).or_insert(wait),
            None => waits.push_mut(wait),
        };
        wait.ranks.push(rank);
        wait.seconds = wait.seconds.max(seconds);
    }
    for ((group, _), mut wait) in barriers {
        wait.ranks.sort();
        // Only its windows tell who is in a group other than the whole job.
        let members: BTreeSet<u32> = match group {
            WORLD => (0..ranks.len() as u32).collect(),
            _ => {
                windows.range((group, 0)..=(group, !0)).flat_map(|(_, w)| w.ranks.clone()).collect()
            }
        };
        let known =
            |rank: &u32| ranks.get(*rank as usize).is_some_and(|r| r.state != State::Unknown);
        let absent = members.into_iter().filter(|rank| wait.ranks.binary_search(rank).is_err());
        wait.waits_for = absent.filter(known).collect();
        waits.push(wait);
    }
    waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    waits
}
