//! The collectives that move data. Each rank's buffer may have a layout of its own.

use bytemuck::Pod;
use transom_core::{Element, Op, Rank, Scalar};
use transom_shm::kernel::{self, Side};

use super::{Call, Group};
use crate::raw::Local;
use crate::{Destination, ErrorKind, Result, Source};

/// Runs `work` on the bytes of `buffer` in packed form, and stores back what it leaves.
///
/// # Safety
///
/// The buffer must be valid for reads and writes, and not in use elsewhere.
unsafe fn packed(buffer: Local<'_>, work: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
    let len = buffer.layout.size();
    if let Some(offset) = buffer.layout.as_run().filter(|_| len > 0) {
        // SAFETY: the layout is this one run, and the caller vouches for it.
        return work(unsafe { std::slice::from_raw_parts_mut(buffer.base.offset(offset), len) });
    }
    let mut bytes = vec![0u8; len];
    // SAFETY: the caller vouches for the buffer, and `bytes` is as long.
    unsafe { kernel::copy(Side::packed(bytes.as_mut_ptr(), len), buffer.side(0), len) };
    work(&mut bytes)?;
    // SAFETY: as above.
    unsafe { kernel::copy(buffer.side(0), Side::packed(bytes.as_ptr(), len), len) };
    Ok(())
}

impl Group {
    /// Collective. Returns once every rank has called it.
    ///
    /// It orders this thread's earlier stores before other ranks' later loads. It completes no
    /// put or get: that takes a flush or the end of an epoch.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.meet(Call::Barrier.tag(())).map(drop)
    }

    /// Collective. Copies the `buffer` of `root` into every other rank's.
    pub fn broadcast<T: Pod>(&self, root: Rank, mut buffer: impl Destination<T>) -> Result<()> {
        // SAFETY: a destination that is in no window is borrowed for the call.
        unsafe { self.broadcast_raw(root, buffer.destination(None)?.side) }
    }

    /// Collective. Fills `all` with every rank's `share`, in rank order.
    pub fn all_gather<T: Pod>(
        &self,
        share: impl Source<T>,
        mut all: impl Destination<T>,
    ) -> Result<()> {
        // SAFETY: both are borrowed for the call.
        unsafe { self.all_gather_raw(share.source(None)?.side, all.destination(None)?.side) }
    }

    /// Collective. Every rank's `value`, in rank order.
    pub fn gather_values<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.all_gather(&value, &mut all)?;
        Ok(all)
    }

    /// Collective. Combines all ranks' buffers element by element. Every rank gets the same
    /// bits, and so does every run with as many ranks.
    pub fn all_reduce<T: Element>(&self, op: Op, mut buffer: impl Destination<T>) -> Result<()> {
        let buffer = buffer.destination(None)?.holding(T::SCALAR)?;
        // SAFETY: it is borrowed for the call.
        unsafe { self.all_reduce_raw(op, T::SCALAR, buffer) }
    }

    /// [`Group::broadcast`] on raw memory.
    ///
    /// # Safety
    ///
    /// The buffer must be valid for reads and writes, and not in use elsewhere.
    pub unsafe fn broadcast_raw(&self, root: Rank, buffer: Local<'_>) -> Result<()> {
        let _turn = self.meet(Call::Broadcast.tag((root, buffer.layout.size())))?;
        self.job_rank(root)?;
        // SAFETY: the caller's promise.
        unsafe { packed(buffer, |bytes| self.team().broadcast(root, bytes)) }
    }

    /// [`Group::all_gather`] on raw memory.
    ///
    /// # Safety
    ///
    /// `share` must be valid for reads, and `all` as for [`Group::broadcast_raw`].
    pub unsafe fn all_gather_raw(&self, share: Local<'_>, all: Local<'_>) -> Result<()> {
        let (len, room) = (share.layout.size(), all.layout.size());
        let _turn = self.meet(Call::AllGather.tag((len, room)))?;
        if len.checked_mul(self.size()) != Some(room) {
            let origin = len.saturating_mul(self.size());
            return Err(ErrorKind::SizeMismatch { origin, target: room }.into());
        }
        let gather = |all: &mut [u8]| {
            // SAFETY: the caller vouches for the share, and `all` is at least as long.
            unsafe { kernel::copy(Side::packed(all.as_mut_ptr(), len), share.side(0), len) };
            self.team().all_gather(all, |_| len)
        };
        // SAFETY: the caller's promise.
        unsafe { packed(all, gather) }
    }

    /// [`Group::all_reduce`] on raw memory.
    ///
    /// # Safety
    ///
    /// As for [`Group::broadcast_raw`].
    pub unsafe fn all_reduce_raw(&self, op: Op, scalar: Scalar, buffer: Local<'_>) -> Result<()> {
        let len = buffer.layout.size();
        let _turn = self.meet(Call::AllReduce.tag((op as u8, scalar as u8, len)))?;
        op.check(scalar)?;
        let combine = |ours: &mut [u8], theirs: &[u8]| {
            let (ours, theirs) = (ours.as_mut_ptr(), theirs.as_ptr());
            // SAFETY: both slices have `len` bytes.
            unsafe {
                kernel::reduce(op, scalar, Side::packed(ours, len), Side::packed(theirs, len), len)
            }
        };
        // SAFETY: the caller's promise.
        unsafe { packed(buffer, |bytes| self.team().all_reduce(bytes, combine)) }
    }
}
