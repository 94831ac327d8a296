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
pub(super) struct Groups {
    all: FxHashMap<u64, Group>,
    heap_bytes: usize,
}

impl Groups {
    pub fn bind(
        &mut self,
        id: u64,
        meeting: Meeting,
        nodes: Vec<NodeId>,
        here: NodeId,
    ) -> Result<(), Malformed> {
        let position = nodes.binary_search(&here).ok().filter(|_| self.all.len() < MAX_GROUPS);
        let position = position.ok_or(Malformed("a group that this node cannot take"))?;
        let group = Group { meeting, rounds: Rounds::new(position, nodes.len()), nodes };
        self.unbind(id);
        self.heap_bytes += group.heap_bytes();
        self.all.insert(id, group);
        Ok(())
    }

    pub fn unbind(&mut self, id: u64) {
        self.heap_bytes -= self.all.remove(&id).map_or(0, |group| group.heap_bytes());
    }

    /// About how much memory the groups take.
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    pub fn arrive(&mut self, arrive: Arrive, board: &Board, links: &mut Links) {
        // Several ranks may report one arrival, the last of them after the group is gone.
        if let Some(group) = self.all.get_mut(&arrive.group) {
            group.rounds.arrive(arrive.number, arrive.vote);
            group.advance(arrive.group, board, links);
        }
    }

    pub fn step(&mut self, step: Step, board: &Board, links: &mut Links) -> Result<(), Malformed> {
        // A group is gone early only if it failed here, and then the sender will learn why.
        if let Some(group) = self.all.get_mut(&step.group) {
            group.rounds.receive(step.number, step.round, step.vote)?;
            group.advance(step.group, board, links);
        }
        Ok(())
    }
}

impl Group {
    fn heap_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.nodes)
    }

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
