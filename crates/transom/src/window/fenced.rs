//! The window that is a plain slice between epochs.

use std::marker::PhantomData;
use std::slice;

use bytemuck::Pod;

use super::{Epoch, Fence, Window};
use crate::memory::bytes_for;
use crate::raw::{self, Flavor};
use crate::{ErrorKind, Group, Result};

/// A window that all its ranks have agreed to use with fences alone. Nobody can reach a rank's
/// part between epochs, so then it is an ordinary slice.
///
/// ```
/// let job = transom::join()?;
/// let mut cells = job.fence_window::<u32>(2)?;
/// cells.as_mut_slice()?[0] = job.rank().0 + 7;
/// cells.epoch(|e| e.put(job.neighbour(1), 1, e.local(0..1)))?;
/// assert_eq!(cells.as_slice()?[1], job.neighbour(-1).0 + 7);
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Debug)]
pub struct FenceWindow<T> {
    window: Window<T>,
    /// Whether some rank may still be in an epoch.
    poisoned: bool,
}

impl Group {
    /// Collective. A [`FenceWindow`] of `len` zeroed elements on this rank.
    pub fn fence_window<T: Pod>(&self, len: usize) -> Result<FenceWindow<T>> {
        let flavor = Flavor::Allocate(bytes_for::<T>(len));
        // SAFETY: the memory is the window's own.
        let raw = unsafe { raw::Window::with_terms(self, flavor, size_of::<T>(), true)? };
        Ok(FenceWindow { window: Window { raw, element: PhantomData }, poisoned: false })
    }
}

impl<T: Pod> FenceWindow<T> {
    /// Gives the window a name, which this rank's errors will use.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { window: self.window.named(name), ..self }
    }

    /// Collective. As [`Window::fence`]. If either fence fails, the window is poisoned: it gives
    /// no more slices.
    #[inline]
    pub fn epoch<'env, R>(
        &mut self,
        body: impl for<'e> FnOnce(Epoch<'e, 'env, T, Fence>) -> Result<R>,
    ) -> Result<R> {
        self.elements()?;
        self.poisoned = true;
        let outcome = self.window.fence(|epoch| Ok(body(epoch)))?;
        self.poisoned = false;
        outcome
    }

    #[inline]
    fn elements(&self) -> Result<(*mut T, usize)> {
        if self.poisoned {
            return Err(self.window.raw.fail(ErrorKind::Poisoned));
        }
        Ok((self.window.local().as_ptr(), self.window.local().len()))
    }

    /// This rank's part.
    #[inline]
    pub fn as_slice(&self) -> Result<&[T]> {
        let (start, len) = self.elements()?;
        // SAFETY: the memory is aligned and any bits are valid. Every rank has completed its
        // operations, and none can issue more until this rank fences, which takes `&mut self`.
        Ok(unsafe { slice::from_raw_parts(start, len) })
    }

    /// This rank's part.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        let (start, len) = self.elements()?;
        // SAFETY: as for `as_slice`.
        Ok(unsafe { slice::from_raw_parts_mut(start, len) })
    }

    /// Collective. As [`Window::free`].
    pub fn free(self) -> Result<()> {
        self.window.free()
    }
}
