//! What operations read from, write to and aim at.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;
use transom_core::{Datatype, Layout, Rank, Scalar};

use crate::raw::{self, Local, Remote};
use crate::{Buffer, Error, ErrorKind, Result};

/// One side of an operation, checked against its buffer.
#[derive(Clone, Copy, Debug)]
pub struct Described<'a, L> {
    pub(crate) side: L,
    pub(crate) datatype: Option<&'a Datatype>,
}

impl<L> Described<'_, L> {
    /// The side, unless it has a datatype of other elements than `expected`.
    #[inline(always)]
    pub(crate) fn holding(self, expected: Scalar) -> Result<L> {
        match self.datatype.filter(|datatype| datatype.size() > 0).map(Datatype::element) {
            Some(found) if found != Some(expected) => {
                Err(ErrorKind::TypeMismatch { expected, found }.into())
            }
            _ => Ok(self.side),
        }
    }
}

type Side<'a> = Result<Described<'a, Local<'a>>>;

pub(crate) mod sealed {
    pub trait Sealed {}
}
use sealed::Sealed;

/// Data to send: `&T`, a reference to a slice, array, `Vec` or [`Buffer`], a part of the window
/// from [`Epoch::local`](crate::Epoch::local), or any of these [`shaped`] by a datatype.
pub trait Source<T>: Sealed {
    #[doc(hidden)]
    fn source(&self, window: Option<&raw::Window>) -> Side<'_>;
}

/// Room for data: the same things as a [`Source`], by mutable reference.
pub trait Destination<T>: Sealed {
    #[doc(hidden)]
    fn destination(&mut self, window: Option<&raw::Window>) -> Side<'_>;
}

/// Where in a target's memory: a displacement, for as many contiguous bytes as the origin has,
/// or a displacement [`shaped`] by a datatype.
pub trait Place: Sealed {
    #[doc(hidden)]
    fn place(&self, rank: Rank, bytes: usize) -> Result<Described<'_, Remote<'_>>>;
}

#[inline(always)]
fn plain<'a, T>(start: *const T, len: usize) -> Side<'a> {
    Ok(Described { side: Local::bytes(start.cast(), len * size_of::<T>()), datatype: None })
}

impl<T: ?Sized> Sealed for &T {}
impl<T: ?Sized> Sealed for &mut T {}

impl<T: Pod> Source<T> for &T {
    #[inline(always)]
    fn source(&self, _: Option<&raw::Window>) -> Side<'_> {
        plain::<T>(*self, 1)
    }
}

impl<T: Pod> Destination<T> for &mut T {
    #[inline(always)]
    fn destination(&mut self, _: Option<&raw::Window>) -> Side<'_> {
        plain::<T>(&raw mut **self, 1)
    }
}

macro_rules! slices {
    ($([$($generic:tt)*] $slice:ty),*) => {$(
        impl<T: Pod, $($generic)*> Source<T> for &$slice {
            #[inline(always)]
            fn source(&self, _: Option<&raw::Window>) -> Side<'_> {
                plain(self.as_ptr(), self.len())
            }
        }

        impl<T: Pod, $($generic)*> Destination<T> for &mut $slice {
            #[inline(always)]
            fn destination(&mut self, _: Option<&raw::Window>) -> Side<'_> {
                let len = self.len();
                plain(self.as_mut_ptr(), len)
            }
        }
    )*};
}
slices!([] [T], [const N: usize] [T; N], [] Vec<T>, [] Buffer<T>);

/// Elements of this rank's part of the window, from [`Epoch::local`](crate::Epoch::local).
///
/// Operations use them in place, with no copy, so they must not change until the operation is
/// complete.
#[derive(Clone, Copy, Debug)]
pub struct InWindow<T> {
    start: usize,
    end: Option<usize>,
    element: PhantomData<T>,
}

impl<T> InWindow<T> {
    #[inline(always)]
    pub(crate) fn new(range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => Some(last.saturating_add(1)),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => None,
        };
        Self { start, end, element: PhantomData }
    }
}

impl<T> Sealed for InWindow<T> {}

/// The bytes of `elements`, if they are within `size` bytes.
#[inline(always)]
pub(crate) fn within<T>(elements: Range<usize>, size: usize) -> Result<Range<usize>> {
    let (Range { start, end }, unit) = (elements, size_of::<T>());
    if start > end || end.checked_mul(unit).is_none_or(|end| end > size) {
        let (offset, len) =
            (start as i128 * unit as i128, end.saturating_sub(start).saturating_mul(unit));
        return Err(ErrorKind::OutOfBuffer { offset, len, size }.into());
    }
    Ok(start * unit..end * unit)
}

impl<T: Pod> Source<T> for InWindow<T> {
    #[inline(always)]
    fn source(&self, window: Option<&raw::Window>) -> Side<'_> {
        let alone = || Error::invalid("a part of a window serves only that window's operations");
        let own = window.ok_or_else(alone)?.own_part();
        let bytes = within::<T>(
            self.start..self.end.unwrap_or(own.size / size_of::<T>().max(1)),
            own.size,
        )?;
        let local = Local::bytes(own.base.wrapping_add(bytes.start), bytes.len());
        Ok(Described { side: Local { lasting: true, ..local }, datatype: None })
    }
}

impl<T: Pod> Destination<T> for InWindow<T> {
    #[inline(always)]
    fn destination(&mut self, window: Option<&raw::Window>) -> Side<'_> {
        self.source(window)
    }
}

/// A buffer or a displacement, with a datatype that says which of its bytes are meant.
#[derive(Clone, Copy, Debug)]
pub struct Shaped<'d, B> {
    base: B,
    shape: Shape<'d>,
}

#[derive(Clone, Copy, Debug)]
struct Shape<'d> {
    datatype: &'d Datatype,
    start: usize,
    count: usize,
}

/// Lays `datatype` over a buffer, from its first element, or over a target's memory, from a
/// displacement. A datatype that leaves its buffer or window is an error.
///
/// ```
/// use transom::{Datatype, shaped};
///
/// let job = transom::join()?;
/// let window = job.allocate::<i32>(3)?;
/// let odd = Datatype::of::<i32>().vector(3, 1, 2)?;
/// window.fence(|epoch| epoch.put(job.rank(), 0, shaped(&[1, 2, 3, 4, 5, 6], &odd).at(1)))?;
/// assert_eq!(window.local().to_vec(), [2, 4, 6]);
/// # Ok::<(), transom::Error>(())
/// ```
#[inline(always)]
pub fn shaped<B>(base: B, datatype: &Datatype) -> Shaped<'_, B> {
    Shaped { base, shape: Shape { datatype, start: 0, count: 1 } }
}

impl<B> Shaped<'_, B> {
    /// Starts the datatype this many elements further on, as one with negative strides needs.
    #[inline(always)]
    #[must_use]
    pub fn at(self, start: usize) -> Self {
        Self { shape: Shape { start, ..self.shape }, ..self }
    }

    /// Repeats the datatype `count` times, an extent apart.
    #[inline(always)]
    #[must_use]
    pub fn times(self, count: usize) -> Self {
        Self { shape: Shape { count, ..self.shape }, ..self }
    }

    /// The buffer.
    pub fn into_inner(self) -> B {
        self.base
    }
}

impl<'d> Shape<'d> {
    #[inline(always)]
    fn lay<T>(self, whole: Described<'_, Local<'_>>) -> Side<'d> {
        if whole.datatype.is_some() {
            return Err(Error::invalid(
                "a buffer can have one datatype; nest the datatypes instead",
            ));
        }
        let (layout, size) = (self.datatype.layout(self.count)?, whole.side.layout.size());
        let (start, span) = (self.start as i128 * size_of::<T>() as i128, layout.span());
        let offset = start + span.start as i128;
        if offset < 0 || start + span.end as i128 > size as i128 {
            return Err(ErrorKind::OutOfBuffer { offset, len: span.len(), size }.into());
        }
        let Local { base, lasting, .. } = whole.side;
        let local = Local { base: base.wrapping_add(start as usize), layout, lasting };
        Ok(Described { side: local, datatype: Some(self.datatype) })
    }
}

impl<B> Sealed for Shaped<'_, B> {}

impl<T, B: Source<T>> Source<T> for Shaped<'_, B> {
    #[inline(always)]
    fn source(&self, window: Option<&raw::Window>) -> Side<'_> {
        self.shape.lay::<T>(self.base.source(window)?)
    }
}

impl<T, B: Destination<T>> Destination<T> for Shaped<'_, B> {
    #[inline(always)]
    fn destination(&mut self, window: Option<&raw::Window>) -> Side<'_> {
        self.shape.lay::<T>(self.base.destination(window)?)
    }
}

impl Sealed for usize {}

impl Place for usize {
    #[inline(always)]
    fn place(&self, rank: Rank, bytes: usize) -> Result<Described<'_, Remote<'_>>> {
        let local = Remote { rank, displacement: *self, layout: Layout::bytes(bytes) };
        Ok(Described { side: local, datatype: None })
    }
}

impl Place for Shaped<'_, usize> {
    #[inline(always)]
    fn place(&self, rank: Rank, bytes: usize) -> Result<Described<'_, Remote<'_>>> {
        let Shape { datatype, start, count } = self.shape;
        let layout = datatype.layout(count)?;
        if layout.size() != bytes {
            return Err(ErrorKind::SizeMismatch { origin: bytes, target: layout.size() }.into());
        }
        let local = Remote { rank, displacement: self.base.saturating_add(start), layout };
        Ok(Described { side: local, datatype: Some(datatype) })
    }
}
