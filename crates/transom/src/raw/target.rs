//! What a rank knows of each rank's part of a window.
//!
//! The ranks' descriptions are in one list that a node shares. A rank makes a [`Target`] of one only
//! when it first names that rank, so a window costs it one word for each rank that it never uses.

use std::hint::cold_path;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use bytemuck::{Pod, Zeroable};
use once_cell::race::OnceBox;
use transom_core::{Path, Rank};
use transom_shm::{Control, WaitKind};

use super::window::Window;
use crate::endpoint::StreamId;
use crate::memory::Published;
use crate::{ErrorKind, Result};

/// What each rank tells the others about its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Description {
    /// The owner's number for the window.
    pub number: u32,
    pub traits: Traits,
    pub len: usize,
    pub unit: usize,
    pub control: Published,
    pub memory: Published,
}

bitflags::bitflags! {
    /// What holds of one part, or of all.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(transparent)]
    pub(super) struct Traits: u32 {
        /// Others can reach the memory, at [`Description::memory`].
        const MAPPED = 1;
        /// They cannot.
        const PRIVATE = 2;
        /// The owner can recall a lock that another rank holds on lease.
        const RECALLS = 4;
    }
}

impl Description {
    /// Where the memory is, if others can reach it.
    pub fn mapped(&self) -> Option<Published> {
        self.traits.contains(Traits::MAPPED).then_some(self.memory)
    }

    /// This one, with only the traits that `other` has too.
    pub fn shared_with(self, other: Self) -> Self {
        Self { traits: self.traits & other.traits, ..self }
    }
}

/// One rank's part, as this rank reaches it.
pub(super) struct Target {
    /// One more than `len` while an epoch lets this rank use `base`, and otherwise 0: so one
    /// comparison checks the range, the epoch and the path.
    pub direct: AtomicUsize,
    /// The same, while an epoch lets it send batches instead.
    pub batched: AtomicUsize,
    /// What those two hold during an epoch.
    pub ends: [usize; 2],
    pub unit: usize,
    /// Null unless this process can load and store the memory.
    pub base: *mut u8,
    pub len: usize,
    /// A [`State`](super::epochs::State).
    pub state: AtomicU8,
    /// Whether a passive-target epoch is open in which every operation is direct.
    pub plain: AtomicBool,
    /// The [`WaitKind`] of a wait for its stream: a lock or a post, until that is known to be past.
    pub awaiting: AtomicU8,
    /// Whether this rank has used an odd number of its posts.
    pub odd_posts: AtomicBool,
    /// Whether processes other than its owner can reach the memory.
    pub mapped: bool,
    /// What its batches count as.
    pub batch_path: Path,
    pub stream: OnceLock<StreamId>,
    /// Present if the rank is on this node.
    pub control: Option<Control>,
}

// SAFETY: `base` is memory that other processes use at will; threads make no difference.
unsafe impl Send for Target {}
// SAFETY: as above.
unsafe impl Sync for Target {}

/// A place for each rank of the group, empty until the rank is named.
pub(super) struct Targets(Box<[OnceBox<Target>]>);

impl Targets {
    pub fn new(ranks: usize) -> Self {
        Self(std::iter::repeat_with(OnceBox::new).take(ranks).collect())
    }

    /// The target, if this rank has named it. No epoch is open to one that it has not.
    #[inline(always)]
    pub fn named(&self, rank: Rank) -> Option<&Target> {
        if let Some(place) = self.0.get(rank.index())
            && let Some(target) = place.get()
        {
            return Some(target);
        }
        cold_path();
        None
    }

    /// The ranks that this one has a stream to.
    pub fn streams(&self) -> impl Iterator<Item = (Rank, StreamId)> {
        let ranks = (0..self.0.len() as u32).map(Rank);
        ranks.filter_map(|rank| Some((rank, *self.named(rank)?.stream.get()?)))
    }
}

/// What [`Window::part`] tells of one rank.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Its memory, if this process can load and store it, and otherwise null.
    pub base: *mut u8,
    /// Its size in bytes.
    pub size: usize,
    /// Its displacement unit in bytes.
    pub unit: usize,
}

impl Window {
    /// One rank's part. That of a dynamic window has no base and no size.
    #[inline]
    pub fn part(&self, rank: Rank) -> Result<Part> {
        let &Target { base, len, unit, .. } = self.target(rank)?;
        Ok(Part { base, size: len, unit })
    }

    /// This rank's part.
    #[inline]
    pub fn own_part(&self) -> Part {
        let &Target { base, len, unit, .. } = self.at(self.group.rank());
        Part { base, size: len, unit }
    }

    /// The target that a caller has named.
    #[inline(always)]
    pub(super) fn target(&self, rank: Rank) -> Result<&Target> {
        self.targets.named(rank).map_or_else(|| self.check_target(rank), Ok)
    }

    #[cold]
    fn check_target(&self, rank: Rank) -> Result<&Target> {
        match self.group.size() {
            size if rank.index() < size => Ok(self.at(rank)),
            size => Err(self.fail(ErrorKind::NoSuchRank { rank, size })),
        }
    }

    /// The target for a rank that is known to be in the group.
    #[inline(always)]
    pub(super) fn at(&self, rank: Rank) -> &Target {
        self.targets.named(rank).unwrap_or_else(|| self.make_target(rank, None))
    }

    /// `own` is this rank's memory, which need not be mapped.
    #[cold]
    pub(super) fn make_target(&self, rank: Rank, own: Option<*mut u8>) -> &Target {
        let (part, member) = (self.descriptions.get(rank), self.member(rank)[0]);
        let near = self.runtime.is_near(member);
        let reach = |start| near.then(|| self.runtime.heap.held(start));
        let memory = || part.mapped().and_then(reach).map_or(ptr::null_mut(), |at| at.as_ptr());
        let base = own.unwrap_or_else(memory);
        let ends = match base.is_null() {
            _ if self.runtime.check_races => [0, 0],
            false => [part.len + 1, 0],
            // The owner of a dynamic window checks the range.
            true => [0, if self.dynamic { usize::MAX } else { part.len + 1 }],
        };
        let target = Target {
            direct: 0.into(),
            batched: 0.into(),
            unit: part.unit,
            ends,
            base,
            len: part.len,
            state: 0.into(),
            plain: false.into(),
            awaiting: (WaitKind::Flush as u8).into(),
            odd_posts: false.into(),
            mapped: part.mapped().is_some(),
            batch_path: self.runtime.batch_path(member),
            stream: OnceLock::new(),
            control: reach(part.control)
                .and_then(|at| Control::at(&at.mapping.segment, at.offset, self.group.size())),
        };
        self.targets.0[rank.index()].get_or_init(|| target.into())
    }
}
