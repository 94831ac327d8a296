//! The operations. Each is inlined up to the point where it finds that it cannot be done at
//! once with this thread's own loads and stores.

use std::sync::atomic::Ordering::Acquire;

use transom_core::wire::Code;
use transom_core::{Kind, Op, Path, Rank, Scalar};

use super::epochs::State;
use super::remote::is_fine;
use super::target::Target;
use super::window::Window;
use super::{Local, Remote, Ticket};
use crate::{Error, ErrorKind, Result};

/// The longest operation that tries [`Window::join_batch`].
const SHORT: usize = 64;

/// An operation whose own arguments have been checked.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub kind: Kind,
    pub code: Code,
    pub op: Op,
    pub scalar: Scalar,
    /// What goes to the target. For a compare-and-swap, the new value and then the expected one.
    pub data: Local<'a>,
    /// Where what is fetched goes.
    pub result: Local<'a>,
    /// The packed bytes that it touches at the target.
    pub len: usize,
    /// Whether a signal comes next, with which it can share a batch.
    pub followed: bool,
}

impl<'a> Operation<'a> {
    #[inline(always)]
    fn copy(kind: Kind, code: Code, buffer: Local<'a>, len: usize) -> Self {
        Self {
            kind,
            code,
            op: Op::Replace,
            scalar: Scalar::Byte,
            data: buffer,
            result: buffer,
            len,
            followed: false,
        }
    }
}

/// The byte offset of `at`, if all of its layout lies before `end`.
#[inline(always)]
pub(super) fn locate(target: &Target, at: &Remote<'_>, end: usize) -> Option<usize> {
    let (offset, span) = (at.displacement.checked_mul(target.unit)?, at.layout.span());
    offset.checked_add_signed(span.start)?;
    (offset.checked_add_signed(span.end)? < end).then_some(offset)
}

impl Window {
    /// Copies `from` to the target, which must have room for it.
    ///
    /// # Safety
    ///
    /// `from` must be valid for reads during the call and, if it is `lasting`, until the
    /// operation is complete.
    #[inline(always)]
    pub unsafe fn put(&self, from: Local<'_>, to: Remote<'_>) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe { self.put_then(from, to, false) }
    }

    /// # Safety
    ///
    /// As for [`Window::put`].
    #[inline(always)]
    pub(super) unsafe fn put_then(
        &self,
        from: Local<'_>,
        to: Remote<'_>,
        signal: bool,
    ) -> Result<Ticket> {
        let len = self.fit(from.layout.size(), to.layout.size(), true)?;
        let put =
            Operation { followed: signal, ..Operation::copy(Kind::Put, Code::Put, from, len) };
        // SAFETY: the caller's promise.
        unsafe { self.perform(put, to) }
    }

    /// Copies from the target to `into`, which must have room for it.
    ///
    /// # Safety
    ///
    /// `into` must be valid for writes, and left alone, until the operation is complete or
    /// cancelled.
    #[inline(always)]
    pub unsafe fn get(&self, into: Local<'_>, from: Remote<'_>) -> Result<Ticket> {
        let len = self.fit(into.layout.size(), from.layout.size(), false)?;
        // SAFETY: the caller's promise.
        unsafe { self.perform(Operation::copy(Kind::Get, Code::Get, into, len), from) }
    }

    /// Combines `from` into the target with `op`. Each element is updated atomically, and one
    /// origin's atomic operations on a target take effect in the order issued.
    ///
    /// # Safety
    ///
    /// `from` must be valid for reads during the call.
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        op: Op,
        scalar: Scalar,
        from: Local<'_>,
        to: Remote<'_>,
    ) -> Result<Ticket> {
        let len = self.fit(from.layout.size(), to.layout.size(), true)?;
        let copy = Operation::copy(Kind::Accumulate, Code::Accumulate, from, len);
        // SAFETY: the caller's promise.
        unsafe { self.perform(self.reducing(op, scalar, copy, &to)?, to) }
    }

    /// [`Window::accumulate`], and copies what the target held before to `into`. With
    /// [`Op::NoOp`] it is an atomic read, and `from` is ignored.
    ///
    /// # Safety
    ///
    /// As for [`Window::accumulate`] and [`Window::get`].
    #[inline(always)]
    pub unsafe fn get_accumulate(
        &self,
        op: Op,
        scalar: Scalar,
        from: Local<'_>,
        into: Local<'_>,
        at: Remote<'_>,
    ) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe { self.exchange(Kind::GetAccumulate, op, scalar, from, into, at) }
    }

    /// [`Window::get_accumulate`] on the one element at `at`.
    ///
    /// # Safety
    ///
    /// As for [`Window::get_accumulate`], with one element at each pointer.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        op: Op,
        scalar: Scalar,
        from: *const u8,
        into: *mut u8,
        (rank, displacement): (Rank, usize),
    ) -> Result<Ticket> {
        let (from, into) = (Local::bytes(from, scalar.size()), Local::bytes(into, scalar.size()));
        let at = Remote { rank, displacement, layout: into.layout };
        // SAFETY: the caller's promise.
        unsafe { self.exchange(Kind::FetchAndOp, op, scalar, from, into, at) }
    }

    #[inline(always)]
    unsafe fn exchange(
        &self,
        kind: Kind,
        op: Op,
        scalar: Scalar,
        from: Local<'_>,
        into: Local<'_>,
        at: Remote<'_>,
    ) -> Result<Ticket> {
        let whole = self.fit(into.layout.size(), at.layout.size(), false)?;
        let (code, data, len) = match op {
            Op::NoOp => (Code::AtomicGet, into, whole),
            _ => (Code::GetAccumulate, from, self.fit(from.layout.size(), whole, true)?),
        };
        let operation = Operation { data, ..Operation::copy(kind, code, into, len) };
        // SAFETY: the caller's promise.
        unsafe { self.perform(self.reducing(op, scalar, operation, &at)?, at) }
    }

    /// Atomically stores `new` in the element at `at` if its bytes equal `expected`, and copies
    /// what it held before to `into`.
    ///
    /// # Safety
    ///
    /// As for [`Window::get_accumulate`], with one element at each pointer.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        scalar: Scalar,
        [expected, new]: [*const u8; 2],
        into: *mut u8,
        (rank, displacement): (Rank, usize),
    ) -> Result<Ticket> {
        let (len, mut values) = (scalar.size(), [0u8; 64]);
        let (first, second) = values[..2 * len].split_at_mut(len);
        // SAFETY: the caller vouches for one element at each pointer, and each half holds one.
        unsafe {
            first.as_mut_ptr().copy_from_nonoverlapping(new, len);
            second.as_mut_ptr().copy_from_nonoverlapping(expected, len);
        }
        let (data, into) = (Local::bytes(values.as_ptr(), 2 * len), Local::bytes(into, len));
        let swap = Operation::copy(Kind::CompareAndSwap, Code::CompareAndSwap, into, len);
        // SAFETY: the caller vouches for `into`, and `values` outlives the call.
        unsafe {
            self.perform(
                Operation { data, ..swap },
                Remote { rank, displacement, layout: into.layout },
            )
        }
    }

    /// The bytes to move, if the receiving side has room for what the other holds.
    #[inline(always)]
    fn fit(&self, origin: usize, target: usize, outward: bool) -> Result<usize> {
        let (sent, room) = if outward { (origin, target) } else { (target, origin) };
        if sent > room {
            return Err(self.fail(ErrorKind::SizeMismatch { origin, target }));
        }
        Ok(sent)
    }

    /// `operation` as a reduction, if `op` applies to `scalar` and every side is whole scalars.
    #[inline(always)]
    fn reducing<'a>(
        &self,
        op: Op,
        scalar: Scalar,
        operation: Operation<'a>,
        at: &Remote<'_>,
    ) -> Result<Operation<'a>> {
        op.check(scalar).map_err(|error| self.fail(error))?;
        let size = scalar.size();
        if !(at.layout.is_granular(size) && operation.data.layout.is_granular(size)) {
            return Err(self.fail(ErrorKind::TypeMismatch { expected: scalar, found: None }));
        }
        Ok(Operation { op, scalar, ..operation })
    }

    /// # Safety
    ///
    /// The operation's buffers must be valid, as the public calls say.
    #[inline(always)]
    unsafe fn perform(&self, operation: Operation<'_>, at: Remote<'_>) -> Result<Ticket> {
        if let Some(target) = self.targets.named(at.rank)
            && let Some(offset) = locate(target, &at, target.direct.load(Acquire))
            && !(operation.code == Code::Put && is_fine(at.layout))
        {
            // SAFETY: `direct` is 0 unless the target's memory is at `base`, and bounds it.
            unsafe { self.apply(target, operation, offset, at.layout)? };
            self.counters.count(operation.kind, Path::Shm, operation.len);
            return Ok(Ticket::DONE);
        }
        // It is not rare, but it is the path above that should have the registers.
        std::hint::cold_path();
        let plain = at.layout.parts().is_none() && operation.data.layout.parts().is_none();
        let short = (1..=SHORT).contains(&operation.len) && operation.len == at.layout.size();
        if plain && short && !operation.code.fetches() {
            let Operation { code, op, scalar, data, len, .. } = operation;
            // SAFETY: the data is `len` plain bytes, for which the caller vouches.
            let payload = unsafe { std::slice::from_raw_parts(data.base, len) };
            let join = match (code == Code::Put, len == 8) {
                (true, true) => Self::join_batch::<true, true>,
                (true, false) => Self::join_batch::<true, false>,
                (false, true) => Self::join_batch::<false, true>,
                (false, false) => Self::join_batch::<false, false>,
            };
            let reduction = u16::from_le_bytes([op as u8, scalar as u8]);
            if let Some((batches, transfers)) =
                join(self, reduction, payload, at.rank, at.displacement)
            {
                return Ok(Ticket {
                    target: Some(at.rank),
                    fetch: 0,
                    batches: batches.get(),
                    transfers,
                });
            }
        }
        // Copies made here keep the originals in registers on the path above.
        let (operation, at) = (Operation { ..operation }, Remote { ..at });
        // SAFETY: the caller's promise.
        unsafe { self.issue(&operation, &at) }
    }

    /// The whole of an operation, by any path.
    #[inline(never)]
    unsafe fn issue(&self, operation: &Operation<'_>, at: &Remote<'_>) -> Result<Ticket> {
        let target = self.target(at.rank)?;
        let offset = match locate(target, at, target.len + 1) {
            Some(offset) => offset,
            // The owner of a dynamic window checks the range, and nothing is outside any.
            None if self.dynamic || at.layout.size() == 0 => at.displacement,
            None => return Err(self.out_of_range(target, at)),
        };
        if target.state() < State::Active {
            // SAFETY: the caller's promise.
            if let Some(ticket) = unsafe { self.put_early(operation, at, offset) } {
                return Ok(ticket);
            }
            self.open(at.rank)?;
        }
        if operation.len == 0 {
            return Ok(Ticket::DONE);
        }
        if self.runtime.check_races {
            self.claim(operation, at, offset)?;
        }
        let (path, ticket) = if target.base.is_null() || self.should_hand_over(operation, at) {
            // SAFETY: the caller's promise.
            unsafe { self.send(operation, at, offset)? }
        } else {
            // SAFETY: the range was checked above, and the caller vouches for the rest.
            unsafe { self.apply(target, *operation, offset, at.layout)? };
            (Path::Shm, self.finished(at.rank, operation.code))
        };
        self.counters.count(operation.kind, path, operation.len);
        Ok(ticket)
    }

    #[cold]
    fn out_of_range(&self, target: &Target, at: &Remote<'_>) -> Error {
        let base = (at.displacement as i128).saturating_mul(target.unit as i128);
        let bound =
            |offset: i128| (offset - base).clamp(isize::MIN as i128, isize::MAX as i128) as isize;
        let (span, inside) = (at.layout.span(), bound(0)..bound(target.len as i128));
        let culprit = at.layout.first_outside(inside).filter(|_| at.layout.run_count() > 1);
        let (block, offset, len) = culprit
            .map_or((None, span.start, span.len()), |(block, at, len)| (Some(block), at, len));
        let offset = base.saturating_add(offset as i128);
        self.fail(ErrorKind::OutOfRange { target: at.rank, offset, len, size: target.len, block })
    }
}
