//! Typed views of a segment.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::Segment;
use crate::sync::{AtomicU32, AtomicU64, Line};

/// A type that can live in memory that an untrusted process writes.
///
/// # Safety
///
/// Apart from padding it must consist of atomic integers alone, so that any bits are valid
/// and may change under a shared reference.
pub(crate) unsafe trait Atomics: Sync {}

// SAFETY: an atomic integer.
unsafe impl Atomics for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl Atomics for AtomicU64 {}
// SAFETY: a `T` and padding.
unsafe impl<T: Atomics> Atomics for Line<T> {}
// SAFETY: nothing but `T`s.
unsafe impl<T: Atomics, const N: usize> Atomics for [T; N] {}

/// A reference into a segment that keeps it mapped.
#[derive(Debug)]
pub struct Shared<T: ?Sized> {
    value: NonNull<T>,
    _segment: Arc<Segment>,
}

// SAFETY: it acts as a `&T` whose referent it keeps alive.
unsafe impl<T: ?Sized + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<T> {}

fn locate<T>(segment: &Segment, offset: usize, count: usize) -> Option<NonNull<T>> {
    let start = segment.range(offset, count.checked_mul(size_of::<T>())?)?.cast::<T>();
    NonNull::new(start).filter(|start| start.is_aligned())
}

/// The `T` at `offset`, or `None` if misaligned or out of range.
pub(crate) fn one<T: Atomics>(segment: &Arc<Segment>, offset: usize) -> Option<Shared<T>> {
    Some(Shared { value: locate(segment, offset, 1)?, _segment: segment.clone() })
}

/// The `count` values at `offset`, or `None` if misaligned or out of range.
pub(crate) fn many<T: Atomics>(
    segment: &Arc<Segment>,
    offset: usize,
    count: usize,
) -> Option<Shared<[T]>> {
    let value = NonNull::slice_from_raw_parts(locate(segment, offset, count)?, count);
    Some(Shared { value, _segment: segment.clone() })
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `locate` checked range and alignment, `_segment` keeps the memory mapped,
        // and both constructors demand `Atomics`, for which any bits are valid.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { value: self.value, _segment: self._segment.clone() }
    }
}
