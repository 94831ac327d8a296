//! Carries out an operation with this thread's own loads and stores.

use std::slice;

use transom_core::Layout;
use transom_core::wire::Code;
use transom_shm::kernel::{self, Side};
use transom_shm::{AccumulateLock, Accumulating, WaitKind, order};

use super::access::Operation;
use super::target::Target;
use super::window::Window;
use crate::Result;

/// The most bytes that are accumulated under one hold of the lock.
const CHUNK: usize = 256 << 10;

impl Window {
    /// # Safety
    ///
    /// `layout` at `offset` must be inside the target's memory, which this process has mapped,
    /// and the operation's buffers must be valid.
    #[inline(always)]
    pub(super) unsafe fn apply(
        &self,
        target: &Target,
        operation: Operation<'_>,
        offset: usize,
        layout: Layout<'_>,
    ) -> Result<()> {
        let Operation { code, op, scalar, data, result, len, .. } = operation;
        let at = |skip| Side { base: target.base.wrapping_add(offset), layout, skip };
        match code {
            Code::Get => order::before_load(),
            Code::Put | Code::Accumulate => order::note_store(),
            _ => {}
        }
        match code {
            // SAFETY: the caller's promise.
            Code::Put => unsafe { kernel::copy(at(0), data.side(0), len) },
            // SAFETY: the caller's promise.
            Code::Get => unsafe { kernel::copy(result.side(0), at(0), len) },
            Code::CompareAndSwap => {
                let lock = self.accumulating(target)?;
                order::before_update(at(0).base, lock.is_leased());
                // SAFETY: the caller's promise; `data` is two values, and all sides are plain bytes.
                unsafe {
                    let expected = slice::from_raw_parts(data.base.add(len), len);
                    kernel::copy_bytes(result.base, at(0).base, len);
                    if slice::from_raw_parts(result.base, len) == expected {
                        kernel::copy_bytes(at(0).base, data.base, len);
                    }
                }
            }
            _ if len == scalar.size()
                && layout.parts().is_none()
                && data.layout.parts().is_none() =>
            {
                let lock = self.accumulating(target)?;
                // SAFETY: the caller's promise, and both sides are plain bytes.
                unsafe {
                    if code.fetches() {
                        order::before_update(at(0).base, lock.is_leased());
                        kernel::copy(result.side(0), at(0), len);
                    }
                    if code != Code::AtomicGet {
                        kernel::reduce_one(op, scalar, at(0).base, data.base);
                    }
                }
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.accumulate_in_chunks(target, &Operation { ..operation }, at(0))? },
        }
        Ok(())
    }

    unsafe fn accumulate_in_chunks(
        &self,
        target: &Target,
        &Operation { code, op, scalar, data, result, len, .. }: &Operation<'_>,
        at: Side<'_>,
    ) -> Result<()> {
        for skip in (0..len).step_by(CHUNK) {
            let (at, len) = (Side { skip, ..at }, CHUNK.min(len - skip));
            let _lock = self.accumulating(target)?;
            // SAFETY: as for `apply`.
            unsafe {
                if code.fetches() {
                    order::before_load();
                    kernel::copy(result.side(skip), at, len);
                    order::note_store();
                }
                kernel::reduce(op, scalar, at, data.side(skip), len);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn accumulating<'a>(&self, target: &'a Target) -> Result<Accumulating<'a>> {
        let lock = target.control.as_ref().expect("a mapped target is on this node").accumulate();
        lock.try_lock(self.me, self.leases).map_or_else(|| self.contend(lock), Ok)
    }

    #[cold]
    fn contend<'a>(&self, lock: &'a AccumulateLock) -> Result<Accumulating<'a>> {
        loop {
            if let Some(holder) = lock.holder() {
                let moved = |_: &mut _| (lock.holder() != Some(holder)).then_some(());
                self.runtime
                    .wait(self.waiting(WaitKind::Lock, &[holder]).napping(), moved)
                    .map_err(|error| self.fail(error))?;
            }
            if let Some(held) = lock.try_lock(self.me, self.leases) {
                return Ok(held);
            }
        }
    }
}
