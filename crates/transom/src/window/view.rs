//! Loads and stores of window memory.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use bytemuck::Pod;
use transom_shm::order::before_load;

use crate::Result;
use crate::buffers::within;
use crate::raw::Part;

/// One rank's part of a window, which other ranks may be changing.
///
/// Values are copied in and out, never borrowed. A load that races with a write gives some
/// mixture of the old and new bytes, which is a valid `T`.
#[derive(Clone, Copy, Debug)]
pub struct View<'w, T> {
    base: *mut u8,
    size: usize,
    window: PhantomData<&'w [T]>,
}

// SAFETY: a view assumes nothing about who else uses the memory.
unsafe impl<T: Pod> Send for View<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for View<'_, T> {}

/// Lets an element at any address be accessed with one instruction.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

impl<T: Pod> View<'_, T> {
    /// # Safety
    ///
    /// The part must be valid for reads and writes of any bytes, for the view's lifetime.
    #[inline(always)]
    pub(super) unsafe fn of(Part { base, size, .. }: Part) -> Self {
        Self { base, size, window: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.size / size_of::<T>()
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The first element. Using it is `unsafe`: a slice made from it is sound only while no
    /// rank's operation touches those elements.
    #[inline]
    pub fn as_ptr(self) -> *mut T {
        self.base.cast()
    }

    #[inline(always)]
    fn range(self, start: usize, len: usize) -> Result<*mut u8> {
        let bytes = within::<T>(start..start.saturating_add(len), self.size)?;
        Ok(self.base.wrapping_add(bytes.start))
    }

    /// The element at `index`.
    #[inline(always)]
    pub fn load(self, index: usize) -> Result<T> {
        before_load();
        // SAFETY: `range` checked it, and any bits are a `T`.
        Ok(unsafe { self.range(index, 1)?.cast::<Unaligned<T>>().read_volatile() }.0)
    }

    /// Replaces the element at `index`.
    #[inline(always)]
    pub fn store(self, index: usize, value: T) -> Result<()> {
        // SAFETY: `range` checked it.
        unsafe { self.range(index, 1)?.cast::<Unaligned<T>>().write_volatile(Unaligned(value)) };
        Ok(())
    }

    /// Fills `into` with the elements from `start`.
    #[inline]
    pub fn load_into(self, start: usize, into: &mut [T]) -> Result<()> {
        let (from, into): (_, &mut [u8]) =
            (self.range(start, into.len())?, bytemuck::cast_slice_mut(into));
        before_load();
        // The memory may have changed since any earlier load.
        compiler_fence(SeqCst);
        if !into.is_empty() {
            // SAFETY: `range` checked it, and a slice cannot be in a window.
            unsafe { into.as_mut_ptr().copy_from_nonoverlapping(from, into.len()) };
        }
        Ok(())
    }

    /// Replaces the elements from `start` with `values`.
    #[inline]
    pub fn store_from(self, start: usize, values: &[T]) -> Result<()> {
        let (to, values): (_, &[u8]) =
            (self.range(start, values.len())?, bytemuck::cast_slice(values));
        if !values.is_empty() {
            // SAFETY: `range` checked it, and a slice cannot be in a window.
            unsafe { to.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        }
        compiler_fence(SeqCst);
        Ok(())
    }

    /// A copy of every element.
    pub fn to_vec(self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.len()];
        self.load_into(0, &mut values).expect("the whole view is in range");
        values
    }
}
