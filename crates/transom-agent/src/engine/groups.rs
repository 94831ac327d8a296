//! Runs the barriers of groups that span nodes.

use rustc_hash::FxHashMap;
use transom_core::NodeId;
use transom_core::barrier::{Action, Rounds};
use transom_core::wire::{Arrive, Malformed, Step, Tag};
use transom_shm::{Board, Meeting};

use super::link::Links;

/// The most groups that a job may have on one node.
const MAX_GROUPS: usize = 1 << 20;

struct Group {
    meeting: Meeting,
    nodes: Vec<NodeId>,
    rounds: Rounds,
}

#[derive(Default)]
pub(super) struct Groups(FxHashMap<u64, Group>);

impl Groups {
    pub fn bind(
        &mut self,
        id: u64,
        meeting: Meeting,
        nodes: Vec<NodeId>,
        here: NodeId,
    ) -> Result<(), Malformed> {
        let position = nodes.binary_search(&here).ok().filter(|_| self.0.len() < MAX_GROUPS);
        let position = position.ok_or(Malformed("a group that this node cannot take"))?;
        self.0.insert(id, Group { meeting, rounds: Rounds::new(position, nodes.len()), nodes });
        Ok(())
    }

    pub fn unbind(&mut self, id: u64) {
        self.0.remove(&id);
    }

    pub fn arrive(&mut self, arrive: Arrive, board: &Board, links: &mut Links) {
        // Several ranks may report one arrival, the last of them after the group is gone.
        if let Some(group) = self.0.get_mut(&arrive.group) {
            group.rounds.arrive(arrive.number, arrive.vote);
            group.advance(arrive.group, board, links);
        }
    }

    pub fn step(&mut self, step: Step, board: &Board, links: &mut Links) -> Result<(), Malformed> {
        // A group is gone early only if it failed here, and then the sender will learn why.
        if let Some(group) = self.0.get_mut(&step.group) {
            group.rounds.receive(step.number, step.round, step.vote)?;
            group.advance(step.group, board, links);
        }
        Ok(())
    }
}

impl Group {
    fn advance(&mut self, group: u64, board: &Board, links: &mut Links) {
        while let Some(action) = self.rounds.poll() {
            match action {
                Action::Send { to, number, round, vote } => {
                    if let Some(link) = links.to(self.nodes[to]) {
                        let step = Step { tag: Tag::Step as u32, round, group, number, vote };
                        link.outgoing.push(bytemuck::bytes_of(&step));
                    }
                }
                Action::Release { number, vote } => {
                    self.meeting.release(number, vote);
                    board.notify(self.meeting.watchers());
                }
            }
        }
    }
}
