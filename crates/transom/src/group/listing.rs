//! Gathers a value from every rank into one list for each node, which the ranks there share.
//!
//! Each rank pins its value to its seat. The node's first rank collects them, exchanges them with
//! the other nodes' first ranks, and pins where the list is. So the messages and the memory grow
//! with the nodes, and not with the ranks on each.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use transom_core::Rank;
use transom_shm::WaitKind;

use super::barrier::Barrier;
use super::team::Maybe;
use super::{Group, Turn};
use crate::Result;
use crate::memory::{Block, Pointer, Published};
use crate::runtime::Wait;

/// A summary, and then every rank's value.
pub(crate) struct Listing<T> {
    start: Pointer,
    value: PhantomData<T>,
}

impl<T: Pod> Listing<T> {
    /// The value of a rank of the group.
    #[inline]
    pub fn get(&self, rank: Rank) -> T {
        self.row(1 + rank.index())
    }

    /// All the values, merged.
    pub fn summary(&self) -> T {
        self.row(0)
    }

    #[inline]
    fn row(&self, row: usize) -> T {
        let (mut value, at) = (T::zeroed(), self.start.offset + row * size_of::<T>());
        let read = self.start.mapping.segment.read(at, bytemuck::bytes_of_mut(&mut value));
        read.map(|()| value).expect("the list has room for every rank")
    }
}

impl Group {
    /// Every rank's `value`, or `None` if one has none or has failed here. Call it at most once
    /// between two barriers. A block that it adds to `blocks` must outlast every rank's use of the list.
    pub(crate) fn list<T: Pod>(
        &self,
        turn: &Turn<'_>,
        value: Option<T>,
        merge: fn(T, T) -> T,
        blocks: &mut Vec<Block>,
    ) -> Result<Option<Listing<T>>> {
        let (Barrier { meeting, seats, seat, .. }, board) =
            (&self.0.barrier, &self.runtime().board);
        let start = if *seat == 0 {
            let block = self.collect(turn, value, merge);
            let start = block.iter().flatten().next().map(|block| block.start.clone());
            meeting.pin(0, turn.number, &Maybe::new(start.as_ref().map(Pointer::publish)));
            board.notify(meeting.watchers());
            blocks.extend(block?);
            start
        } else {
            meeting.pin(*seat, turn.number, &Maybe::new(value));
            board.party(self.team().members[seats[0].index()]).inspect(|&first| board.wake(first));
            let place: Option<Published> = self.await_note(turn, 0)?;
            place.map(|place| self.runtime().heap.open(place)).transpose()?
        };
        Ok(start.map(|start| Listing { start, value: PhantomData }))
    }

    fn await_note<T: Pod>(&self, turn: &Turn<'_>, seat: usize) -> Result<Option<T>> {
        let (meeting, members) = (&self.0.barrier.meeting, &self.team().members);
        let terms = Wait::on(WaitKind::Collective, members).watching(meeting.watchers());
        let terms = terms.for_peer(members[self.neighbours()[seat].index()]);
        self.runtime().wait(terms, |_| meeting.note(seat, turn.number).map(Maybe::get))
    }

    /// Makes the node's list, as its first rank.
    fn collect<T: Pod>(
        &self,
        turn: &Turn<'_>,
        value: Option<T>,
        merge: fn(T, T) -> T,
    ) -> Result<Option<Block>> {
        let (team, mut values) = (self.team(), vec![Maybe::<T>::zeroed(); self.size()]);
        values[0] = Maybe::new(value);
        for (seat, value) in values.iter_mut().enumerate().take(self.neighbours().len()).skip(1) {
            *value = Maybe::new(self.await_note(turn, seat)?);
        }
        let node = |rank: &Rank| team.runtime.node_of(team.members[rank.index()]);
        let mut ranks: Vec<_> = self.ranks().collect();
        ranks.sort_by_key(node);
        let nodes: Vec<_> = ranks.chunk_by(|a, b| node(a) == node(b)).collect();
        let firsts = team.among(&nodes.iter().map(|ranks| ranks[0]).collect::<Vec<_>>());
        let share = |nth: usize| nodes[nth].len() * size_of::<Maybe<T>>();
        firsts.all_gather(bytemuck::cast_slice_mut(&mut values), share)?;

        let block = team.runtime.heap.allocate((1 + self.size()) * size_of::<T>())?;
        let Pointer { mapping, offset } = &block.start;
        let write = |row: usize, value: T| {
            mapping.segment.write(offset + row * size_of::<T>(), bytemuck::bytes_of(&value))
        };
        let summary = values.iter().filter_map(|value| value.get()).reduce(merge);
        let mut rows = ranks.iter().zip(values);
        let filled = rows.try_for_each(|(rank, value)| write(1 + rank.index(), value.get()?));
        Ok(filled.and_then(|()| write(0, summary?)).map(|()| block))
    }
}
