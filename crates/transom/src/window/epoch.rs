//! The operations of an open epoch.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;
use transom_core::{Element, Op, Rank};

use super::Request;
use super::scope::Scope;
use crate::raw::{self, Assert, Signal, Ticket};
use crate::{Destination, ErrorKind, InWindow, Place, Result, Source};

/// Marks the epoch of [`Window::fence`](super::Window::fence).
#[derive(Debug)]
pub enum Fence {}
/// Marks the epoch of [`Window::access`](super::Window::access).
#[derive(Debug)]
pub enum Started {}
/// Marks the epoch of a lock.
#[derive(Debug)]
pub enum Passive {}

/// Issues operations while an epoch is open. Copies of it may go to scoped threads.
///
/// As with [`std::thread::Scope`], `'e` is the epoch and `'env` is what it borrows. `M` is the
/// kind of epoch.
///
/// Data to be sent has been read when the call returns, unless it is [in the
/// window](Epoch::local). Puts and gets in one epoch take effect in any order. The atomic
/// operations of one origin on one target take effect in the order issued, each element
/// atomically.
#[derive(Debug)]
pub struct Epoch<'e, 'env: 'e, T, M> {
    window: &'e raw::Window,
    scope: &'e Scope,
    lifetimes: PhantomData<(&'e mut &'e (), &'env mut &'env ())>,
    types: PhantomData<fn() -> (T, M)>,
}

impl<T, M> Clone for Epoch<'_, '_, T, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, M> Copy for Epoch<'_, '_, T, M> {}

impl<'e, T, M> Epoch<'e, '_, T, M> {
    #[inline(always)]
    pub(super) fn new(window: &'e raw::Window, scope: &'e Scope) -> Self {
        Self { window, scope, lifetimes: PhantomData, types: PhantomData }
    }

    /// Says which window an error in the arguments is about.
    #[inline(always)]
    fn here<V>(self, outcome: Result<V>) -> Result<V> {
        outcome.map_err(|error| self.window.fail(error))
    }

    /// Waits for an operation whose buffers are borrowed for the call only.
    #[inline(always)]
    fn finish(self, ticket: Ticket) -> Result<()> {
        self.window.wait_for(&ticket, None)
    }

    /// The request for an operation that has `buffer` for the rest of the epoch.
    #[inline(always)]
    fn lend<D: 'e>(self, ticket: Ticket, buffer: D) -> Request<'e, D> {
        self.scope.note(ticket);
        Request::new(self.window, ticket, buffer)
    }
}

impl<'e, 'env, T: Pod, M> Epoch<'e, 'env, T, M> {
    /// The same epoch, for operations on elements of another type. Displacements keep their unit.
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Epoch<'e, 'env, U, M> {
        Epoch::new(self.window, self.scope)
    }

    /// Elements of this rank's own part, as the origin of an operation.
    #[inline(always)]
    pub fn local(self, range: impl RangeBounds<usize>) -> InWindow<T> {
        InWindow::new(range)
    }

    /// Copies `data` to `target`. It is there after the next flush, or the end of the epoch.
    #[inline(always)]
    pub fn put(self, target: Rank, at: impl Place, data: impl Source<T>) -> Result<()> {
        self.put_request(target, at, data).map(drop)
    }

    /// [`Epoch::put`], with a request that completes when the data is at the target.
    #[inline(always)]
    pub fn put_request(
        self,
        target: Rank,
        at: impl Place,
        data: impl Source<T>,
    ) -> Result<Request<'e, ()>> {
        let from = self.here(data.source(Some(self.window)))?.side;
        let to = self.here(at.place(target, from.layout.size()))?.side;
        // SAFETY: the source is borrowed for the call, and only the window's own memory is lasting.
        Ok(Request::new(self.window, unsafe { self.window.put(from, to)? }, ()))
    }

    /// [`Epoch::put`], and then [`Epoch::signal`] unless the put is refused.
    #[inline]
    pub fn put_signal(
        self,
        target: Rank,
        at: impl Place,
        data: impl Source<T>,
        signal: Signal,
    ) -> Result<()> {
        let from = self.here(data.source(Some(self.window)))?.side;
        let to = self.here(at.place(target, from.layout.size()))?.side;
        // SAFETY: as for `put_request`.
        unsafe { self.window.put_signal(from, to, signal) }.map(drop)
    }

    /// Changes a signal at `target`, once this rank's earlier operations on it have taken
    /// effect. It needs no flush. See [`Window::wait_signal`](super::Window::wait_signal).
    pub fn signal(self, target: Rank, signal: Signal) -> Result<()> {
        self.window.signal(target, signal)
    }

    /// # Safety
    ///
    /// `into` must stay borrowed until the operation is complete.
    #[inline(always)]
    unsafe fn start_get(
        self,
        target: Rank,
        at: impl Place,
        into: &mut impl Destination<T>,
    ) -> Result<Ticket> {
        let into = self.here(into.destination(Some(self.window)))?.side;
        let from = self.here(at.place(target, into.layout.size()))?.side;
        // SAFETY: the caller's promise.
        unsafe { self.window.get(into, from) }
    }

    /// Starts a copy from `target` to `into`. The buffer comes back, filled, from the request or
    /// at the end of the epoch.
    #[inline(always)]
    pub fn get<D: Destination<T> + 'e>(
        self,
        target: Rank,
        at: impl Place,
        mut into: D,
    ) -> Result<Request<'e, D>> {
        // SAFETY: `into` is borrowed for `'e`, which `lend` makes outlast the operation.
        let ticket = unsafe { self.start_get(target, at, &mut into)? };
        Ok(self.lend(ticket, into))
    }

    /// Copies from `target` to `into`, and waits for the data.
    #[inline(always)]
    pub fn read(self, target: Rank, at: impl Place, mut into: impl Destination<T>) -> Result<()> {
        // SAFETY: the operation ends before this returns.
        self.finish(unsafe { self.start_get(target, at, &mut into)? })
    }
}

impl<'e, T: Element, M> Epoch<'e, '_, T, M> {
    /// Combines `data` into `target` with `op`.
    #[inline(always)]
    pub fn accumulate(
        self,
        target: Rank,
        at: impl Place,
        op: Op,
        data: impl Source<T>,
    ) -> Result<()> {
        self.accumulate_request(target, at, op, data).map(drop)
    }

    /// [`Epoch::accumulate`], with a request that completes when the target has been updated.
    #[inline(always)]
    pub fn accumulate_request(
        self,
        target: Rank,
        at: impl Place,
        op: Op,
        data: impl Source<T>,
    ) -> Result<Request<'e, ()>> {
        let from =
            self.here(data.source(Some(self.window)).and_then(|from| from.holding(T::SCALAR)))?;
        let to =
            self.here(at.place(target, from.layout.size()).and_then(|to| to.holding(T::SCALAR)))?;
        // SAFETY: the source is borrowed for the call.
        let ticket = unsafe { self.window.accumulate(op, T::SCALAR, from, to)? };
        Ok(Request::new(self.window, ticket, ()))
    }

    /// [`Epoch::accumulate`], and a [get](Epoch::get) of what the target held before. With
    /// [`Op::NoOp`] it is an atomic read, and `data` may be empty.
    #[inline]
    pub fn get_accumulate<D: Destination<T> + 'e>(
        self,
        target: Rank,
        at: impl Place,
        op: Op,
        data: impl Source<T>,
        mut into: D,
    ) -> Result<Request<'e, D>> {
        let from =
            self.here(data.source(Some(self.window)).and_then(|from| from.holding(T::SCALAR)))?;
        let result =
            self.here(into.destination(Some(self.window)).and_then(|to| to.holding(T::SCALAR)))?;
        let (origin, size) = (from.layout.size(), result.layout.size());
        if op != Op::NoOp && origin != size {
            return Err(self.window.fail(ErrorKind::SizeMismatch { origin, target: size }));
        }
        let at = self.here(at.place(target, size).and_then(|at| at.holding(T::SCALAR)))?;
        // SAFETY: as for `get`, and the source is borrowed for the call.
        let ticket = unsafe { self.window.get_accumulate(op, T::SCALAR, from, result, at)? };
        Ok(self.lend(ticket, into))
    }

    /// Combines `value` into one element with `op`, and returns what it held before.
    #[inline(always)]
    pub fn fetch_and_op(self, target: Rank, at: usize, op: Op, value: T) -> Result<T> {
        let mut before = one_scalar::<T>();
        let (from, into) = ((&raw const value).cast(), (&raw mut before).cast());
        // SAFETY: both are one `T`, and the operation ends before this returns.
        self.finish(unsafe { self.window.fetch_and_op(op, T::SCALAR, from, into, (target, at))? })?;
        Ok(before)
    }

    /// Stores `new` in one element if its bytes equal `expected`, and returns what it held before.
    #[inline(always)]
    pub fn compare_and_swap(self, target: Rank, at: usize, expected: T, new: T) -> Result<T> {
        let mut before = one_scalar::<T>();
        let (values, into) =
            ([(&raw const expected).cast(), (&raw const new).cast()], &raw mut before);
        // SAFETY: each is one `T`, and the operation ends before this returns.
        self.finish(unsafe {
            self.window.compare_and_swap(T::SCALAR, values, into.cast(), (target, at))?
        })?;
        Ok(before)
    }
}

impl<T> Epoch<'_, '_, T, Fence> {
    /// Collective. Completes all ranks' operations so far, and goes on to the next epoch.
    #[inline]
    pub fn fence(self) -> Result<()> {
        self.window.fence(Assert::empty())
    }
}

impl<T> Epoch<'_, '_, T, Passive> {
    /// Completes this rank's operations on `target`, at both ends.
    #[inline(always)]
    pub fn flush(self, target: Rank) -> Result<()> {
        self.window.flush(target)
    }

    /// Completes this rank's operations on `target` at this end: gets have their data, and
    /// [parts of the window](Epoch::local) that were put may change.
    #[inline(always)]
    pub fn flush_local(self, target: Rank) -> Result<()> {
        self.window.flush_local(target)
    }

    /// [`Epoch::flush`] for every target.
    pub fn flush_all(self) -> Result<()> {
        self.window.flush_all()
    }

    /// [`Epoch::flush_local`] for every target.
    pub fn flush_local_all(self) -> Result<()> {
        self.window.flush_local_all()
    }
}

/// Room for the scalar that `T` claims to be. Anyone can implement `Element`, so it is checked.
#[inline(always)]
fn one_scalar<T: Element>() -> T {
    const { assert!(size_of::<T>() == T::SCALAR.size(), "an element must be as large as its scalar") };
    T::zeroed()
}
