//! What this rank has in flight to one target's part of one window.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use transom_core::wire::{self, Fault, Header};
use transom_core::{Layout, Plan, Rank};
use transom_shm::kernel::{self, Side};

use super::TRUSTED;

/// A stream's number at its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StreamId(pub u32);

/// Names an operation, so that its completion can be awaited.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The target, as a rank of the window's group, or `None` if the operation is complete.
    pub(crate) target: Option<Rank>,
    /// The operation's number in the stream, if it fetches; otherwise 0.
    pub(crate) fetch: u64,
    /// The stream's counts of finished batches and transfers at which it is complete.
    pub(crate) batches: u64,
    pub(crate) transfers: u64,
}

impl Ticket {
    /// The ticket of an operation that is complete.
    pub const DONE: Self = Self { target: None, fetch: 0, batches: 0, transfers: 0 };

    /// Whether the operation was complete when its call returned.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.target.is_none()
    }
}

/// Where fetched bytes go.
pub(crate) struct Landing {
    /// The operation's number in its stream.
    fetch: u64,
    base: *mut u8,
    plan: Option<Plan>,
    count: usize,
    skip: usize,
}

// SAFETY: whoever made the landing lent the memory to any thread that takes a reply.
unsafe impl Send for Landing {}

impl Landing {
    /// # Safety
    ///
    /// `side` must be valid for writes until the operation is complete or cancelled.
    #[inline]
    pub unsafe fn new(fetch: u64, Side { base, layout, skip }: Side<'_>) -> Self {
        let parts = layout.parts().map(|(plan, count)| (Some(plan.clone()), count));
        let (plan, count) = parts.unwrap_or((None, layout.size()));
        Self { fetch, base, plan, count, skip }
    }

    #[inline]
    fn fill(&self, bytes: *const u8, len: usize) {
        let layout = match &self.plan {
            Some(plan) => Layout::repeat(plan, self.count).expect("it was a layout before"),
            None => Layout::bytes(self.count),
        };
        let side = Side { base: self.base, layout, skip: self.skip };
        // SAFETY: the terms of `new`, as a cancelled landing is dropped; callers have `len` bytes.
        unsafe { kernel::copy(side, Side::packed(bytes, len), len) };
    }
}

/// A record whose reply carries data.
pub(super) struct Fetch {
    /// The number of its batch, from 1.
    pub batch: u64,
    pub len: usize,
    /// `None` once cancelled.
    pub landing: Option<Landing>,
}

/// An RDMA write or read.
pub(super) struct Transfer {
    /// Its offset in the staging memory, or `None` if it uses the caller's.
    pub staged: Option<usize>,
    pub len: usize,
    /// Where a staged read goes next.
    pub landing: Option<Landing>,
}

/// Why a stream's work did not all succeed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    Refused(Fault),
    LinkFailed,
}

#[derive(Default)]
pub(crate) struct Stream {
    /// The header of the open batch.
    pub(super) header: Header,
    /// The target, as a rank of the window's group.
    peer: Rank,
    /// The records of the open batch.
    pub(super) open: Vec<u8>,
    /// The size at which the open batch leaves.
    pub(super) enough: usize,
    /// The index of its channel.
    pub(super) channel: usize,
    /// The credit that each unanswered batch uses, and their sum.
    pub(super) costs: VecDeque<usize>,
    pub(super) debt: usize,
    pub(super) batches_done: u64,
    /// The latest batch whose reply a fence must wait for.
    pub(super) hurried: u64,
    /// The batch that carried the latest gate.
    pub(super) gated: u64,
    pub(super) fetches: VecDeque<Fetch>,
    pub(super) transfers: VecDeque<Transfer>,
    pub(super) transfers_done: u64,
    /// The target's number for each plan that it has, by id, and their encoded size.
    pub(super) plans: FxHashMap<u64, u64>,
    pub(super) plan_bytes: usize,
    /// How many operations that fetch have begun.
    fetches_begun: u64,
    /// The first refusal that nobody has been told of, and its batch.
    fault: Option<(u64, Fault)>,
    /// The fetches that were refused, for their requests.
    refused: FxHashMap<u64, Fault>,
    link_failed: bool,
}

impl Stream {
    pub(super) fn new(header: Header, peer: Rank, channel: usize, enough: usize) -> Self {
        Self { header, peer, channel, enough, ..Self::default() }
    }

    /// The target, as a rank of the job.
    pub fn target(&self) -> Rank {
        self.header.target
    }

    /// The number of batches sent.
    #[inline]
    pub(super) fn sent(&self) -> u64 {
        self.batches_done + self.costs.len() as u64
    }

    /// Whether the open batch has a gate or records.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.open.is_empty() || self.header.gate != 0
    }

    /// Whether a gate is waiting for a batch to carry it.
    #[inline]
    pub fn has_unsent_gate(&self) -> bool {
        self.header.gate != 0
    }

    /// Whether the target has let this rank through every gate so far.
    #[inline]
    pub fn is_admitted(&self) -> bool {
        self.header.gate == 0 && self.batches_done >= self.gated
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.has_unsent() && self.costs.is_empty() && self.transfers.is_empty()
    }

    /// Numbers an operation that fetches.
    #[inline]
    pub fn begin_fetch(&mut self) -> u64 {
        self.fetches_begun += 1;
        self.fetches_begun
    }

    /// A ticket for everything issued so far.
    #[inline]
    pub fn ticket(&self, fetch: u64) -> Ticket {
        Ticket {
            target: Some(self.peer),
            fetch,
            batches: self.sent() + u64::from(self.has_unsent()),
            transfers: self.transfers_done + self.transfers.len() as u64,
        }
    }

    /// A ticket for the batches up to the last that carried a gate.
    pub fn admission_ticket(&self) -> Ticket {
        Ticket { batches: self.gated, transfers: 0, ..self.ticket(0) }
    }

    /// A ticket for everything that still uses the caller's buffers.
    pub fn local_ticket(&self) -> Ticket {
        let holds = |transfer: &Transfer| transfer.staged.is_none() || transfer.landing.is_some();
        let transfers = self.transfers.iter().rposition(holds).map_or(0, |last| last + 1);
        let batches = self.fetches.back().map_or(0, |fetch| fetch.batch);
        Ticket { batches, transfers: self.transfers_done + transfers as u64, ..self.ticket(0) }
    }

    #[inline]
    pub fn has_finished(&self, ticket: &Ticket) -> bool {
        self.link_failed
            || self.batches_done >= ticket.batches && self.transfers_done >= ticket.transfers
    }

    /// `None` while the ticket's work is in flight. A refusal is told once, to the fetch that
    /// it was for and to whoever first waits for its batch.
    #[inline]
    pub fn outcome(&mut self, ticket: &Ticket) -> Option<Result<(), Trouble>> {
        if self.link_failed {
            return Some(Err(Trouble::LinkFailed));
        }
        if !self.has_finished(ticket) {
            return None;
        }
        let fault = match ticket.fetch {
            0 => self.fault.take_if(|(batch, _)| *batch <= ticket.batches).map(|(_, fault)| fault),
            _ if self.refused.is_empty() => None,
            fetch => self.refused.remove(&fetch).inspect(|told| {
                self.fault.take_if(|(_, fault)| fault.offset == told.offset);
            }),
        };
        Some(fault.map_or(Ok(()), |fault| Err(Trouble::Refused(fault))))
    }

    /// Stops fetched bytes from reaching the caller: one operation's, or all with `None`.
    pub fn cancel(&mut self, fetch: Option<u64>) {
        let transfers = self.transfers.iter_mut().map(|transfer| &mut transfer.landing);
        for landing in self.fetches.iter_mut().map(|fetch| &mut fetch.landing).chain(transfers) {
            landing.take_if(|landing| fetch.is_none_or(|fetch| landing.fetch == fetch));
        }
    }

    /// Whether a device may still touch the caller's memory, for the first `transfers` ever.
    pub fn lends_memory(&self, transfers: u64) -> bool {
        let unfinished = transfers.saturating_sub(self.transfers_done) as usize;
        self.transfers.iter().take(unfinished).any(|transfer| transfer.staged.is_none())
    }

    /// Takes the reply to the oldest unanswered batch.
    #[inline]
    pub(super) fn absorb(&mut self, header: Header, body: &[u8]) {
        self.debt -= self.costs.pop_front().expect(TRUSTED);
        self.batches_done += 1;
        let (mut data, mut tail) = body.split_at(header.fetched as usize);
        let fault =
            (header.flags & Header::FAULT != 0).then(|| wire::take(&mut tail).expect(TRUSTED));
        while let Some(fetch) = self.fetches.pop_front_if(|fetch| fetch.batch == self.batches_done)
        {
            // A batch that is refused whole has no data.
            let granted = wire::take::<u64>(&mut data) == Ok(1);
            match (fetch.landing, wire::take_bytes(&mut data, fetch.len)) {
                (Some(landing), Ok(bytes)) if granted => landing.fill(bytes.as_ptr(), fetch.len),
                (landing, _) => self.refused.extend(landing.map(|l| l.fetch).zip(fault)),
            }
        }
        if let Some(fault) = fault {
            self.fault.get_or_insert((self.batches_done, fault));
        }
    }

    /// Ends the oldest transfer, and returns the staging memory that it used.
    pub(super) fn finish_transfer(
        &mut self,
        ok: bool,
        staging: *const u8,
    ) -> Option<(usize, usize)> {
        let Transfer { staged, len, landing } = self.transfers.pop_front().expect(TRUSTED);
        self.transfers_done += 1;
        self.link_failed |= !ok;
        if let Some((offset, landing)) = staged.zip(landing).filter(|_| ok) {
            landing.fill(staging.wrapping_add(offset), len);
        }
        staged.map(|offset| (offset, len))
    }
}
