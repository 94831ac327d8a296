//! Registered memory as a slice.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, slice};

use bytemuck::Pod;

use super::Block;
use crate::{Group, Result};

/// A slice in registered memory, from [`Group::buffer`].
///
/// RDMA reads and writes use it with no copy, and a window [created](Group::create) on it is as
/// fast as an allocated one.
pub struct Buffer<T> {
    block: Block,
    len: usize,
    element: PhantomData<T>,
}

/// The size of `len` elements in memory of ours.
pub(crate) fn bytes_for<T>(len: usize) -> usize {
    const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 128, "unsuitable element type") };
    // A size that overflows is refused as any other that is too large.
    len.saturating_mul(size_of::<T>())
}

impl Group {
    /// Allocates `len` zeroed elements of registered memory. It is a local call.
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer { block: self.allocate_block(bytes_for::<T>(len))?, len, element: PhantomData })
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the block holds `len` aligned elements, any bits of which are valid. Other
        // ranks write it only through a window, which owns the buffer.
        unsafe { slice::from_raw_parts(self.block.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.block.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
