//! What this node can say of a running job, read from its board and its windows' control blocks.
//!
//! Ranks write all of that memory, so every number taken from it is checked or bounded.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::AsFd;
use std::sync::Arc;

use transom_core::{Path, Rank, SegmentId};
use transom_proto::status::{self, Barrier, Lock, Peer, Process, Report, Traffic, Wait, Window};
use transom_shm::{Control, Segment, WaitNotice, WindowId, WindowNotice};

use super::Place;
use crate::metrics::{link_name, moved};

/// The most windows in a report, and the most shared holders that it names for one lock.
const MAX_WINDOWS: usize = 128;
const MAX_SHARERS: usize = 32;

/// Reports on the `living` ranks, each with its process id. It may block.
pub(super) fn report(place: &Place, living: &[(Rank, u32)]) -> Report {
    let (mut processes, mut awaited) = (Vec::new(), HashSet::new());
    let mut parts = BTreeMap::<_, BTreeMap<_, _>>::new();
    for &(rank, pid) in living {
        let Some(party) = place.board.party(rank) else { continue };
        let notice = place.board.notice(party);
        awaited.extend(notice.waits.iter().filter_map(|wait| wait.subject.window));
        let waits = notice.waits.iter().map(wait).collect();
        processes.push(Process { rank: rank.0, pid, waits });
        for part in notice.windows {
            parts.entry(part.id).or_default().insert(rank, part);
        }
    }
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_key(|(id, _)| !awaited.contains(id));
    let mut controls = Controls { place, mapped: HashMap::new() };
    let windows = parts.iter().take(MAX_WINDOWS).map(|(id, parts)| Window {
        id: Some(window_id(*id)),
        name: parts.values().next().map(WindowNotice::name).unwrap_or_default(),
        bytes: parts.values().fold(0, |bytes, part| bytes.saturating_add(part.size)),
        ranks: parts.keys().map(|rank| rank.0).collect(),
        members: parts.values().map(|part| part.member.0).collect(),
        locks: parts.iter().filter_map(|(&rank, part)| controls.lock(rank, part)).collect(),
    });

    let stats = place.engine.iter().flat_map(|engine| &engine.stats().peers);
    let peers = (0..).zip(stats).filter_map(|(node, peer)| {
        let [pushed, pulled] = moved(peer);
        Some(Peer { node, link: link_name(peer.state())?.into(), pushed, pulled })
    });
    let all = place.board.traffic();
    let traffic = Path::ALL.into_iter().map(|path| (path.name().into(), all.on(path)));
    let traffic =
        traffic.map(|(path, t)| Traffic { path, operations: t.operations, bytes: t.bytes });
    let waits = place.board.activity().waits;
    Report {
        processes,
        windows: windows.collect(),
        peers: peers.collect(),
        traffic: traffic.filter(|traffic| traffic.operations != 0).collect(),
        waited_nanos: waits.iter().fold(0, |sum, waits| sum.wrapping_add(waits.nanoseconds)),
    }
}

fn window_id(WindowId { group, index }: WindowId) -> status::WindowId {
    status::WindowId { group, index }
}

fn wait(WaitNotice { subject, time }: &WaitNotice) -> Wait {
    Wait {
        kind: subject.kind.name().into(),
        millis: time.as_millis() as u64,
        window: subject.window.map(window_id),
        peer: subject.peer.map(|peer| peer.0),
        barrier: subject.barrier.map(|(group, number)| Barrier { group, number }),
    }
}

/// Finds control blocks, and maps each segment once.
struct Controls<'a> {
    place: &'a Place,
    mapped: HashMap<SegmentId, Option<Arc<Segment>>>,
}

impl Controls<'_> {
    /// The lock on the part of `target`, if it is held.
    fn lock(&mut self, target: Rank, part: &WindowNotice) -> Option<Lock> {
        let (id, offset) = (part.control.segment, part.control.offset);
        let map = || Segment::map(self.place.segments.fetch(id).ok()?.as_fd()).ok().map(Arc::new);
        let segment = self.mapped.entry(id).or_insert_with(map).as_ref()?;
        let members = part.members.min(self.place.table.nodes.len() as u32);
        let control = Control::at(segment, usize::try_from(offset).ok()?, members as usize)?;
        let (exclusive, shared) = control.lock().holders();
        let sharers = (0..members).filter(|&member| control.is_shared_by(Rank(member)));
        let sharers = sharers.take(MAX_SHARERS.min(shared as usize)).collect();
        // Behind an exclusive holder, the count is of those who wait.
        let (exclusive, shared) = exclusive.map_or((None, shared), |rank| (Some(rank.0), 0));
        let lock = Lock { target: target.0, exclusive, shared, sharers };
        (exclusive.is_some() || shared != 0).then_some(lock)
    }
}
