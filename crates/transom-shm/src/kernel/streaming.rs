//! Writes a long message past the caches, when its reader shares none with this core.
//!
//! Without a fast string move, each store first takes its line back from the reader. Between AMD's
//! core complexes that halves the speed, and within one it is twice as fast as going through memory.
//! A virtual machine hides which case it is, and may change it, so each message times one line.

use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use super::cpu::{LINE, moves_strings_fast};

/// A shorter message would not repay the timing.
pub const LEAST: usize = 16 << 10;
/// A line that takes longer to claim than this was in no cache that this core shares.
const NEAR: Duration = Duration::from_nanos(110);

/// Whether [`copy`] is the faster way to write `len` bytes at `to`.
///
/// # Safety
///
/// They must be this thread's to overwrite, and `len` must not be 0.
pub unsafe fn pays(to: *mut u8, len: usize) -> bool {
    !moves_strings_fast() && {
        // SAFETY: the caller's promise. The middle is out of the prefetcher's reach.
        let byte = unsafe { AtomicU8::from_ptr(to.add(len / 2)) };
        fence(SeqCst);
        let start = Instant::now();
        byte.store(0, SeqCst);
        start.elapsed() > NEAR
    }
}

/// Moves `len` bytes, at least a line, and leaves few of them in this core's cache.
///
/// # Safety
///
/// They must be valid to read at `from` and to write at `to`, and the two must not overlap.
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    let head = to.addr().wrapping_neg() % LINE;
    let tail = len - (len - head) % LINE;
    // SAFETY: the three parts make up the caller's `len` bytes, and the middle one is whole aligned
    // lines. The fence puts its stores before any later one.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        for at in (head..tail).step_by(LINE) {
            let (to, from) = (to.add(at).cast::<__m128i>(), from.add(at).cast::<__m128i>());
            (0..4).for_each(|nth| _mm_stream_si128(to.add(nth), _mm_loadu_si128(from.add(nth))));
        }
        _mm_sfence();
        ptr::copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
    }
}
