//! Moves data among a list of ranks, in log(ranks) steps, with no check that their calls match.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use transom_core::Rank;

use crate::runtime::Runtime;
use crate::{ErrorKind, Result};

/// An `Option` that can be sent.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Maybe<T> {
    present: u64,
    value: T,
}

impl<T: Pod> Maybe<T> {
    pub fn new(value: Option<T>) -> Self {
        Self { present: value.is_some().into(), value: value.unwrap_or(T::zeroed()) }
    }

    pub fn get(self) -> Option<T> {
        (self.present != 0).then_some(self.value)
    }
}

#[derive(Clone)]
pub(crate) struct Team {
    pub runtime: Arc<Runtime>,
    /// Keeps this team's mail apart from others'.
    pub id: u64,
    /// Each member's rank in the job.
    pub members: Arc<[Rank]>,
    /// This rank's index in `members`.
    pub rank: Rank,
    /// The ranks of the job whose loss ends its waits: the members of the whole collective.
    needs: Arc<[Rank]>,
}

impl Team {
    pub fn new(runtime: Arc<Runtime>, id: u64, members: Arc<[Rank]>, rank: Rank) -> Self {
        Self { runtime, id, needs: members.clone(), members, rank }
    }

    fn size(&self) -> usize {
        self.members.len()
    }

    /// The members on this node, ascending.
    pub fn neighbours(&self) -> Vec<Rank> {
        let ranks = (0..self.size() as u32).map(Rank);
        ranks.filter(|rank| self.runtime.is_near(self.members[rank.index()])).collect()
    }

    /// The team of some members, this rank among them, for a step of the same collective.
    pub fn among(&self, ranks: &[Rank]) -> Self {
        let members = ranks.iter().map(|rank| self.members[rank.index()]).collect();
        let position =
            ranks.iter().position(|&rank| rank == self.rank).expect("it lists this rank");
        Self { members, rank: Rank(position as u32), ..self.clone() }
    }

    fn send(&self, to: usize, bytes: &[u8]) -> Result<()> {
        self.runtime.send_mail(self.members[to % self.size()], self.id, bytes, &self.needs)
    }

    fn receive(&self, from: usize, room: &mut [u8]) -> Result<()> {
        self.runtime.read_mail(self.members[from % self.size()], self.id, room, &self.needs)
    }

    /// This rank's parent and children in the binomial tree under `root`, nearest child first.
    fn tree(&self, root: Rank) -> (Option<usize>, impl DoubleEndedIterator<Item = usize>) {
        let (size, root) = (self.size(), root.index());
        let me = (self.rank.index() + size - root) % size;
        let children = (0..me.trailing_zeros().min(32)).map(move |level| me + (1 << level));
        let parent = (me != 0).then(|| (me & (me - 1)) + root);
        (parent, children.filter(move |&child| child < size).map(move |child| child + root))
    }

    pub fn broadcast(&self, root: Rank, bytes: &mut [u8]) -> Result<()> {
        /// Long messages go in pieces, so that the levels of the tree work at once.
        const PIECE: usize = 256 << 10;
        bytes.chunks_mut(PIECE).try_for_each(|piece| {
            let (parent, children) = self.tree(root);
            parent.map_or(Ok(()), |parent| self.receive(parent, piece))?;
            children.rev().try_for_each(|child| self.send(child, piece))
        })
    }

    /// Leaves every rank with the same bytes: all ranks', folded in a fixed order by `combine`.
    pub fn all_reduce(&self, bytes: &mut [u8], combine: impl Fn(&mut [u8], &[u8])) -> Result<()> {
        let (parent, children) = self.tree(Rank(0));
        let mut theirs = Vec::new();
        for child in children {
            theirs.resize(bytes.len(), 0);
            self.receive(child, &mut theirs)?;
            combine(bytes, &theirs);
        }
        parent.map_or(Ok(()), |parent| self.send(parent, bytes))?;
        self.broadcast(Rank(0), bytes)
    }

    /// Fills `all`, which starts with this rank's share, with every rank's in order. `share` gives
    /// the length of each.
    pub fn all_gather(&self, all: &mut [u8], share: impl Fn(usize) -> usize) -> Result<()> {
        let (size, me) = (self.size(), self.rank.index());
        let bytes = |shares: usize| (me..me + shares).map(|rank| share(rank % size)).sum::<usize>();
        // Each step doubles the run of shares that starts with this rank's.
        for have in (0..size.next_power_of_two().ilog2()).map(|step| 1 << step) {
            let more = usize::min(have, size - have);
            self.send(me + size - have, &all[..bytes(more)])?;
            self.receive(me + have, &mut all[bytes(have)..bytes(have + more)])?;
        }
        all.rotate_left(bytes(size - me));
        Ok(())
    }

    pub fn gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.all_gather(bytemuck::cast_slice_mut(&mut all), |_| size_of::<T>())?;
        Ok(all)
    }

    /// The first rank's `value`.
    pub fn follow<T: Pod>(&self, value: Option<T>) -> Result<Option<T>> {
        let mut value = Maybe::new(value);
        self.broadcast(Rank(0), bytemuck::bytes_of_mut(&mut value)).map(|()| value.get())
    }

    /// `outcome`, unless any rank's is a failure. Then all fail, with the first one's reason.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let mut reason = outcome.as_ref().err().map_or(Vec::new(), |e| e.to_string().into_bytes());
        // The rank and the length of its reason, in an order in which the least is the first rank's.
        let rank = if outcome.is_ok() { u32::MAX } else { self.rank.0 };
        let mut first = (u64::from(rank) << 32 | reason.len() as u64).to_be_bytes();
        self.all_reduce(&mut first, |ours, theirs| {
            if *theirs < *ours {
                ours.copy_from_slice(theirs);
            }
        })?;
        let first = u64::from_be_bytes(first);
        let rank = Rank((first >> 32) as u32);
        if rank.0 == u32::MAX {
            return outcome;
        }
        reason.resize(first as u32 as usize, 0);
        self.broadcast(rank, &mut reason)?;
        outcome?;
        Err(ErrorKind::PeerFailed { rank, reason: String::from_utf8_lossy(&reason).into() }.into())
    }
}
