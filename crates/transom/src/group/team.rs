//! Moves data among a list of ranks, in log(ranks) steps, with no check that their calls match.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use transom_core::Rank;

use crate::runtime::Runtime;
use crate::{ErrorKind, Result};

pub(crate) struct Team {
    pub runtime: Arc<Runtime>,
    /// Keeps this team's mail apart from others'.
    pub id: u64,
    /// Each member's rank in the job.
    pub members: Vec<Rank>,
    /// This rank's index in `members`.
    pub rank: Rank,
}

impl Team {
    fn size(&self) -> usize {
        self.members.len()
    }

    fn send(&self, to: usize, bytes: &[u8]) -> Result<()> {
        self.runtime.send_mail(self.members[to % self.size()], self.id, bytes, &self.members)
    }

    fn receive(&self, from: usize, room: &mut [u8]) -> Result<()> {
        self.runtime.read_mail(self.members[from % self.size()], self.id, room, &self.members)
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

    /// Fills `all`, which starts with this rank's share, with every rank's in order.
    pub fn all_gather(&self, all: &mut [u8]) -> Result<()> {
        let (size, me) = (self.size(), self.rank.index());
        let share = all.len() / size;
        // Each step doubles the run of shares that starts with this rank's.
        for have in (0..size.next_power_of_two().ilog2()).map(|step| 1 << step) {
            let len = share * usize::min(have, size - have);
            self.send(me + size - have, &all[..len])?;
            self.receive(me + have, &mut all[have * share..][..len])?;
        }
        all.rotate_right(me * share);
        Ok(())
    }

    pub fn gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.all_gather(bytemuck::cast_slice_mut(&mut all))?;
        Ok(all)
    }

    /// Gathers what `publish` makes of each rank's success. If any failed, all fail, with the
    /// first one's reason.
    pub fn agree<S, T: Pod>(
        &self,
        outcome: Result<S>,
        publish: impl FnOnce(&S) -> T,
    ) -> Result<(S, Vec<T>)> {
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C, packed)]
        struct Share<T> {
            /// The length of the reason for a failure, or 0.
            failure: u64,
            value: T,
        }
        let mut reason = outcome.as_ref().err().map_or(Vec::new(), |e| e.to_string().into_bytes());
        let value = outcome.as_ref().map_or(T::zeroed(), publish);
        let shares = self.gather(Share { failure: reason.len() as u64, value })?;
        let Some(first) = shares.iter().position(|share| share.failure != 0) else {
            return Ok((outcome?, shares.iter().map(|share| share.value).collect()));
        };
        reason.resize(shares[first].failure as usize, 0);
        self.broadcast(Rank(first as u32), &mut reason)?;
        outcome?;
        let reason = String::from_utf8_lossy(&reason).into();
        Err(ErrorKind::PeerFailed { rank: Rank(first as u32), reason }.into())
    }
}
