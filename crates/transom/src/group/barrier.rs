//! The barrier that begins every collective, and checks that all ranks are making the same one.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use transom_core::Rank;
use transom_core::barrier::{Ballot, Vote};
use transom_core::wire::{Arrive, Tag};
use transom_shm::{BriefGuard, BriefLock, Meeting, WaitKind, WindowId};

use super::team::Team;
use crate::runtime::Wait;
use crate::{ErrorKind, Result};

/// The collective calls.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Barrier,
    Broadcast,
    AllGather,
    AllReduce,
    Split,
    CreateWindow,
    Fence,
    FreeWindow,
    Leave,
}

const NAMES: [&str; 9] = [
    "barrier",
    "broadcast",
    "all_gather",
    "all_reduce",
    "split",
    "for a new window",
    "fence",
    "free",
    "drop on the group or job",
];

impl Call {
    /// The tag of this call with these arguments.
    #[inline]
    pub fn tag(self, arguments: impl Hash) -> u64 {
        (self as u64) << 56 | FxBuildHasher.hash_one(arguments) >> 8
    }

    /// The tag of this call on the group's window number `index`, with one argument.
    #[inline]
    pub fn on_window(self, index: u32, flag: bool) -> u64 {
        (self as u64) << 56 | u64::from(flag) << 32 | u64::from(index)
    }
}

fn mismatch(ballots: [Ballot; 2]) -> ErrorKind {
    let name = |ballot: Ballot| *NAMES.get(ballot.tag as usize >> 56).unwrap_or(&"something else");
    ErrorKind::Mismatch { ranks: ballots.map(Ballot::rank), calls: ballots.map(name) }
}

#[derive(Default)]
pub(crate) struct Progress {
    /// The number of barriers entered.
    pub number: u64,
    /// The disagreement that ended the group.
    mismatch: Option<[Ballot; 2]>,
    /// Whether a barrier was given up, so that this rank is out of step.
    abandoned: bool,
}

/// Held for the length of a collective.
pub(crate) type Turn<'a> = BriefGuard<'a, Progress>;

pub(crate) struct Barrier {
    pub meeting: Meeting,
    /// The group's ranks on this node, and this one's place among them.
    pub seats: Vec<Rank>,
    pub seat: usize,
    spans_nodes: bool,
    /// Held while waiting, but only ever tried.
    progress: BriefLock<Progress>,
}

impl Barrier {
    pub fn new(team: &Team, meeting: Meeting) -> Self {
        let seats = team.neighbours();
        let seat = seats.binary_search(&team.rank).expect("a rank is on its own node");
        let spans_nodes = seats.len() < team.members.len();
        Self { meeting, seats, seat, spans_nodes, progress: BriefLock::default() }
    }

    /// The number of barriers entered, unless this rank is out of step.
    pub fn entered(&self) -> Option<u64> {
        let progress = self.progress.try_lock()?;
        (!progress.abandoned).then_some(progress.number)
    }

    #[inline]
    pub fn take_turn(&self) -> Result<Turn<'_>> {
        let why = "another thread is in a collective on this group; give each thread a duplicate";
        let turn = self
            .progress
            .try_lock()
            .ok_or(ErrorKind::Synchronisation { call: "start a collective", why })?;
        turn.mismatch.map_or(Ok(turn), |ballots| Err(mismatch(ballots).into()))
    }

    /// Enters the next barrier without waiting for it.
    #[inline]
    pub fn arrive(&self, team: &Team, turn: &mut Turn<'_>, tag: u64) -> Result<()> {
        // A rank that knows of a loss may have left out calls, or operations. The others would
        // take this call for the one that they are in.
        team.runtime.check_alive(&team.members)?;
        turn.number += 1;
        let number = turn.number;
        self.meeting.arrive(self.seat, number, tag);
        if self.meeting.absent(0, number).is_none() {
            if self.spans_nodes {
                let vote = self.meeting.vote(number, &self.seats);
                let arrive = Arrive { tag: Tag::Arrive as u64, group: team.id, number, vote };
                team.runtime.endpoint.lock().outbound.tell_agent(&arrive);
            } else {
                team.runtime.board.notify(self.meeting.watchers());
            }
        }
        Ok(())
    }

    /// Waits until every rank has entered the next barrier, and checks their tags.
    #[inline]
    pub fn pass<'a>(&self, team: &Team, mut turn: Turn<'a>, tag: u64) -> Result<Turn<'a>> {
        turn.mismatch = self.vote(team, &mut turn, tag)?.dissent();
        turn.mismatch.map_or(Ok(turn), |ballots| Err(mismatch(ballots).into()))
    }

    /// Waits until every rank has entered the next barrier.
    #[inline]
    pub fn vote(&self, team: &Team, turn: &mut Turn<'_>, tag: u64) -> Result<Vote> {
        self.arrive(team, turn, tag)?;
        let (number, mut present) = (turn.number, 0);
        let mut vote = || {
            if self.spans_nodes {
                return self.meeting.verdict(number);
            }
            let absent = self.meeting.absent(present, number);
            present = absent.unwrap_or(0);
            absent.is_none().then(|| self.meeting.vote(number, &self.seats))
        };
        let is = |call: Call| tag >> 56 == call as u64;
        let window = WindowId { group: team.id, index: u64::from(tag as u32) };
        let terms = Wait::on(
            if is(Call::Fence) { WaitKind::Fence } else { WaitKind::Collective },
            &team.members,
        )
        .in_window((is(Call::Fence) || is(Call::FreeWindow)).then_some(window))
        .at_barrier(team.id, number)
        .among((!self.spans_nodes).then_some(&self.meeting))
        .watching(self.meeting.watchers());
        let vote = vote().map_or_else(|| team.runtime.wait(terms, |_| vote()), Ok);
        turn.abandoned = vote.is_err();
        vote
    }
}
