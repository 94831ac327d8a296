//! A window's state on one rank, its name, and the errors that carry that name.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use transom_core::Rank;
use transom_core::wire::{Fault, FaultCode};
use transom_shm::{Board, BriefLock, Control, Counters, Posted, WaitKind, WindowId, WindowNotice};

use super::epochs::Epochs;
use super::target::{Description, Targets};
use crate::endpoint::StreamId;
use crate::group::Listing;
use crate::memory::{Block, Mapping};
use crate::runtime::{Runtime, Wait};
use crate::{Error, ErrorKind, Group, Loss};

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
    pub(super) targets: Targets,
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

    /// This rank's control block.
    #[inline]
    pub(super) fn own_control(&self) -> &Control {
        self.at(self.group.rank()).control.as_ref().expect("a rank is on its own node")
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
        *self.at(rank).stream.get_or_init(|| self.new_stream(rank))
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
