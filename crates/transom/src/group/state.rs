//! The making and the end of a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use transom_core::wire::{self, BindGroup, Tag, Unbind, WORLD};
use transom_core::{NodeId, Rank};
use transom_shm::Meeting;

use super::barrier::{Barrier, Call};
use super::team::Team;
use crate::memory::{Block, Published};
use crate::runtime::Runtime;
use crate::{Error, Result};

/// The meeting of a subgroup, as the node's first member, who allocated it, holds it.
struct Host {
    id: u64,
    block: Block,
    meeting: Meeting,
    /// Whether the agent knows of it.
    bound: bool,
}

/// What the handles of one group share.
pub(crate) struct State {
    pub team: Team,
    pub barrier: Barrier,
    /// How many windows have been made on the group.
    pub windows: AtomicU32,
    /// Whether it stands in for a world that has lost ranks, and so has no last barrier.
    pub survives: AtomicBool,
    host: Option<Host>,
    /// The group of all ranks, unless this is it. The job ends when that is dropped.
    world: Option<Arc<State>>,
    /// In the world: the meetings of dropped groups, each with its last barrier, that this rank
    /// keeps until nobody else looks at them.
    retired: Mutex<Vec<(Host, u64)>>,
}

impl State {
    pub fn world(runtime: Arc<Runtime>) -> Arc<Self> {
        let (meeting, rank) = (runtime.board.meeting(), runtime.rank);
        let members = (0..runtime.nodes.len() as u32).map(Rank).collect();
        Self::new(Team::new(runtime, WORLD, members, rank), meeting, None, None)
    }

    fn new(
        team: Team,
        meeting: Meeting,
        host: Option<Host>,
        world: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let (barrier, windows, retired) =
            (Barrier::new(&team, meeting), 0.into(), Mutex::default());
        Arc::new(Self { team, barrier, windows, survives: false.into(), host, world, retired })
    }

    /// Makes a group of `team`, whose id serves until the group has its own.
    pub fn subgroup(self: &Arc<Self>, mut team: Team) -> Result<Arc<Self>> {
        let (world, runtime) = (self.world.as_ref().unwrap_or(self), &*team.runtime);
        world.sweep()?;
        let mut id = u64::from(runtime.rank.0) << 32 | u64::from(runtime.serial());
        team.broadcast(Rank(0), bytemuck::bytes_of_mut(&mut id))?;
        let seats = team.neighbours();
        let host = (seats[0] == team.rank).then(|| Host::new(id, &team, seats.len())).transpose();
        let place = host.iter().flatten().next().map(|host| host.block.start.publish());
        let place = team.among(&seats).follow(place)?;
        let meeting = place.map(|place| open(runtime, place, seats.len())).transpose();
        let (host, meeting) = team.agree(host.and_then(|host| Ok((host, meeting?))))?;
        team.id = id;
        Ok(Self::new(team, meeting.expect("no host failed"), host, Some(world.clone())))
    }

    /// Frees the meetings that are no longer in use.
    fn sweep(&self) -> Result<()> {
        let over = |(host, last): &mut (Host, u64)| {
            host.meeting.is_deserted() && (!host.bound || host.meeting.verdict(*last).is_some())
        };
        let over: Vec<_> = self.retired.lock().extract_if(.., over).collect();
        over.iter().filter(|(host, _)| host.bound).try_for_each(|(host, _)| {
            let unbind = Unbind { tag: Tag::UnbindGroup as u64, id: host.id };
            self.team.runtime.bind(bytemuck::bytes_of(&unbind))
        })
    }
}

fn open(runtime: &Runtime, place: Published, seats: usize) -> Result<Meeting> {
    let start = runtime.heap.open(place)?;
    let meeting = Meeting::at(&start.mapping.segment, start.offset, seats);
    meeting.ok_or_else(|| Error::invalid("the ranks disagree about who is in the group"))
}

impl Host {
    fn new(id: u64, team: &Team, seats: usize) -> Result<Self> {
        let runtime = &*team.runtime;
        let block = runtime.heap.allocate(Meeting::size(seats))?;
        let mut nodes: Vec<NodeId> =
            team.members.iter().map(|&rank| runtime.node_of(rank)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        if nodes.len() > 1 {
            let (tag, meeting) = (Tag::BindGroup as u32, block.start.place(0));
            let bind = BindGroup { tag, meeting, group: id, nodes: nodes.len() as u64 };
            let mut message = [bytemuck::bytes_of(&bind), bytemuck::cast_slice(&nodes)].concat();
            message.resize(wire::padded(message.len()), 0);
            if message.len() > wire::MAX_MESSAGE {
                return Err(Error::invalid("a subgroup may span 16,384 nodes at most"));
            }
            runtime.bind(&message)?;
        }
        let meeting = open(runtime, block.start.publish(), seats)?;
        Ok(Self { id, block, meeting, bound: nodes.len() > 1 })
    }
}

impl Drop for State {
    /// Enters one last barrier, so that a rank that makes another collective call instead gets
    /// an error. Only the job's own group, and its survivors', wait for it.
    fn drop(&mut self) {
        let (Self { team, barrier, .. }, tag) = (&*self, Call::Leave.tag(()));
        let pass = || barrier.pass(team, barrier.take_turn()?, tag).map(drop);
        let Some(world) = &self.world else {
            let agreed = !std::thread::panicking() && pass().is_ok();
            return team.runtime.leave(agreed);
        };
        // A group that has failed has told its ranks so already.
        if self.survives.load(Relaxed) && !std::thread::panicking() {
            drop(pass());
        } else {
            drop(barrier.take_turn().and_then(|mut turn| barrier.arrive(team, &mut turn, tag)));
        }
        barrier.meeting.leave(barrier.seat);
        let last = barrier.entered().unwrap_or(u64::MAX);
        world.retired.lock().extend(self.host.take().map(|host| (host, last)));
    }
}
