//! The reduction kernels: each operation's arithmetic, spread over vector lanes.

use std::mem::MaybeUninit;

use transom_core::plan::Places;
use transom_core::{Op, Scalar};

use super::Side;
use super::arithmetic::{self, Combine, Visitor};
use super::cpu::{LINE, Level, PAGE, load_masked, per_level, store_masked};
use super::track::{Ragged, Track, each};
use super::walk::{self, Kernel};

/// From this length on, a run is split so that its stores are aligned.
const LONG: usize = 2048;

/// Combines `N` values. Working on private copies tells the compiler that the sides do not
/// overlap, so it uses vectors with no check.
#[inline(always)]
unsafe fn lanes<C: Combine, const N: usize>(to: *mut u8, from: *const u8) {
    // Keeps the compiler from vectorising across calls, with gathers, which is 20 times slower.
    std::hint::black_box(());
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

/// Combines the whole values in `len` bytes: by lines, and then what is left under a mask
/// or by halves.
#[inline(always)]
unsafe fn run<C: Combine, const MASKS: bool>(to: *mut u8, from: *const u8, len: usize) {
    let size = size_of::<C::Value>();
    if const { !C::VECTORISES } {
        for at in (0..len / size).map(|value| value * size) {
            // SAFETY: a whole value lies here, within the `len` bytes that the caller vouches for.
            unsafe { C::apply(to.add(at), from.add(at)) };
        }
        return;
    }
    let mut at = 0;
    macro_rules! by {
        ($($n:literal)*) => {$(
            if const { $n * size_of::<C::Value>() == LINE } {
                while len - at >= LINE {
                    // SAFETY: a line more lies within the `len` bytes.
                    unsafe { lanes::<C, $n>(to.add(at), from.add(at)) };
                    at += LINE;
                }
                if MASKS && at < len {
                    // SAFETY: only the rest of the `len` bytes is accessed, and the copies are lines.
                    unsafe {
                        let mut ours = load_masked(to.add(at), len - at);
                        let theirs = load_masked(from.add(at), len - at);
                        lanes::<C, $n>(ours.as_mut_ptr().cast(), theirs.as_ptr().cast());
                        store_masked(to.add(at), len - at, ours);
                    }
                }
            } else if const { !MASKS && $n * size_of::<C::Value>() < LINE } {
                if len - at >= $n * size {
                    // SAFETY: that many more values lie within the `len` bytes.
                    unsafe { lanes::<C, $n>(to.add(at), from.add(at)) };
                    at += $n * size;
                }
            }
        )*};
    }
    by!(64 32 16 8 4 2 1);
}

/// Combines `count` blocks of `len` bytes, at a stride on each side. It uses no masks: the
/// branches repeat, and a masked store stalls the next row's loads at strides of whole pages.
#[inline(always)]
unsafe fn rows<C: Combine, const _MASKS: bool>(
    mut to: *mut u8,
    to_stride: isize,
    mut from: *const u8,
    from_stride: isize,
    count: usize,
    len: usize,
) {
    for _ in 0..count {
        // SAFETY: the caller vouches for each block.
        unsafe { run::<C, false>(to, from, len) };
        (to, from) = (to.wrapping_offset(to_stride), from.wrapping_offset(from_stride));
    }
}

per_level!(fn rows_at<C: Combine> = rows(
    to: *mut u8, to_stride: isize, from: *const u8, from_stride: isize, count: usize, len: usize
));

#[inline(always)]
unsafe fn ragged<C: Combine, const MASKS: bool>(blocks: &Ragged) {
    blocks.each(
        #[inline(always)]
        |to, from, len| {
            // SAFETY: the caller vouches for each block.
            unsafe { run::<C, MASKS>(to, from, len) }
        },
    );
}

per_level!(fn ragged_at<C: Combine> = ragged(blocks: &Ragged));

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
    ragged: unsafe fn(&Ragged),
    singles: unsafe fn(&Track, &Track, usize),
}

impl Visitor for Level {
    type Output = Reducer;

    #[inline(always)]
    fn visit<C: Combine>(self) -> Reducer {
        let (size, singles) = (size_of::<C::Value>(), singles::<C>);
        if const { C::VECTORISES } {
            Reducer { size, rows: rows_at::<C>(self), ragged: ragged_at::<C>(self), singles }
        } else {
            Reducer { size, rows: rows::<C, false>, ragged: ragged::<C, false>, singles }
        }
    }
}

impl Kernel for Reducer {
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

    #[inline(always)]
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

    #[inline(always)]
    unsafe fn ragged(&self, blocks: &Ragged) {
        // SAFETY: the caller vouches for the blocks.
        unsafe { (self.ragged)(blocks) }
    }
}

/// The widest vectors up to `level` that suit `to`. Rows that lie whole pages apart look alike to the CPU's
/// store queue, and loads stall if it holds many of them: narrower stores keep them few.
#[inline(always)]
fn widest_for(to: &Side, level: Level) -> Level {
    match to.layout.as_strided() {
        Some((_, stride, 16.., 128..288)) if stride % PAGE == 0 => Level::Baseline,
        #[cfg(target_arch = "x86_64")]
        Some((_, stride, 16.., 288..448)) if stride % PAGE == 0 => level.min(Level::Avx2),
        _ => level,
    }
}

/// [`reduce`](super::reduce) at a `level` that this CPU must support, for all but a plain copy.
pub unsafe fn reduce(level: Level, op: Op, scalar: Scalar, to: &Side, from: &Side, len: usize) {
    let Some(reducer) = arithmetic::select(op, scalar, widest_for(to, level)) else { return };
    // SAFETY: the caller's promise.
    unsafe { walk::walk(&reducer, to, from, len) }
}
