//! The copy kernels.

use std::mem::MaybeUninit;
use std::ptr;

use super::Side;
use super::cpu::{LINE, Level, load_masked, per_level, store_masked};
use super::track::{Ragged, Track, each};
use super::walk::{self, Kernel};

/// From this length on, a string move beats a vector loop.
const LONG: usize = 4096;
/// The least and most that glibc's `memmove` gives to a string move on AMD's processors.
const FIRST_STRING: usize = 2048;
#[cfg(target_arch = "x86_64")]
const LAST_STRING: usize = 1 << 20;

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
            33..FIRST_STRING => ptr::copy(from, to, len),
            FIRST_STRING.. => move_long(to, from, len),
            17..=32 => both_ends::<u128>(to, from, len),
            4..=7 => both_ends::<u32>(to, from, len),
            2..=3 => both_ends::<u16>(to, from, len),
            1 => both_ends::<u8>(to, from, 1),
            0 => {}
        }
    }
}

/// Moves at least a line. A string move to an aligned address writes whole lines without
/// first fetching them, which counts most when another core holds them; `memmove` neither
/// uses one at every length nor aligns it, and uses one even where it is slow.
unsafe fn move_long(to: *mut u8, from: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    match (to.addr().abs_diff(from.addr()) >= len).then(super::cpu::moves_strings_fast) {
        Some(true) if len >= LONG => {
            let head = to.addr().wrapping_neg() % LINE;
            // SAFETY: both moves lie within the caller's `len` bytes, which do not overlap. The
            // direction flag is clear on entry to inline assembly.
            return unsafe {
                ptr::copy(from, to, LINE);
                std::arch::asm!(
                    "rep movsb",
                    inout("rdi") to.add(head) => _,
                    inout("rsi") from.add(head) => _,
                    inout("rcx") len - head => _,
                    options(nostack, preserves_flags),
                );
            };
        }
        Some(false) if len <= LAST_STRING => {
            per_level!(fn lines_at = lines(to: *mut u8, from: *const u8, len: usize));
            // SAFETY: the caller's promise; the two do not overlap, and the level is this CPU's.
            return unsafe { lines_at(Level::detect())(to, from, len) };
        }
        _ => {}
    }
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from, to, len) }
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
unsafe fn lines<const _MASKS: bool>(to: *mut u8, from: *const u8, len: usize) {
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
unsafe fn move_blocks<const _MASKS: bool>(to: &Track, from: &Track, count: usize, len: usize) {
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
        129..LONG => each_block!(|to, from| lines::<false>(to, from, len)),
        LONG.. => each_block!(|to, from| move_long(to, from, len)),
        0 => {}
    }
}

per_level!(fn move_blocks_at = move_blocks(to: &Track, from: &Track, count: usize, len: usize));

/// Masked moves spare short blocks a mispredicted branch on their length.
#[inline(always)]
unsafe fn move_ragged<const MASKS: bool>(blocks: &Ragged) {
    blocks.each(
        #[inline(always)]
        |to, from, len| {
            // SAFETY: the caller vouches for `len` bytes at each block, and no arm moves more.
            unsafe {
                match len {
                    ..=LINE if MASKS => store_masked(to, len, load_masked(from, len)),
                    65..=128 => both_ends::<[u8; LINE]>(to, from, len),
                    _ => copy_bytes(to, from, len),
                }
            }
        },
    );
}

per_level!(fn move_ragged_at = move_ragged(blocks: &Ragged));

struct Mover(Level);

impl Kernel for Mover {
    #[inline(always)]
    unsafe fn blocks(&self, to: &Track, from: &Track, count: usize, len: usize) {
        // SAFETY: the caller vouches for the memory, and the caller of `copy` for the level.
        unsafe { move_blocks_at(self.0)(to, from, count, len) }
    }

    #[inline(always)]
    unsafe fn ragged(&self, blocks: &Ragged) {
        // SAFETY: as in `blocks`.
        unsafe { move_ragged_at(self.0)(blocks) }
    }

    #[inline(always)]
    unsafe fn run(&self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy_bytes(to, from, len) }
    }
}

/// [`copy`](super::copy) at a `level` that this CPU must support.
pub unsafe fn copy(level: Level, to: &Side, from: &Side, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { walk::walk(&Mover(level), to, from, len) }
}
