//! What one rank tells `transom status`: its windows, and what its sleeping threads wait for.
//!
//! It is in shared memory so that it can be read while the rank is hung or stopped. A reader may
//! see an entry half written, and must trust none of it. What does not fit is left out.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustix::time::{ClockId, clock_gettime};
use transom_core::Rank;
use transom_core::wire::Place;

use crate::sync::{Acquire, AtomicU64, Relaxed, Release};
use crate::{Shared, WaitKind};

/// The most sleeping threads, and the most windows, of one rank that are listed.
const WAITS: usize = 32;
const WINDOWS: usize = 480;

/// A word that is not 0 while the entry is in use, and then its contents.
type Slot = [AtomicU64; 16];
pub(crate) type Slots = [Slot; WAITS + WINDOWS];

/// A window, by the same name on all its ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct WindowId {
    /// Its group.
    pub group: u64,
    /// Its position among that group's windows.
    pub index: u64,
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WindowNotice {
    /// The window.
    pub id: WindowId,
    /// The size of the part in bytes.
    pub size: u64,
    /// The part's [`Control`](crate::Control) block.
    pub control: Place,
    /// The number of ranks in the window's group.
    pub members: u32,
    /// This rank's number in that group.
    pub member: Rank,
    /// The start of its name, padded with zeros.
    pub name: [u8; 76],
}

impl WindowNotice {
    /// The name, which is the user's text.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).trim_end_matches('\0').into()
    }
}

/// What a wait is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    /// What is awaited.
    pub kind: WaitKind,
    /// The window concerned.
    pub window: Option<WindowId>,
    /// The rank of the job that is awaited, or whose lock is.
    pub peer: Option<Rank>,
    /// The group and the number of the barrier that the thread is in.
    pub barrier: Option<(u64, u64)>,
}

/// A thread that is asleep in a wait.
#[derive(Clone, Copy, Debug)]
pub struct WaitNotice {
    /// What for.
    pub subject: Subject,
    /// For how long so far.
    pub time: Duration,
}

/// Everything that a rank has posted.
#[derive(Clone, Debug)]
pub struct Notice {
    /// Its windows.
    pub windows: Vec<WindowNotice>,
    /// Its sleeping threads.
    pub waits: Vec<WaitNotice>,
}

/// Where one rank posts.
#[derive(Clone, Debug)]
pub struct Notices(pub(crate) Shared<Slots>);

/// Takes its entry down when dropped.
#[derive(Debug)]
pub struct Posted(Notices, usize);

impl Drop for Posted {
    fn drop(&mut self) {
        self.0.0[self.1][0].store(0, Release);
    }
}

/// In an entry, for a field that is `None`.
const ABSENT: u64 = u64::MAX;

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Notices {
    fn post(&self, mut slots: std::ops::Range<usize>, words: &[u64]) -> Option<Posted> {
        let take = |used: &AtomicU64| used.load(Relaxed) == 0 && used.swap(1, Acquire) == 0;
        let index = slots.find(|&index| take(&self.0[index][0]))?;
        self.0[index][1..].iter().zip(words).for_each(|(word, &value)| word.store(value, Relaxed));
        self.0[index][0].store(2, Release);
        Some(Posted(self.clone(), index))
    }

    /// Lists a window, if there is room.
    pub fn post_window(&self, window: WindowNotice) -> Option<Posted> {
        self.post(WAITS..WAITS + WINDOWS, &bytemuck::cast::<_, [u64; 15]>(window))
    }

    /// Lists a wait that has lasted `time` so far, if there is room.
    pub fn post_wait(&self, WaitNotice { subject, time }: WaitNotice) -> Option<Posted> {
        let (Subject { kind, window, peer, barrier }, since) =
            (subject, now().saturating_sub(time.as_nanos() as u64));
        let WindowId { group, index } = window.unwrap_or(WindowId { group: 0, index: ABSENT });
        let (peer, barrier) =
            (peer.map_or(ABSENT, |peer| peer.0.into()), barrier.unwrap_or((0, ABSENT)));
        self.post(0..WAITS, &[kind as u64, since, group, index, peer, barrier.0, barrier.1])
    }

    pub(crate) fn read(&self) -> Notice {
        let contents = |slot: &Slot| {
            let [used, words @ ..] = slot.each_ref().map(|word| word.load(Acquire));
            (used == 2).then_some(words)
        };
        let wait = |[kind, since, group, index, peer, met, number, ..]: [u64; 15]| {
            let subject = Subject {
                kind: *WaitKind::ALL.get(kind as usize)?,
                window: (index != ABSENT).then_some(WindowId { group, index }),
                peer: peer.try_into().ok().map(Rank),
                barrier: (number != ABSENT).then_some((met, number)),
            };
            Some(WaitNotice { subject, time: Duration::from_nanos(now().saturating_sub(since)) })
        };
        Notice {
            waits: self.0[..WAITS].iter().filter_map(contents).filter_map(wait).collect(),
            windows: self.0[WAITS..].iter().filter_map(contents).map(bytemuck::cast).collect(),
        }
    }
}
