//! The part of a barrier that runs between nodes, and its check that all ranks made the same call.
//!
//! In round `r` each node sends what it knows to the node `2^r` places on, so after
//! `ceil(log2(nodes))` rounds every node has heard, at some remove, from every other.

use bytemuck::{Pod, Zeroable};

use crate::Rank;
use crate::wire::Malformed;

/// One rank's description of the collective call that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Ballot {
    /// Equal for calls that match.
    pub tag: u64,
    rank: u64,
}

impl Ballot {
    /// Who made the call.
    pub fn rank(self) -> Rank {
        Rank(self.rank as u32)
    }
}

/// The least and greatest of some ballots. Counting a ballot twice changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Vote([Ballot; 2]);

impl Vote {
    /// The vote of one rank.
    #[inline]
    pub fn new(rank: Rank, tag: u64) -> Self {
        Self([Ballot { tag, rank: rank.0.into() }; 2])
    }

    /// The vote of both sets of ranks.
    #[inline]
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self([self.0[0].min(other.0[0]), self.0[1].max(other.0[1])])
    }

    /// Two ballots that differ, if any do.
    #[inline]
    pub fn dissent(self) -> Option<[Ballot; 2]> {
        (self.0[0].tag != self.0[1].tag).then_some(self.0)
    }
}

/// What a node must do next. Barriers are numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Pass `vote` to [`Rounds::receive`] on the node at position `to`.
    Send {
        /// The receiver's position among the group's nodes.
        to: usize,
        /// The barrier.
        number: u64,
        /// The round.
        round: u32,
        /// What this node knows.
        vote: Vote,
    },
    /// Every rank of the group has arrived.
    Release {
        /// The barrier.
        number: u64,
        /// The vote of the whole group.
        vote: Vote,
    },
}

/// One node's progress through a group's barriers.
#[derive(Debug)]
pub struct Rounds {
    position: usize,
    nodes: usize,
    /// The first barrier not yet released here.
    number: u64,
    /// What this node knows, once its own ranks have arrived.
    vote: Option<Vote>,
    round: usize,
    sent: bool,
    /// By round, for this barrier and the next: no node can be further ahead.
    heard: [Vec<Option<Vote>>; 2],
}

impl Rounds {
    /// The state of the node at `position` among `nodes`.
    pub fn new(position: usize, nodes: usize) -> Self {
        let heard = vec![None; nodes.next_power_of_two().ilog2() as usize];
        let heard = [heard.clone(), heard];
        Self { position, nodes, number: 1, vote: None, round: 0, sent: false, heard }
    }

    /// All of this node's ranks have arrived. Several may say so; repeats are ignored.
    pub fn arrive(&mut self, number: u64, vote: Vote) {
        if number == self.number {
            self.vote.get_or_insert(vote);
        }
    }

    /// Takes another node's [`Action::Send`].
    pub fn receive(&mut self, number: u64, round: u32, vote: Vote) -> Result<(), Malformed> {
        let slot = (number.wrapping_sub(self.number) < 2)
            .then(|| self.heard[number as usize % 2].get_mut(round as usize))
            .flatten();
        *slot.ok_or(Malformed("a barrier step out of sequence"))? = Some(vote);
        Ok(())
    }

    /// The next thing to do, if any.
    pub fn poll(&mut self) -> Option<Action> {
        let (number, mut vote) = (self.number, self.vote?);
        let heard = &mut self.heard[number as usize % 2];
        if self.sent {
            vote = vote.merge(heard[self.round].take()?);
            self.round += 1;
        }
        self.sent = self.round < heard.len();
        if self.sent {
            self.vote = Some(vote);
            let to = (self.position + (1 << self.round)) % self.nodes;
            return Some(Action::Send { to, number, round: self.round as u32, vote });
        }
        (self.number, self.vote, self.round) = (number + 1, None, 0);
        Some(Action::Release { number, vote })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    enum Event {
        Arrive(usize, u64),
        Deliver(Action),
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_node_leaves_before_all_arrive_and_all_see_the_dissenter(
            nodes in 2..20usize,
            picks in prop::collection::vec(any::<usize>(), 97),
        ) {
            const BARRIERS: u64 = 3;
            let odd = picks[0] % nodes;
            let mut states: Vec<_> = (0..nodes).map(|at| Rounds::new(at, nodes)).collect();
            let mut events: Vec<_> = (0..nodes).map(|at| Event::Arrive(at, 1)).collect();
            let (mut arrived, mut released) = (vec![0; nodes], 0);
            for pick in picks.iter().cycle() {
                if events.is_empty() {
                    break;
                }
                let at = match events.swap_remove(pick % events.len()) {
                    Event::Arrive(at, number) => {
                        arrived[at] = number;
                        let tag = u64::from(number == 2 && at == odd);
                        states[at].arrive(number, Vote::new(Rank(at as u32), tag));
                        at
                    }
                    Event::Deliver(Action::Send { to, number, round, vote }) => {
                        states[to].receive(number, round, vote)?;
                        to
                    }
                    Event::Deliver(Action::Release { .. }) => unreachable!(),
                };
                while let Some(action) = states[at].poll() {
                    let Action::Release { number, vote } = action else {
                        events.push(Event::Deliver(action));
                        continue;
                    };
                    released += 1;
                    prop_assert!(arrived.iter().all(|&reached| reached >= number));
                    let dissenter = vote.dissent().map(|[_, high]| high.rank().index());
                    prop_assert_eq!(dissenter, (number == 2).then_some(odd));
                    events.extend((number < BARRIERS).then_some(Event::Arrive(at, number + 1)));
                }
            }
            prop_assert_eq!(released, nodes as u64 * BARRIERS);
        }
    }
}
