//! The reduction kernels: each operation's arithmetic, spread over vector lanes.

use std::mem::MaybeUninit;

use transom_core::plan::Places;
use transom_core::{Op, Scalar};

use super::Side;
use super::arithmetic::{self, Combine, Visitor};
use super::cpu::{LINE, Level, per_level};
use super::walk::{self, Kernel, Track, Walker, each};

/// From this length on, a run is split so that its stores are aligned.
const LONG: usize = 2048;

/// Combines `N` values. Working on private copies tells the compiler that the sides do not
/// overlap, so it uses vectors with no check.
#[inline(always)]
unsafe fn lanes<C: Combine, const N: usize>(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for `N` values on each side, and the copies hold `N`.
    unsafe {
        let mut ours = to.cast::<[MaybeUninit<C::Value>; N]>().read_unaligned();
        let theirs = from.cast::<[MaybeUninit<C::Value>; N]>().read_unaligned();
        for lane in 0..N {
            C::apply(ours[lane].as_mut_ptr().cast(), theirs[lane].as_ptr().cast());
        }
        to.cast::<[MaybeUninit<C::Value>; N]>().write_unaligned(ours);
    }
}

/// Combines the whole values in `len` bytes: by lines, then by halves of what is left.
#[inline(always)]
unsafe fn run<C: Combine>(to: *mut u8, from: *const u8, len: usize) {
    let mut at = 0;
    macro_rules! by {
        ($($n:literal)*) => {$(
            let bytes = $n * size_of::<C::Value>();
            if const { $n * size_of::<C::Value>() <= LINE } {
                while len - at >= bytes {
                    // SAFETY: `bytes` more bytes lie within the `len` that the caller vouches for.
                    unsafe { lanes::<C, $n>(to.add(at), from.add(at)) };
                    at += bytes;
                    if bytes < LINE {
                        break;
                    }
                }
            }
        )*};
    }
    by!(64 32 16 8 4 2 1);
}

/// Combines `count` blocks of `len` bytes, at a stride on each side.
#[inline(always)]
unsafe fn vector_rows<C: Combine>(
    mut to: *mut u8,
    to_stride: isize,
    mut from: *const u8,
    from_stride: isize,
    count: usize,
    len: usize,
) {
    for _ in 0..count {
        // SAFETY: the caller vouches for each block.
        unsafe { run::<C>(to, from, len) };
        (to, from) = (to.wrapping_offset(to_stride), from.wrapping_offset(from_stride));
    }
}

per_level!(fn vector_rows_at<C: Combine> = vector_rows(
    to: *mut u8, to_stride: isize, from: *const u8, from_stride: isize, count: usize, len: usize
));

/// The same, a value at a time and in place.
unsafe fn plain_rows<C: Combine>(
    to: *mut u8,
    to_stride: isize,
    from: *const u8,
    from_stride: isize,
    count: usize,
    len: usize,
) {
    let size = size_of::<C::Value>();
    for block in (0..count).map(usize::cast_signed) {
        let to = Track::strided(to.wrapping_offset(block * to_stride), size.cast_signed());
        let from = Track { base: from.wrapping_offset(block * from_stride).cast_mut(), ..to };
        // SAFETY: the caller vouches for each block, and these are its whole values.
        unsafe { singles::<C>(&to, &from, len / size) };
    }
}

/// Combines `count` blocks of one value each.
#[inline(never)]
unsafe fn singles<C: Combine>(to: &Track, from: &Track, count: usize) {
    // SAFETY: the caller vouches for one value at each address.
    each(to, from, count, 0, |to, from| unsafe { C::apply(to, from) });
}

/// The loops of one operation on one type.
pub struct Reducer {
    size: usize,
    rows: unsafe fn(*mut u8, isize, *const u8, isize, usize, usize),
    singles: unsafe fn(&Track, &Track, usize),
}

impl Visitor for Level {
    type Output = Reducer;

    #[inline(always)]
    fn visit<C: Combine>(self) -> Reducer {
        let rows =
            if const { C::VECTORISES } { vector_rows_at::<C>(self) } else { plain_rows::<C> };
        Reducer { size: size_of::<C::Value>(), rows, singles: singles::<C> }
    }
}

impl Reducer {
    #[inline(always)]
    unsafe fn run(&self, to: *mut u8, from: *const u8, len: usize) {
        let mut head = 0;
        // SAFETY: the two calls cover the caller's `len` bytes, split between two values.
        unsafe {
            if len >= LONG {
                head = (to.addr().wrapping_neg() % LINE) & !(self.size - 1);
                (self.rows)(to, 0, from, 0, 1, head);
            }
            (self.rows)(to.add(head), 0, from.add(head), 0, 1, len - head);
        }
    }
}

impl Kernel for Reducer {
    #[inline]
    unsafe fn blocks(&self, to: &Track, from: &Track, count: usize, len: usize) {
        // SAFETY: the caller vouches for the blocks.
        unsafe {
            match (to.places, from.places) {
                _ if len == self.size => (self.singles)(to, from, count),
                (Places::Stride(to_stride), Places::Stride(from_stride)) if len < LONG => {
                    (self.rows)(to.base, to_stride, from.base, from_stride, count, len);
                }
                _ => each(to, from, count, len, |to, from| self.run(to, from, len)),
            }
        }
    }

    #[inline(never)]
    unsafe fn zip(&self, to: &mut Walker, from: &mut Walker, left: &mut usize) {
        // SAFETY: the caller vouches for the runs.
        walk::zip(to, from, left, |to, from, len| unsafe { self.run(to, from, len) });
    }
}

/// [`reduce`](super::reduce) at a `level` that this CPU must support, for all but a plain copy.
pub unsafe fn reduce(level: Level, op: Op, scalar: Scalar, to: &Side, from: &Side, len: usize) {
    let Some(reducer) = arithmetic::select(op, scalar, level) else { return };
    // SAFETY: the caller's promise.
    unsafe {
        match (to.as_run(len), from.as_run(len)) {
            (Some(to), Some(from)) => reducer.run(to, from, len),
            _ => walk::walk(&reducer, to, from, len),
        }
    }
}
