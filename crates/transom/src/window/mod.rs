//! The safe windows, whose epochs are closures.

mod dynamic;
mod epoch;
mod fenced;
mod owned;
mod request;
mod scope;
mod view;

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use bytemuck::Pod;
pub use dynamic::{Attachment, DynamicWindow};
pub use epoch::{Epoch, Fence, Passive, Started};
pub use fenced::FenceWindow;
pub use owned::{OwnedWindow, Storage};
pub use request::Request;
pub(crate) use scope::scoped;
use transom_core::Rank;
use transom_shm::LockMode;
pub use view::View;

use crate::memory::bytes_for;
use crate::raw::{self, Assert, Flavor};
use crate::{Group, Result};

/// Memory of every rank in a group, which any of them can read and write. A displacement counts
/// elements of the target's `T`.
///
/// Operations happen inside epochs, which are closures: [`Window::fence`], [`Window::access`]
/// with [`Window::expose`], [`Window::lock`] and [`Window::lock_all`]. An epoch completes its
/// operations when the closure returns, fails or unwinds. Any thread may use the window.
///
/// Another rank's put can land at any time, so this type never lends a slice; see [`View`] and
/// [`FenceWindow`]. Dropping the window is the same collective call as [`Window::free`].
#[derive(Debug)]
pub struct Window<T> {
    raw: raw::Window,
    element: PhantomData<T>,
}

/// An open exposure epoch; see [`Window::expose`].
#[derive(Clone, Copy, Debug)]
pub struct Exposure<'e>(&'e raw::Window);

impl Exposure<'_> {
    /// Whether every origin has completed, so that the epoch would end at once.
    pub fn test(&self) -> Result<bool> {
        self.0.is_exposure_over()
    }
}

impl Group {
    /// Collective. A window of `len` zeroed elements on this rank. Ranks may differ in `len`.
    ///
    /// This is the fastest kind: ranks on one node reach each other's parts directly, and other
    /// nodes by RDMA.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        // SAFETY: the memory is the window's own.
        unsafe { Window::new(self, Flavor::Allocate(bytes_for::<T>(len))) }
    }

    /// Collective. As [`Group::allocate`], with the parts of each node's ranks one after another
    /// in memory, in rank order.
    pub fn allocate_contiguous<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        // SAFETY: the memory is the window's own.
        unsafe { Window::new(self, Flavor::AllocateContiguous(bytes_for::<T>(len))) }
    }
}

impl<T: Pod> Window<T> {
    /// # Safety
    ///
    /// As for [`raw::Window::new`].
    unsafe fn new(group: &Group, flavor: Flavor<'_>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { raw::Window::new(group, flavor, bytes_for::<T>(1))? };
        Ok(Self { raw, element: PhantomData })
    }

    /// The window's group.
    pub fn group(&self) -> &Group {
        self.raw.group()
    }

    /// The untyped window beneath, with its pointers and its separate synchronisation calls.
    pub fn raw(&self) -> &raw::Window {
        &self.raw
    }

    /// Gives the window a name, which this rank's errors will use.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.raw.set_name(name);
        self
    }

    /// The number of `T`s in a rank's part.
    pub fn len_of(&self, rank: Rank) -> Result<usize> {
        Ok(self.raw.part(rank)?.size / size_of::<T>())
    }

    /// This rank's part.
    #[inline]
    pub fn local(&self) -> View<'_, T> {
        // SAFETY: the part is valid for as long as the window is borrowed.
        unsafe { View::of(self.raw.own_part()) }
    }

    /// Another rank's part, if this rank can load and store it: when that rank is on this node
    /// and its memory came from transom.
    pub fn shared(&self, rank: Rank) -> Result<Option<View<'_, T>>> {
        let part = self.raw.part(rank)?;
        // SAFETY: the part is valid for as long as the window is borrowed.
        Ok((!part.base.is_null()).then(|| unsafe { View::of(part) }))
    }

    /// Orders this thread's loads and stores through [`View`]s, before against after. It needs
    /// no epoch.
    #[inline]
    pub fn sync(&self) {
        self.raw.sync();
    }

    /// Collective. An epoch to every rank, between two fences. When it returns, this rank's part
    /// and buffers hold their results, and any later operation sees every rank's.
    #[inline]
    pub fn fence<'env, R>(
        &self,
        body: impl for<'e> FnOnce(Epoch<'e, 'env, T, Fence>) -> Result<R>,
    ) -> Result<R> {
        self.raw.fence(Assert::NO_PRECEDE)?;
        scoped(&self.raw, body, || self.raw.fence(Assert::NO_SUCCEED))
    }

    /// Exposes this rank's part to `origins` (MPI's post), runs `body`, and returns once each
    /// has finished a [`Window::access`] epoch (MPI's wait).
    #[inline]
    pub fn expose<R>(
        &self,
        origins: &[Rank],
        body: impl FnOnce(Exposure<'_>) -> Result<R>,
    ) -> Result<R> {
        self.raw.post(origins)?;
        scope::finally(|| body(Exposure(&self.raw)), || self.raw.wait())
    }

    /// An epoch to `targets` (MPI's start and complete), each of which must [`Window::expose`]
    /// itself to this rank.
    #[inline]
    pub fn access<'env, R>(
        &self,
        targets: &[Rank],
        body: impl for<'e> FnOnce(Epoch<'e, 'env, T, Started>) -> Result<R>,
    ) -> Result<R> {
        self.raw.start(targets)?;
        scoped(&self.raw, body, || self.raw.complete())
    }

    /// [`Window::access`] to `targets` inside [`Window::expose`] to `origins`: one round of an
    /// exchange with neighbours.
    #[inline]
    pub fn exchange<'env, R>(
        &self,
        origins: &[Rank],
        targets: &[Rank],
        body: impl for<'e> FnOnce(Epoch<'e, 'env, T, Started>) -> Result<R>,
    ) -> Result<R> {
        self.expose(origins, |_| self.access(targets, body))
    }

    /// An epoch to one rank, which takes no part in it. Locks are granted in the order asked for.
    ///
    /// The lock guards the epoch's operations. On another node it is taken with the first of
    /// them, so it guards other work only after a [flush](Epoch::flush).
    #[inline]
    pub fn lock<'env, R>(
        &self,
        target: Rank,
        mode: LockMode,
        body: impl for<'e> FnOnce(Epoch<'e, 'env, T, Passive>) -> Result<R>,
    ) -> Result<R> {
        self.raw.lock(target, mode, Assert::empty())?;
        scoped(&self.raw, body, || self.raw.unlock(target))
    }

    /// An epoch to every rank, with shared locks. It is not collective.
    #[inline]
    pub fn lock_all<'env, R>(
        &self,
        body: impl for<'e> FnOnce(Epoch<'e, 'env, T, Passive>) -> Result<R>,
    ) -> Result<R> {
        self.raw.lock_all(Assert::empty())?;
        scoped(&self.raw, body, || self.raw.unlock_all())
    }

    /// The value of one of this rank's signals; see [`Epoch::put_signal`].
    pub fn signal_value(&self, index: usize) -> Result<u64> {
        self.raw.signal_value(index)
    }

    /// Waits until one of this rank's signals is at least `least`, and returns its value. The
    /// data that was put with it can then be loaded. It needs no epoch.
    pub fn wait_signal(&self, index: usize, least: u64) -> Result<u64> {
        self.raw.wait_signal(index, least, None)
    }

    /// [`Window::wait_signal`], which fails with [`TimedOut`](crate::ErrorKind::TimedOut) after
    /// `timeout`.
    pub fn wait_signal_timeout(&self, index: usize, least: u64, timeout: Duration) -> Result<u64> {
        self.raw.wait_signal(index, least, Instant::now().checked_add(timeout))
    }

    /// Collective. Releases the window once every rank has called it. Until then other ranks can
    /// still use this rank's part.
    pub fn free(self) -> Result<()> {
        self.raw.free()
    }
}
