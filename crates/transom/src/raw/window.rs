//! What a rank knows of a window and of each rank's part in it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use transom_core::wire::{Fault, FaultCode};
use transom_core::{Path, Rank};
use transom_shm::{Board, BriefLock, Control, Counters, Posted, WaitKind, WindowId, WindowNotice};

use super::epochs::Epochs;
use crate::endpoint::StreamId;
use crate::group::Listing;
use crate::memory::{Block, Mapping, Published};
use crate::runtime::{Runtime, Wait};
use crate::{Error, ErrorKind, Group, Loss, Result};

/// What each rank tells the others about its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Description {
    /// The owner's number for the window.
    pub number: u32,
    /// Not 0 if others can reach the memory, at `memory`.
    pub mapped: u16,
    /// Not 0 if the owner can recall a lock that another rank holds on lease.
    pub recalls: u16,
    pub len: usize,
    pub unit: usize,
    pub control: Published,
    pub memory: Published,
}

/// One rank's part, as this rank reaches it.
pub(super) struct Target {
    /// One more than `len` while an epoch lets this rank use `base`, and otherwise 0: so one
    /// comparison checks the range, the epoch and the path.
    pub direct: AtomicUsize,
    /// The same, while an epoch lets it send batches instead.
    pub batched: AtomicUsize,
    pub unit: usize,
    /// Null unless this process can load and store the memory.
    pub base: *mut u8,
    pub len: usize,
    /// A [`State`](super::epochs::State).
    pub state: AtomicU8,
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

/// The shared memory that a window uses.
#[derive(Default)]
pub(super) struct Holdings {
    pub blocks: Vec<Block>,
    pub mappings: Vec<Arc<Mapping>>,
}

/// A window with epochs that are checked at run time. Any thread may use it.
///
/// Dropping it is the same collective call as [`Window::free`].
pub struct Window {
    pub(super) targets: Box<[Target]>,
    /// Copies of the runtime's, to save the direct path some loads.
    pub(super) counters: Counters,
    pub(super) board: Board,
    pub(super) me: Rank,
    pub(super) runtime: Arc<Runtime>,
    pub(super) group: Group,
    /// This rank's part, and every rank's. The second lasts until the ranks meet to free the window.
    pub(super) description: Description,
    pub(super) descriptions: Listing<Description>,
    /// Its position among the group's windows.
    pub(super) index: u32,
    pub(super) dynamic: bool,
    /// Whether ranks rely on nobody reaching their parts between epochs.
    pub(super) lends_slices: bool,
    pub(super) epochs: BriefLock<Epochs>,
    /// Whether a call has failed for want of another rank since the last start.
    pub(super) cut_short: AtomicBool,
    /// Whether `epochs` is in a lock-all epoch.
    pub(super) locked_all: AtomicBool,
    /// Whether the fence can follow puts down the one link that they took; see `active`.
    pub(super) paired: bool,
    /// Present if a fence leaves batches for their targets to find; see `active`. It says whether an
    /// odd number of fences have ended.
    pub(super) odd_fences: Option<AtomicBool>,
    /// Whether targets on this node can be taken to be on other cores; see `remote`.
    pub(super) has_own_cores: bool,
    /// Whether a thread may keep the window's locks on lease. No agent is asked to recall one.
    pub(super) leases: bool,
    /// The origins of the exposure epoch, and whether one is open.
    pub(super) exposed_to: BriefLock<Vec<Rank>>,
    pub(super) exposed: AtomicBool,
    /// An unanswered question to a rank, on a stream of its own.
    pub(super) probe: Mutex<Option<(Rank, StreamId)>>,
    pub(super) name: Mutex<Option<String>>,
    pub(super) notice: Mutex<Option<Posted>>,
    /// `None` once freed.
    pub(super) holdings: Option<Holdings>,
}

impl Window {
    /// The window's group.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The name in errors. Until one is set it is `#` and the window's position in its group.
    pub fn name(&self) -> String {
        self.name.lock().clone().unwrap_or_else(|| format!("#{}", self.index))
    }

    /// Names the window on this rank.
    pub fn set_name(&self, name: &str) {
        *self.name.lock() = Some(name.into());
        self.post_notice();
    }

    #[inline]
    fn id(&self) -> WindowId {
        WindowId { group: self.group.team().id, index: self.index.into() }
    }

    /// Lists the window for `transom status`.
    pub(super) fn post_notice(&self) {
        let (own, mut name) = (&self.description, [0; _]);
        name.iter_mut().zip(self.name().bytes()).for_each(|(room, byte)| *room = byte);
        let (id, size, control) = (self.id(), own.len as u64, own.control.place);
        let (members, member) = (self.group.size() as u32, self.group.rank());
        let notice = WindowNotice { id, size, control, members, member, name };
        *self.notice.lock() = self.runtime.notices.post_window(notice);
    }

    /// The terms of a wait on this window, which depends on these ranks of the job.
    #[inline]
    pub(super) fn waiting<'a>(&self, kind: WaitKind, needs: &'a [Rank]) -> Wait<'a> {
        Wait::on(kind, needs).in_window(Some(self.id()))
    }

    /// One rank's part. That of a dynamic window has no base and no size.
    #[inline]
    pub fn part(&self, rank: Rank) -> Result<Part> {
        let &Target { base, len, unit, .. } = self.target(rank)?;
        Ok(Part { base, size: len, unit })
    }

    /// This rank's part.
    #[inline]
    pub fn own_part(&self) -> Part {
        let &Target { base, len, unit, .. } = &self.targets[self.group.rank().index()];
        Part { base, size: len, unit }
    }

    #[inline]
    pub(super) fn target(&self, rank: Rank) -> Result<&Target> {
        let missing = || self.fail(ErrorKind::NoSuchRank { rank, size: self.targets.len() });
        self.targets.get(rank.index()).ok_or_else(missing)
    }

    /// This rank's control block.
    #[inline]
    pub(super) fn own_control(&self) -> &Control {
        let own = &self.targets[self.group.rank().index()];
        own.control.as_ref().expect("a rank is on its own node")
    }

    /// Every member, as ranks of the job.
    #[inline]
    pub(super) fn members(&self) -> &[Rank] {
        &self.group.team().members
    }

    /// One member, as a list of ranks of the job.
    #[inline]
    pub(super) fn member(&self, rank: Rank) -> &[Rank] {
        std::slice::from_ref(&self.members()[rank.index()])
    }

    /// The stream to a target.
    #[inline]
    pub(super) fn stream(&self, rank: Rank) -> StreamId {
        *self.targets[rank.index()].stream.get_or_init(|| self.new_stream(rank))
    }

    pub(super) fn new_stream(&self, rank: Rank) -> StreamId {
        let (target, number) = (self.member(rank)[0], self.descriptions.get(rank).number);
        let outbound = &mut self.runtime.endpoint.lock().outbound;
        let stream = outbound.open(target, number, self.group.rank(), rank);
        if self.odd_fences.as_ref().is_some_and(|odd| odd.load(Relaxed)) {
            outbound.count_fence(stream);
        }
        stream
    }

    /// An error that says where it happened.
    #[cold]
    pub fn fail(&self, error: impl Into<Error>) -> Error {
        let error = error.into();
        if error.is_loss() || matches!(error.kind(), ErrorKind::Freed { .. }) {
            self.cut_short.store(true, Relaxed);
        }
        error.on(self.group.rank(), self.name())
    }

    /// The error for a synchronisation call that does not fit.
    #[cold]
    pub(super) fn misuse(&self, call: &'static str, why: &'static str) -> Error {
        self.fail(ErrorKind::Synchronisation { call, why })
    }

    /// The error for what `target` refused.
    #[cold]
    pub(super) fn refusal(&self, target: Rank, fault: Fault) -> Error {
        let Fault { rank, offset, len, .. } = fault;
        self.fail(match FaultCode::parse(fault.code) {
            Ok(FaultCode::Range) => ErrorKind::NotAttached { target, address: offset, len },
            Ok(FaultCode::Race) => {
                let rival = self.members().iter().position(|&member| member == rank);
                let origins = [rival.map_or(rank, |rival| Rank(rival as u32)), self.group.rank()];
                ErrorKind::Race { origins, target, bytes: offset..offset + len }
            }
            Ok(FaultCode::Lost) => {
                ErrorKind::PeerLost { rank, loss: self.board.loss(rank).unwrap_or(Loss::Exited) }
            }
            Ok(FaultCode::Freed) | Err(_) => ErrorKind::Freed { rank: target },
        })
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("name", &self.name()).field("group", &self.group).finish()
    }
}
