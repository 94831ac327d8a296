//! Sends an operation to memory that this process cannot reach: as RDMA transfers where its
//! runs at the target are long, and otherwise as records in batches.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Acquire;

use transom_core::wire::{Code, Record, Shape, Tag};
use transom_core::{Kind, Layout, Path, Rank};
use transom_shm::WaitKind;

use super::access::{Operation, locate};
use super::epochs::{Access, State};
use super::window::Window;
use super::{Remote, Ticket};
use crate::endpoint::{Endpoint, Entry, Haste, Landing, StreamId};
use crate::{Error, Result};

/// The shortest run that is worth a transfer of its own on an RDMA fabric, and over TCP.
const RDMA_RUN: usize = 2 << 10;
const TCP_RUN: usize = 16 << 10;
/// The least that is worth a transfer when a round trip for a lock or a post must come first.
const GATED_RUN: usize = 64 << 10;

/// A put to a mapped window is handed over if it has this many runs at the target, each no longer
/// than this on average.
const FINE_RUNS: usize = 1024;
const FINE_RUN: usize = 16;

/// The size of a rank's staging memory, and of the pieces that pass through it.
const STAGING: usize = 2 << 20;
const STAGED_PIECE: usize = 256 << 10;

fn mean_run(layout: Layout<'_>) -> usize {
    layout.size() / layout.run_count().max(1)
}

/// Whether `layout` touches many cache lines for few bytes.
#[inline(always)]
pub(super) fn is_fine(layout: Layout<'_>) -> bool {
    layout.parts().is_some()
        && layout.run_count() >= FINE_RUNS
        && layout.size() <= layout.run_count() * FINE_RUN
}

impl Window {
    /// Whether to pack a put that this rank could do itself, for the target to scatter at the
    /// fence. Scattering from here would drag a line out of the target's cache, and back, for
    /// every few bytes, as in the strided face of a halo.
    pub(super) fn should_hand_over(&self, operation: &Operation<'_>, at: &Remote<'_>) -> bool {
        operation.code == Code::Put
            && is_fine(at.layout)
            && self.has_own_cores
            && at.rank != self.group.rank()
            && self.at(at.rank).state() == State::Active
            && self.epochs.lock().access == Access::Fence
    }

    /// Runs `send` once the stream to `rank` can take more.
    #[inline(always)]
    fn on_stream<T>(
        &self,
        rank: Rank,
        send: impl FnOnce(&mut Endpoint, StreamId) -> T,
    ) -> Result<T> {
        let stream = self.stream(rank);
        let sent =
            self.runtime.when_ready(stream, self.needs(rank), |endpoint| send(endpoint, stream));
        sent.map_err(|error| self.fail(self.runtime.abandon(stream, error)))
    }

    /// Sends a record that touches no window memory, behind everything sent to `rank` so far.
    pub(super) fn send_control(
        &self,
        rank: Rank,
        code: Code,
        op: u8,
        offset: u64,
        payload: &[u8],
    ) -> Result<()> {
        self.on_stream(rank, |endpoint, stream| {
            endpoint.outbound.push_control(stream, code, op, offset, payload);
        })
    }

    /// # Safety
    ///
    /// The operation's buffers must be valid, as the public calls say.
    #[inline(always)]
    pub(super) unsafe fn send(
        &self,
        operation: &Operation<'_>,
        at: &Remote<'_>,
        offset: usize,
    ) -> Result<(Path, Ticket)> {
        let path = self.at(at.rank).batch_path;
        let rdma = path == Path::RdmaBatch;
        if path != Path::Inbox
            && !operation.code.is_atomic()
            && self.suits_transfers(at, rdma, operation.followed)
        {
            // SAFETY: the caller's promise.
            let (route, ticket) = unsafe { self.transfer(operation, at, offset)? };
            return Ok((if rdma { route } else { path }, ticket));
        }
        // SAFETY: the caller's promise.
        Ok((path, unsafe { self.batch(operation, at, offset)? }))
    }

    /// The short way for one more short put or accumulate, in a burst that goes in batches. `WORD`
    /// says that it has 8 bytes. Everything travels in registers, as a copy through memory stalls.
    #[inline(never)]
    pub(super) fn join_batch<const PUT: bool, const WORD: bool>(
        &self,
        reduction: u16,
        payload: &[u8],
        rank: Rank,
        displacement: usize,
    ) -> Option<(NonZeroU64, u64)> {
        let (target, payload) =
            (self.targets.named(rank)?, if WORD { payload.get(..8)? } else { payload });
        let at = Remote { rank, displacement, layout: Layout::bytes(payload.len()) };
        let (offset, &stream) =
            (locate(target, &at, target.batched.load(Acquire))?, target.stream.get()?);
        let (kind, code) =
            if PUT { (Kind::Put, Code::Put) } else { (Kind::Accumulate, Code::Accumulate) };
        let [op, scalar] = reduction.to_le_bytes();
        let record = Record { op, scalar, ..Record::new(code, offset as u64, payload.len()) };
        let ticket = self.runtime.endpoint.lock().outbound.append(stream, code, record, payload)?;
        self.counters.count(kind, target.batch_path, payload.len());
        Some((NonZeroU64::new(ticket.batches)?, ticket.transfers))
    }

    #[inline]
    fn suits_transfers(&self, at: &Remote<'_>, rdma: bool, followed: bool) -> bool {
        let (least, size) = (if rdma { RDMA_RUN } else { TCP_RUN }, at.layout.size());
        let lone = rdma && !followed && at.layout.as_run().is_some();
        let long = size >= least && mean_run(at.layout) >= least;
        if !(lone || long) || !self.at(at.rank).mapped {
            return false;
        }
        let (stream, mut endpoint) = (self.stream(at.rank), self.runtime.endpoint.lock());
        let stream = endpoint.outbound.stream(stream);
        // A short one with nothing to share a batch with is quicker without the target's CPU.
        if stream.is_admitted() { long || stream.is_idle() } else { long && size >= GATED_RUN }
    }

    #[inline(always)]
    unsafe fn batch(
        &self,
        operation: &Operation<'_>,
        at: &Remote<'_>,
        offset: usize,
    ) -> Result<Ticket> {
        let &Operation { code, op, scalar, data, result, len, .. } = operation;
        let (offset, plan) = match at.layout.as_run() {
            Some(start) => (offset.wrapping_add_signed(start), None),
            None => (offset, at.layout.parts()),
        };
        let (mut skip, mut fetch) = (0, 0);
        let target = self.at(at.rank);
        let unhurried =
            (self.paired || target.control.is_some()) && target.state() == State::Active;
        loop {
            let sent = self.on_stream(at.rank, |Endpoint { outbound, .. }, stream| {
                let piece = outbound.max_payload(stream).min(len - skip);
                let shape = match plan {
                    Some((plan, count)) => Some((outbound.plan_number(stream, plan)?, count)),
                    None => (piece < len).then_some((Shape::BYTES, len)),
                };
                if code.fetches() && fetch == 0 {
                    fetch = outbound.stream(stream).begin_fetch();
                }
                let entry = Entry {
                    code,
                    record: Record {
                        op: op as u8,
                        scalar: scalar as u8,
                        ..Record::new(code, offset as u64, piece)
                    },
                    shape: shape.map(|(plan, count)| Shape {
                        plan,
                        count: count as u64,
                        skip: skip as u64,
                    }),
                    payload: data.side(skip),
                    // SAFETY: the caller vouches for the result's buffer.
                    landing: code
                        .fetches()
                        .then(|| unsafe { Landing::new(fetch, result.side(skip)) }),
                };
                skip += piece;
                let haste = match (unhurried, skip < len || operation.followed) {
                    (true, _) => Haste::Unhurried,
                    (false, true) => Haste::Followed,
                    (false, false) => Haste::Prompt,
                };
                // SAFETY: the caller vouches for the data.
                unsafe { outbound.push(stream, entry, haste) };
                Ok(outbound.stream(stream).ticket(fetch))
            })?;
            if skip == len || sent.is_err() {
                return sent.map_err(|error: Error| self.fail(error));
            }
        }
    }

    #[inline(never)]
    unsafe fn transfer(
        &self,
        operation: &Operation<'_>,
        at: &Remote<'_>,
        offset: usize,
    ) -> Result<(Path, Ticket)> {
        let (&Operation { code, data: local, len, .. }, rank) = (operation, at.rank);
        let (stream, reads) = (self.stream(rank), code == Code::Get);
        let (admitted, fetch) = {
            let mut endpoint = self.runtime.endpoint.lock();
            let stream = endpoint.outbound.stream(stream);
            (stream.is_admitted(), if reads { stream.begin_fetch() } else { 0 })
        };
        if !admitted {
            self.drain(rank)?;
        }
        // A short buffer that must be free on return is quicker to copy than to wait for.
        let in_place = (reads || local.lasting || len >= RDMA_RUN)
            && (local.layout.as_run().is_some() || mean_run(local.layout) >= RDMA_RUN);
        let registered =
            in_place.then(|| self.runtime.heap.find(local.base, local.layout.span())).flatten();
        if registered.is_none() && !self.runtime.endpoint.lock().outbound.has_staging() {
            let block = self.runtime.heap.allocate(STAGING).map_err(|error| self.fail(error))?;
            self.runtime.endpoint.lock().outbound.offer_staging(block);
        }
        let memory = self.descriptions.get(rank).memory;
        let (mut skip, mut ticket) = (0, Ticket::DONE);
        while skip < len {
            let (start, run) = at.layout.runs(skip).run();
            let start = memory.place.offset.wrapping_add(offset.wrapping_add_signed(start) as u64);
            let (remote, run) = (memory.keys.map(|key| key.offset(start)), run.min(len - skip));
            let sent = self.on_stream(rank, |Endpoint { outbound, .. }, stream| {
                let piece = if let Some(registered) = &registered {
                    let (start, local_run) = local.layout.runs(skip).run();
                    let tag = if reads { Tag::Read } else { Tag::Write };
                    outbound.transfer(
                        stream,
                        tag,
                        registered.place(start),
                        run.min(local_run),
                        remote,
                    );
                    run.min(local_run)
                } else {
                    let (piece, side) = (run.min(STAGED_PIECE), local.side(skip));
                    // SAFETY: the caller's promise.
                    unsafe { outbound.stage(stream, fetch, side, piece, remote)? };
                    piece
                };
                Some((piece, outbound.stream(stream).ticket(fetch)))
            })?;
            match sent {
                Some((piece, latest)) => (skip, ticket) = (skip + piece, latest),
                None => self.await_staging(stream)?,
            }
            // An agent on this core sends one half of the staging memory before the other fills.
            if registered.is_none() && !reads && skip < len && skip % (STAGING / 2) == 0 {
                transom_shm::hand_over_core();
            }
        }
        if registered.is_some() && !reads && !local.lasting {
            self.drain_locally(rank)?;
        }
        Ok((if registered.is_some() { Path::Rdma } else { Path::RdmaStaged }, ticket))
    }

    /// Waits for room in the staging memory. The agent ends every transfer, so it will come.
    fn await_staging(&self, stream: StreamId) -> Result<()> {
        let room =
            |endpoint: &mut Endpoint| endpoint.outbound.can_stage(STAGED_PIECE).then_some(());
        let waited = self.runtime.wait(self.waiting(WaitKind::Backpressure, &[]), room);
        waited.map_err(|error| self.fail(self.runtime.abandon(stream, error)))
    }
}
