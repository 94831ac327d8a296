//! Groups of ranks, and the ways to make one from another.

mod barrier;
mod collectives;
mod listing;
mod state;
mod team;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use barrier::{Call, Turn};
pub(crate) use listing::Listing;
use state::State;
pub(crate) use team::Team;
use transom_core::{NodeId, Rank};
use transom_shm::Meeting;

use crate::memory::Block;
use crate::runtime::Runtime;
use crate::{Error, ErrorKind, Result};

/// An ordered set of ranks that make collective calls, and windows, together.
///
/// Every rank must make the same collective calls on a group in the same order. The fences and
/// frees of the group's windows count among them. If the calls differ, every rank gets
/// [`ErrorKind::Mismatch`]. Threads that make collective calls at the same time each need a
/// [`Group::duplicate`]. A clone is another handle on the same group.
#[derive(Clone)]
pub struct Group(Arc<State>);

impl Group {
    pub(crate) fn world(runtime: Arc<Runtime>) -> Self {
        Self(State::world(runtime))
    }

    #[inline(always)]
    pub(crate) fn team(&self) -> &Team {
        &self.0.team
    }

    #[inline(always)]
    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.0.team.runtime
    }

    /// Begins a collective: a barrier that fails unless all ranks bring the same tag.
    #[inline]
    pub(crate) fn meet(&self, tag: u64) -> Result<Turn<'_>> {
        self.meet_after(tag, |_, _| {})
    }

    /// [`Group::meet`], which first tells `prepare` where and which the barrier is.
    #[inline]
    pub(crate) fn meet_after(
        &self,
        tag: u64,
        prepare: impl FnOnce(&Meeting, u64),
    ) -> Result<Turn<'_>> {
        let (barrier, turn) = (&self.0.barrier, self.0.barrier.take_turn()?);
        prepare(&barrier.meeting, turn.number + 1);
        barrier.pass(self.team(), turn, tag)
    }

    /// Ends a collective with [`Team::agree`], which takes one barrier if every rank has succeeded.
    pub(crate) fn agree<T>(&self, mut turn: Turn<'_>, outcome: Result<T>) -> Result<T> {
        let tag = Call::CreateWindow.tag(outcome.is_ok());
        let alike = self.0.barrier.vote(self.team(), &mut turn, tag)?.dissent().is_none();
        if alike { outcome } else { self.team().agree(outcome) }
    }

    /// Hints that [`Group::meet`] comes next.
    #[inline]
    pub(crate) fn approach(&self) {
        self.0.barrier.meeting.approach(self.0.barrier.seat);
    }

    /// The ranks on this node, ascending.
    pub(crate) fn neighbours(&self) -> &[Rank] {
        &self.0.barrier.seats
    }

    /// The number, the same on every rank, of the window being made.
    pub(crate) fn next_window(&self, _: &Turn<'_>) -> u32 {
        self.0.windows.fetch_add(1, Relaxed)
    }

    /// This process's rank in the group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.team().rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.team().members.len()
    }

    /// Every rank, in order.
    pub fn ranks(&self) -> impl DoubleEndedIterator<Item = Rank> + ExactSizeIterator + use<> {
        (0..self.size() as u32).map(Rank)
    }

    /// The rank `steps` after this one, or before it if negative, going round the group as a ring.
    pub fn neighbour(&self, steps: isize) -> Rank {
        let size = self.size() as isize;
        Rank(((self.rank().index() as isize + steps.rem_euclid(size)) % size) as u32)
    }

    /// What a rank of this group is called in the whole job.
    #[inline]
    pub fn job_rank(&self, rank: Rank) -> Result<Rank> {
        let member = self.team().members.get(rank.index());
        Ok(*member.ok_or(ErrorKind::NoSuchRank { rank, size: self.size() })?)
    }

    /// The node that a rank runs on. Nodes are numbered from 0 across the job.
    pub fn node_of(&self, rank: Rank) -> Result<NodeId> {
        Ok(self.runtime().node_of(self.job_rank(rank)?))
    }

    /// Allocates `bytes` of registered memory. [`Group::buffer`] is the typed form.
    pub fn allocate_block(&self, bytes: usize) -> Result<Block> {
        self.runtime().heap.allocate(bytes)
    }

    /// A group of `ranks`, in that order. Only they call this, each with the same arguments.
    /// Threads that make groups of the same ranks at the same time need different `tag`s.
    pub fn subgroup(&self, ranks: &[Rank], tag: u64) -> Result<Self> {
        let members = ranks.iter().map(|&rank| self.job_rank(rank)).collect::<Result<Vec<_>>>()?;
        let position = ranks.iter().position(|&rank| rank == self.rank());
        let distinct = ranks.iter().collect::<rustc_hash::FxHashSet<_>>().len() == ranks.len();
        let Some(position) = position.filter(|_| distinct) else {
            return Err(Error::invalid("a subgroup must list the caller, and no rank twice"));
        };
        // No group's own id has the top bit set.
        let id = 1 << 63 | Call::Split.tag((self.team().id, &members, tag));
        let team = Team::new(self.runtime().clone(), id, members.into(), Rank(position as u32));
        self.0.subgroup(team).map(Self)
    }

    /// Collective. The group of the ranks that give the same `colour`, ordered by `key` and then
    /// by rank.
    pub fn split(&self, colour: u64, key: i64) -> Result<Self> {
        let _turn = self.meet(Call::Split.tag(()))?;
        let wishes = self.team().gather([colour as i64, key])?;
        let mut ranks: Vec<_> =
            self.ranks().filter(|r| wishes[r.index()][0] == colour as i64).collect();
        ranks.sort_by_key(|rank| wishes[rank.index()][1]);
        self.subgroup(&ranks, u64::MAX)
    }

    /// Collective. The group of the ranks on this node.
    pub fn split_by_node(&self) -> Result<Self> {
        self.split(self.node_of(self.rank())?.0.into(), 0)
    }

    /// Collective. A group of the same ranks whose collectives are independent of this one's.
    pub fn duplicate(&self) -> Result<Self> {
        self.split(0, 0)
    }

    /// The ranks of the group that are known to be lost.
    pub fn lost(&self) -> Vec<Rank> {
        self.ranks().filter(|&rank| self.is_lost(rank)).collect()
    }

    fn is_lost(&self, rank: Rank) -> bool {
        self.runtime().board.loss(self.team().members[rank.index()]).is_some()
    }

    /// The group of the ranks that are still alive, after [`ErrorKind::PeerLost`]. All of them
    /// call this. It starts again if more are lost meanwhile. Dropping it waits for all of them,
    /// so that none leaves while another still needs it.
    pub fn survivors(&self) -> Result<Self> {
        loop {
            self.runtime().check_alive(&[])?;
            let living: Vec<_> = self.ranks().filter(|&rank| !self.is_lost(rank)).collect();
            match self.subgroup(&living, u64::MAX - 1) {
                Err(_) if living.iter().any(|&rank| self.is_lost(rank)) => {}
                outcome => return outcome.inspect(|group| group.0.survives.store(true, Relaxed)),
            }
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
