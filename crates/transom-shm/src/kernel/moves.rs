//! The copy kernels.

use std::mem::MaybeUninit;
use std::ptr;

use super::Side;
use super::cpu::{LINE, Level, per_level};
use super::walk::{self, Kernel, Track, Walker, each};

/// From this length on, a call to the C library's `memmove` pays.
const LONG: usize = 2048;

/// Moves `len` contiguous bytes, which may overlap. A constant `len` folds, and a tiny one
/// makes no call.
///
/// # Safety
///
/// `len` bytes must be valid to read at `from` and to write at `to`.
#[inline(always)]
pub unsafe fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise; each arm's type is no longer than `len`.
    unsafe {
        match len {
            8..=16 => both_ends::<u64>(to, from, len),
            33.. => ptr::copy(from, to, len),
            17..=32 => both_ends::<u128>(to, from, len),
            4..=7 => both_ends::<u32>(to, from, len),
            2..=3 => both_ends::<u16>(to, from, len),
            1 => both_ends::<u8>(to, from, 1),
            0 => {}
        }
    }
}

/// Moves `len` bytes, from one `T` to two, as a first and a last `T`.
#[inline(always)]
unsafe fn both_ends<T>(to: *mut u8, from: *const u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both lie within the `len` bytes that the caller vouches for.
    unsafe {
        let head = from.cast::<MaybeUninit<T>>().read_unaligned();
        let tail = from.add(last).cast::<MaybeUninit<T>>().read_unaligned();
        to.cast::<MaybeUninit<T>>().write_unaligned(head);
        to.add(last).cast::<MaybeUninit<T>>().write_unaligned(tail);
    }
}

/// Moves `len` bytes, at least a line, with aligned stores between the first and last.
#[inline(always)]
unsafe fn lines(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: every line starts at or before `len - LINE`.
    let line = |at: usize| unsafe { ptr::copy(from.add(at), to.add(at), LINE) };
    line(0);
    let mut at = LINE - to.addr() % LINE;
    while at < len - LINE {
        line(at);
        at += LINE;
    }
    line(len - LINE);
}

/// Moves `count` blocks of `len` bytes, in a loop made for that class of length.
#[inline(always)]
unsafe fn move_blocks(to: &Track, from: &Track, count: usize, len: usize) {
    macro_rules! each_block {
        (|$to:ident, $from:ident| $body:expr) => {
            each(to, from, count, len, |$to, $from| {
                // SAFETY: the caller vouches for `len` bytes at each block; no arm moves more.
                unsafe { $body }
            })
        };
    }
    macro_rules! two_of {
        ($n:literal) => {
            each_block!(|to, from| {
                ptr::copy(from, to, $n);
                ptr::copy(from.add(len - $n), to.add(len - $n), $n);
            })
        };
    }
    match len {
        1 => each_block!(|to, from| ptr::copy(from, to, 1)),
        4 => each_block!(|to, from| ptr::copy(from, to, 4)),
        8 => each_block!(|to, from| ptr::copy(from, to, 8)),
        16 => each_block!(|to, from| ptr::copy(from, to, 16)),
        2..4 => two_of!(2),
        5..8 => two_of!(4),
        9..16 => two_of!(8),
        17..=32 => two_of!(16),
        33..=64 => two_of!(32),
        65..=128 => two_of!(64),
        129..LONG => each_block!(|to, from| lines(to, from, len)),
        0 | LONG.. => each_block!(|to, from| ptr::copy(from, to, len)),
    }
}

per_level!(fn move_blocks_at = move_blocks(to: &Track, from: &Track, count: usize, len: usize));

/// Zips with masked moves, which spare short runs a mispredicted branch on their length.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,bmi2")]
unsafe fn zip_masked(to: &mut Walker, from: &mut Walker, left: &mut usize) {
    use std::arch::x86_64::{_bzhi_u64, _mm512_mask_storeu_epi8, _mm512_maskz_loadu_epi8};
    // SAFETY: the caller vouches for the runs, and masked-off bytes are not accessed.
    walk::zip(to, from, left, |to, from, len| unsafe {
        if len <= LINE {
            let mask = _bzhi_u64(u64::MAX, len as u32);
            _mm512_mask_storeu_epi8(to.cast(), mask, _mm512_maskz_loadu_epi8(mask, from.cast()));
        } else {
            ptr::copy(from, to, len);
        }
    });
}

struct Mover(Level);

impl Kernel for Mover {
    #[inline(always)]
    unsafe fn blocks(&self, to: &Track, from: &Track, count: usize, len: usize) {
        // SAFETY: the caller vouches for the memory, and the caller of `copy` for the level.
        unsafe { move_blocks_at(self.0)(to, from, count, len) }
    }

    #[inline(never)]
    unsafe fn zip(&self, to: &mut Walker, from: &mut Walker, left: &mut usize) {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Level::Avx512 {
            // SAFETY: as in `blocks`.
            return unsafe { zip_masked(to, from, left) };
        }
        // SAFETY: the caller vouches for the runs.
        walk::zip(to, from, left, |to, from, len| unsafe { copy_bytes(to, from, len) });
    }
}

/// [`copy`](super::copy) at a `level` that this CPU must support.
pub unsafe fn copy(level: Level, to: &Side, from: &Side, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { walk::walk(&Mover(level), to, from, len) }
}
