//! The segment that one job's ranks on one node share with each other and their agent.
//!
//! Its *parties* are those ranks, in order, and then the agent. Each has doorbells, and each
//! ordered pair has a channel. Every party works the layout out for itself, so nothing that a
//! client writes can move it, and pages that no party uses are never allocated.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use transom_core::wire::MAX_MESSAGE;
use transom_core::{Loss, Rank, Traffic};

use crate::counters::Tables;
use crate::shared::{self, Atomics};
use crate::sync::{AcqRel, Acquire, AtomicU32, AtomicU64, Line, Release, SeqCst, fence};
use crate::{Activity, ActivityLog, Notice, Notices, activity, notice};
use crate::{Consumer, Counters, Doorbell, Meeting, Producer, Segment, SegmentError};
use crate::{Hatch, Shared, Watchers, hatch, ring};

/// The most ranks of one job on one node.
pub const MAX_LOCAL_RANKS: usize = 1024;

/// The bytes in each ring to or from the agent.
const AGENT_RING: usize = 1 << 20;

#[derive(Debug)]
#[repr(C)]
struct Desk {
    /// For threads that are waiting in a call, and for the agent's engine.
    waiters: Line<Doorbell>,
    /// For the service thread.
    service: Line<Doorbell>,
    /// A bit for each party that has opened its channel to this one.
    callers: [AtomicU64; MAX_LOCAL_RANKS / 64 + 1],
}

// SAFETY: every field is made of atomics.
unsafe impl Atomics for Desk {}

/// Where each section starts.
#[derive(Clone, Copy, Debug)]
struct Plan {
    locals: usize,
    peer_ring: usize,
    losses: usize,
    meeting: usize,
    counters: usize,
    activity: usize,
    notices: usize,
    hatches: usize,
    agent_rings: usize,
    peer_rings: usize,
    end: usize,
}

fn ring_span(bytes: usize) -> usize {
    ring::PREFIX * 8 + bytes
}

impl Plan {
    fn new(size: u32, locals: usize) -> Self {
        // All pairs of a large node may talk, so their rings shrink as it grows.
        let peer_ring = ((2 << 20) / locals.next_power_of_two()).clamp(32 << 10, 512 << 10);
        let after = |start: usize, len: usize| (start + len).next_multiple_of(128);
        let losses = after(0, (locals + 1) * size_of::<Desk>());
        let meeting = after(losses, (1 + size as usize) * 4);
        let counters = after(meeting, Meeting::size(locals));
        let activity = after(counters, locals * size_of::<Tables>());
        let notices = after(activity, locals * size_of::<Line<activity::Words>>());
        let hatches = after(notices, locals * size_of::<notice::Slots>());
        let agent_rings = after(hatches, (locals + 1) * (locals + 1) * hatch::WORDS * 8);
        let peer_rings = after(agent_rings, 4 * locals * ring_span(AGENT_RING));
        let end = after(peer_rings, 2 * locals * locals * ring_span(peer_ring));
        Self {
            locals,
            peer_ring,
            losses,
            meeting,
            counters,
            activity,
            notices,
            hatches,
            agent_rings,
            peer_rings,
            end,
        }
    }
}

/// One party's view of the segment.
#[derive(Clone, Debug)]
pub struct Board {
    segment: Arc<Segment>,
    plan: Plan,
    ranks: Arc<[Rank]>,
    desks: Shared<[Desk]>,
    /// How many ranks are lost, and then each rank's [`Loss`] or 0.
    lost: Shared<AtomicU32>,
    losses: Shared<[AtomicU32]>,
    /// The eventfd that wakes the agent's engine.
    wake: Option<Arc<OwnedFd>>,
}

const PLANNED: &str = "the plan keeps every section aligned and inside the segment";

impl Board {
    /// Makes the board for `local_ranks`, ascending, of a job of `size`.
    pub fn create(size: u32, local_ranks: &[Rank]) -> Result<(Self, OwnedFd), SegmentError> {
        if local_ranks.len() > MAX_LOCAL_RANKS {
            return Err(SegmentError::TooManyRanks(local_ranks.len()));
        }
        let (segment, fd) =
            Segment::create("transom-board", Plan::new(size, local_ranks.len()).end)?;
        Ok((Self::new(segment, size, local_ranks, None)?, fd))
    }

    /// Maps the board that the agent made with the same `size` and `local_ranks`.
    pub fn open(
        fd: BorrowedFd<'_>,
        wake: OwnedFd,
        size: u32,
        local_ranks: &[Rank],
    ) -> Result<Self, SegmentError> {
        Self::new(Segment::map(fd)?, size, local_ranks, Some(Arc::new(wake)))
    }

    fn new(
        segment: Segment,
        size: u32,
        ranks: &[Rank],
        wake: Option<Arc<OwnedFd>>,
    ) -> Result<Self, SegmentError> {
        let (segment, plan) = (Arc::new(segment), Plan::new(size, ranks.len()));
        if segment.size() != plan.end {
            return Err(SegmentError::Size { expected: plan.end, found: segment.size() });
        }
        let desks = shared::many(&segment, 0, ranks.len() + 1).expect(PLANNED);
        let lost = shared::one(&segment, plan.losses).expect(PLANNED);
        let losses = shared::many(&segment, plan.losses + 4, size as usize).expect(PLANNED);
        Ok(Self { segment, plan, ranks: ranks.into(), desks, lost, losses, wake })
    }

    /// The job's ranks on this node. A rank's index is its party.
    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    /// The party of `rank`, if it is on this node.
    #[inline]
    pub fn party(&self, rank: Rank) -> Option<usize> {
        self.ranks.binary_search(&rank).ok()
    }

    /// The agent's party.
    #[inline]
    pub fn agent(&self) -> usize {
        self.plan.locals
    }

    /// The bell on which `party` sleeps while it waits for something.
    #[inline]
    pub fn bell(&self, party: usize) -> &Doorbell {
        &self.desks[party].waiters.0
    }

    /// The bell on which the service thread of `party` sleeps.
    pub fn service_bell(&self, party: usize) -> &Doorbell {
        &self.desks[party].service.0
    }

    /// Wakes the waiters of `party`, if they are asleep.
    #[inline]
    pub fn wake(&self, party: usize) {
        if party != self.agent() {
            return self.bell(party).ring();
        }
        fence(SeqCst);
        if let Some(wake) = &self.wake
            && self.bell(party).disarm()
        {
            // Fails only if the count is full, and then the engine has been woken already.
            let _ = rustix::io::write(wake, &1u64.to_ne_bytes());
        }
    }

    /// Wakes `watchers`. The caller has fenced since changing what they watch.
    #[inline]
    pub fn notify(&self, watchers: &Watchers) {
        let bits = watchers.take();
        if bits != 0 {
            self.wake_each(bits);
        }
    }

    #[cold]
    fn wake_each(&self, bits: u64) {
        (0..=self.agent()).filter(|party| bits >> (party % 64) & 1 == 1).for_each(|p| self.wake(p));
    }

    /// Records that `rank` is gone, unless that is known, and wakes every party.
    pub fn mark_lost(&self, rank: Rank, loss: Loss) {
        let Some(fate) = self.losses.get(rank.index()) else { return };
        if fate.compare_exchange(0, loss as u32, AcqRel, Acquire).is_ok() {
            self.lost.fetch_add(1, Release);
            self.wake_each(u64::MAX);
        }
    }

    /// How many ranks the job has lost.
    #[inline]
    pub fn losses(&self) -> u32 {
        self.lost.load(Acquire)
    }

    /// Why `rank` is gone, if it is.
    pub fn loss(&self, rank: Rank) -> Option<Loss> {
        Loss::from_u8(self.losses.get(rank.index())?.load(Acquire) as u8)
    }

    /// Where the job's ranks on this node meet.
    pub fn meeting(&self) -> Meeting {
        Meeting::at(&self.segment, self.plan.meeting, self.plan.locals).expect(PLANNED)
    }

    /// The counters of a rank's `party`.
    pub fn counters(&self, party: usize) -> Counters {
        let offset = self.plan.counters + party * size_of::<Tables>();
        Counters(shared::one(&self.segment, offset).expect(PLANNED))
    }

    /// What the job's ranks on this node have issued.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = Traffic::default();
        (0..self.plan.locals).for_each(|party| traffic += &self.counters(party).traffic());
        traffic
    }

    /// Where a rank's `party` counts its waits and batches.
    pub fn activity_log(&self, party: usize) -> ActivityLog {
        let offset = self.plan.activity + party * size_of::<Line<activity::Words>>();
        ActivityLog(shared::one(&self.segment, offset).expect(PLANNED))
    }

    /// The waits and batches of the job's ranks on this node.
    pub fn activity(&self) -> Activity {
        let mut activity = Activity::default();
        (0..self.plan.locals).for_each(|party| self.activity_log(party).add_to(&mut activity));
        activity
    }

    /// Where a rank's `party` lists its windows and sleeping threads.
    pub fn notices(&self, party: usize) -> Notices {
        let offset = self.plan.notices + party * size_of::<notice::Slots>();
        Notices(shared::one(&self.segment, offset).expect(PLANNED))
    }

    /// What a rank's `party` has listed.
    pub fn notice(&self, party: usize) -> Notice {
        self.notices(party).read()
    }

    /// The size of the largest message between a rank and `party`.
    pub fn max_message(&self, party: usize) -> usize {
        if party == self.agent() {
            MAX_MESSAGE
        } else {
            (self.plan.peer_ring / 4).min(32 << 10) + 512
        }
    }

    /// The rings of requests and of replies.
    fn channel(&self, caller: usize, server: usize) -> [Shared<[AtomicU64]>; 2] {
        let Plan { locals, agent_rings, peer_rings, peer_ring, .. } = self.plan;
        let (start, index, bytes) = match (caller == locals, server == locals) {
            (true, _) => (agent_rings, server, AGENT_RING),
            (_, true) => (agent_rings, locals + caller, AGENT_RING),
            _ => (peer_rings, server * locals + caller, peer_ring),
        };
        let span = ring_span(bytes);
        [0, 1].map(|ring| {
            shared::many(&self.segment, start + (2 * index + ring) * span, span / 8).expect(PLANNED)
        })
    }

    /// The hatch beside a channel.
    pub fn hatch(&self, caller: usize, server: usize) -> Hatch {
        let offset = self.plan.hatches + (server * self.desks.len() + caller) * hatch::WORDS * 8;
        Hatch(shared::many(&self.segment, offset, hatch::WORDS).expect(PLANNED))
    }

    /// The caller's end of a channel, to be taken once: it writes requests and reads replies.
    pub fn call(&self, caller: usize, server: usize) -> (Producer, Consumer) {
        self.desks[server].callers[caller / 64].fetch_or(1 << (caller % 64), AcqRel);
        let [requests, replies] = self.channel(caller, server);
        (Producer::new(requests), Consumer::new(replies))
    }

    /// The server's end of a channel, to be taken once: it reads requests and writes replies.
    pub fn answer(&self, caller: usize, server: usize) -> (Consumer, Producer) {
        let [requests, replies] = self.channel(caller, server);
        (Consumer::new(requests), Producer::new(replies))
    }

    /// A bit for each party from `64 * word` on that has taken its end of a channel to `server`.
    #[inline]
    pub fn callers(&self, server: usize, word: usize) -> u64 {
        self.desks[server].callers[word].load(Acquire)
    }
}
