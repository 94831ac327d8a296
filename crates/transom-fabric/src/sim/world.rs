//! Everything in flight on a simulated network, and when it happens.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use transom_core::{NodeId, RemoteAddr};

use super::{Counts, Profile};
use crate::exposed::Exposed;
use crate::{Direction, FabricError, Transfer};

/// Keeps a step strictly after another.
const TICK: Duration = Duration::from_nanos(1);

/// Names one end of a link. Never reused.
pub(super) type EndId = u64;

/// An event that waits for a poll.
pub(super) enum News {
    Received(Vec<u8>),
    Completed(usize),
    Failed(FabricError),
}

/// The network's side of one fabric.
pub(super) struct Station {
    pub node: NodeId,
    pub profile: Profile,
    pub exposed: Exposed,
    pub news: VecDeque<(NodeId, EndId, News)>,
    /// An eventfd to signal at the next news.
    pub sleeper: Option<Arc<OwnedFd>>,
}

#[derive(Default)]
pub(super) struct End {
    station: usize,
    peer: NodeId,
    pub other: Option<EndId>,
    /// Stream bytes sent and not yet polled by the peer.
    pub stream_used: usize,
    unflushed_bytes: Vec<u8>,
    unflushed: Vec<Transfer>,
    /// Transfers under way, and for a read the bytes sampled.
    flying: BTreeMap<u64, (Transfer, Vec<u8>)>,
    /// Transfers posted and not yet made news, and how many of those have completed.
    occupied: usize,
    held_back: usize,
    /// When the latest stream bytes arrive, transfer completes, and write lands.
    last_arrival: Duration,
    last_completion: Duration,
    last_landing: Duration,
}

enum Step {
    Arrive(Vec<u8>),
    /// The read with this number takes its bytes.
    Sample(u64),
    /// The write with this number takes its bytes, to land them at this time.
    Fetch(u64, Duration),
    /// The oldest transfer completes.
    Complete,
    Land(RemoteAddr, Vec<u8>),
}

pub(super) struct World {
    pub now: Duration,
    pub stopped: bool,
    pub counts: BTreeMap<NodeId, Counts>,
    pub stations: Vec<Station>,
    pub ends: BTreeMap<EndId, End>,
    /// By time and then by number: the acting end, its other end, and what happens.
    agenda: BTreeMap<(Duration, u64), (EndId, EndId, Step)>,
    numbers: u64,
    rng: fastrand::Rng,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Duration::ZERO,
            stopped: false,
            counts: BTreeMap::new(),
            stations: Vec::new(),
            ends: BTreeMap::new(),
            agenda: BTreeMap::new(),
            numbers: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn add_end(&mut self, station: usize, peer: NodeId) -> EndId {
        let id = self.number();
        self.ends.insert(id, End { station, peer, ..End::default() });
        id
    }

    pub fn send(&mut self, id: EndId, bytes: &[u8]) -> usize {
        let Some(end) = self.ends.get_mut(&id) else { return 0 };
        let len = bytes.len().min(self.stations[end.station].profile.stream_room - end.stream_used);
        end.stream_used += len;
        end.unflushed_bytes.extend_from_slice(&bytes[..len]);
        len
    }

    pub fn post(&mut self, id: EndId, transfer: &Transfer) -> bool {
        let end = self.ends.get_mut(&id);
        let has_room = |end: &&mut End| end.occupied < self.stations[end.station].profile.queue;
        let Some(end) = end.filter(has_room) else { return false };
        end.occupied += 1;
        end.unflushed.push(transfer.clone());
        true
    }

    /// Sets off what is queued on an end.
    pub fn flush(&mut self, id: EndId) {
        let Some(end) = self.ends.get_mut(&id) else { return };
        let Some(other) = end.other else { return };
        let Station { node, profile: Profile { latency, landing, .. }, .. } =
            self.stations[end.station];
        let (now, rng, counts) = (self.now, &mut self.rng, self.counts.entry(node).or_default());
        let mut plan = |at, step| {
            self.numbers += 1;
            self.agenda.insert((at, self.numbers), (id, other, step));
            self.numbers
        };
        let trip = |rng: &mut fastrand::Rng| latency.mul_f64(1.0 + rng.f64());

        let mut bytes = mem::take(&mut end.unflushed_bytes);
        counts.messages += u64::from(!bytes.is_empty());
        counts.stream_bytes += bytes.len() as u64;
        while !bytes.is_empty() {
            let rest = bytes.split_off(rng.usize(1..=2 * bytes.len()).min(bytes.len()));
            end.last_arrival = end.last_arrival.max(now + trip(rng));
            plan(end.last_arrival, Step::Arrive(mem::replace(&mut bytes, rest)));
        }

        for transfer in mem::take(&mut end.unflushed) {
            counts.transfer_bytes += transfer.len as u64;
            let arrival = now + trip(rng);
            let number = if transfer.direction == Direction::Write {
                counts.writes += 1;
                end.last_completion = end.last_completion.max(arrival + TICK);
                // It may take its source and land while an earlier read is still under way.
                let lands = arrival + landing.mul_f64(0.5 + rng.f64() / 2.0);
                end.last_landing = end.last_landing.max(lands);
                let number = plan(end.last_completion, Step::Complete);
                plan(arrival, Step::Fetch(number, lands));
                number
            } else {
                counts.reads += 1;
                // Strictly after the landings, which are planned only as their bytes are fetched.
                let back = arrival.max(end.last_landing) + trip(rng) + 2 * TICK;
                end.last_completion = end.last_completion.max(back);
                let number = plan(end.last_completion, Step::Complete);
                let slack = (back - arrival).as_nanos() as u64;
                plan(arrival + Duration::from_nanos(rng.u64(..slack)), Step::Sample(number));
                number
            };
            end.flying.insert(number, (transfer, Vec::new()));
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.agenda.first_key_value().map(|(&(due, _), _)| due)
    }

    pub fn run_until(&mut self, time: Duration) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= time) {
            let (id, other, step) = next.remove();
            if let Err(error) = self.take(id, other, step) {
                self.fail(id, error);
            }
        }
        self.now = self.now.max(time);
    }

    /// The memory behind `other`, as long as it is joined to `id`.
    fn reach(&self, id: EndId, other: EndId) -> Result<&Exposed, FabricError> {
        let end = self.ends.get(&other).filter(|end| end.other == Some(id));
        let end = end.ok_or_else(|| FabricError::Lost("the peer does not answer".into()))?;
        Ok(&self.stations[end.station].exposed)
    }

    fn take(&mut self, id: EndId, other: EndId, step: Step) -> Result<(), FabricError> {
        match step {
            // A write that has left its source needs nothing more from that end.
            Step::Land(at, bytes) => {
                let held = self.reach(id, other)?.hold();
                // SAFETY: `find` checked the destination, and `held` keeps it.
                unsafe { held.find(at, bytes.len())?.copy_from(bytes.as_ptr(), bytes.len()) };
            }
            _ if !self.ends.contains_key(&id) => {}
            Step::Arrive(bytes) => {
                self.reach(id, other)?;
                self.tell(other, News::Received(bytes));
            }
            Step::Sample(number) => {
                let exposed = self.reach(id, other)?.clone();
                let flying = self.ends.get_mut(&id).and_then(|end| end.flying.get_mut(&number));
                let (read, bytes) = flying.expect("a read is sampled before it completes");
                bytes.resize(read.len, 0);
                let held = exposed.hold();
                // SAFETY: `find` checked the source, and `held` keeps it.
                unsafe { held.find(read.remote, read.len)?.copy_to(bytes.as_mut_ptr(), read.len) };
            }
            Step::Fetch(number, lands) => {
                let (write, _) = &self.ends[&id].flying[&number];
                let mut bytes = vec![0; write.len];
                write.local.segment.read(write.offset, &mut bytes).expect("checked when posted");
                let (land, number) = (Step::Land(write.remote, bytes), self.number());
                self.agenda.insert((lands, number), (id, other, land));
            }
            Step::Complete => self.complete(id),
        }
        Ok(())
    }

    fn complete(&mut self, id: EndId) {
        let end = self.ends.get_mut(&id).expect("`take` has checked");
        let (_, (transfer, sampled)) = end.flying.pop_first().expect("each has one such step");
        let Transfer { direction, local, offset, .. } = transfer;
        local.segment.write(offset, &sampled).expect("checked when posted");
        end.held_back += 1;
        if direction == Direction::Read || end.held_back == self.stations[end.station].profile.queue
        {
            let count = mem::take(&mut end.held_back);
            self.tell(id, News::Completed(count));
        }
    }

    /// Makes the room that follows from polling `news`.
    pub fn acknowledge(&mut self, id: EndId, news: &News) {
        let Some(end) = self.ends.get_mut(&id) else { return };
        match (news, end.other) {
            (News::Completed(count), _) => end.occupied -= count,
            (News::Received(bytes), Some(other)) => {
                let Some(sender) = self.ends.get_mut(&other) else { return };
                let room = self.stations[sender.station].profile.stream_room;
                sender.stream_used -= bytes.len();
                if sender.stream_used + bytes.len() == room {
                    // Wakes a sender that may be waiting for room.
                    self.tell(other, News::Completed(0));
                }
            }
            _ => {}
        }
    }

    fn tell(&mut self, id: EndId, news: News) {
        let Some(end) = self.ends.get(&id) else { return };
        let station = &mut self.stations[end.station];
        station.news.push_back((end.peer, id, news));
        if let Some(sleeper) = station.sleeper.take() {
            rustix::io::write(sleeper, &1u64.to_ne_bytes()).expect("an eventfd takes a count");
        }
    }

    pub fn fail(&mut self, id: EndId, error: FabricError) {
        self.tell(id, News::Failed(error));
        self.ends.remove(&id);
    }

    pub fn cut(&mut self, a: NodeId, b: NodeId) {
        let joins =
            |end: &End| [(a, b), (b, a)].contains(&(self.stations[end.station].node, end.peer));
        let ends: Vec<_> =
            self.ends.iter().filter(|(_, end)| joins(end)).map(|(&id, _)| id).collect();
        for id in ends {
            self.fail(id, FabricError::Lost("the simulation cut it".into()));
        }
    }
}
