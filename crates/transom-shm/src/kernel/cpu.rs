//! What the kernels ask of the CPU: its vector width, masked moves and prefetching.

use std::mem::MaybeUninit;
use std::sync::LazyLock;
#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64 as x86, mem::transmute};

/// The widest vectors that a kernel may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    #[inline]
    pub fn detect() -> Self {
        static LEVEL: LazyLock<Level> = LazyLock::new(|| {
            #[cfg(target_arch = "x86_64")]
            {
                use std::is_x86_feature_detected as has;
                if has!("avx2") && has!("bmi2") {
                    let wide = has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                    return if wide { Level::Avx512 } else { Level::Avx2 };
                }
            }
            Level::Baseline
        });
        *LEVEL
    }
}

/// Compiles an `#[inline(always)]` unsafe function once for each [`Level`], and defines
/// `$name(level)`, which returns the version for that level. The function's last generic
/// argument says whether it may call [`load_masked`] and [`store_masked`].
macro_rules! per_level {
    (fn $name:ident$(<$T:ident: $bound:path>)? = $inner:ident($($arg:ident: $type:ty),*)) => {
        #[inline(always)]
        fn $name$(<$T: $bound>)?(level: Level) -> unsafe fn($($type),*) {
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,bmi2")]
            unsafe fn avx2$(<$T: $bound>)?($($arg: $type),*) {
                // SAFETY: the caller's promise.
                unsafe { $inner::<$($T,)? false>($($arg),*) }
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512bw,avx512dq,avx512vl,bmi2")]
            unsafe fn avx512$(<$T: $bound>)?($($arg: $type),*) {
                // SAFETY: the caller's promise.
                unsafe { $inner::<$($T,)? true>($($arg),*) }
            }

            match level {
                Level::Baseline => $inner::<$($T,)? false>,
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => avx2$(::<$T>)?,
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => avx512$(::<$T>)?,
            }
        }
    };
}
pub(super) use per_level;

/// The size of a cache line.
pub const LINE: usize = 64;

/// Addresses this far apart share a set of the first-level cache.
pub const PAGE: isize = 4096;

/// A cache line's worth of bytes.
pub type Line = MaybeUninit<[u8; LINE]>;

/// Reads `len` bytes, at most a line, with no branch on `len`. Needs `Level::Avx512`.
#[inline(always)]
pub unsafe fn load_masked(from: *const u8, len: usize) -> Line {
    cfg_select! {
        target_arch = "x86_64" => {
            // SAFETY: the caller vouches for the level and `len` bytes; no others are accessed.
            unsafe { transmute(x86::_mm512_maskz_loadu_epi8(x86::_bzhi_u64(!0, len as u32), from.cast())) }
        }
        _ => unreachable!("no masked load of {len} bytes at {from:p} on this CPU"),
    }
}

/// Writes the first `len` bytes of what [`load_masked`] gave.
#[inline(always)]
pub unsafe fn store_masked(to: *mut u8, len: usize, line: Line) {
    cfg_select! {
        target_arch = "x86_64" => {
            // SAFETY: as in `load_masked`.
            unsafe {
                let line = transmute::<Line, x86::__m512i>(line);
                x86::_mm512_mask_storeu_epi8(to.cast(), x86::_bzhi_u64(!0, len as u32), line);
            }
        }
        _ => unreachable!("no masked store of {len} bytes of {line:?} at {to:p} on this CPU"),
    }
}

/// Whether `rep movsb` is this CPU's best long move. AMD's family 0x19 (Zen 3 and 4) advertises
/// it. But Zen 3 runs it at a sixteenth of the speed if the destination lies less than 32 bytes
/// further into its page than the source, as a large block from `malloc` does beside a window.
#[cfg(target_arch = "x86_64")]
pub fn moves_strings_fast() -> bool {
    static FAST: LazyLock<bool> = LazyLock::new(|| {
        let signature = x86::__cpuid(1).eax;
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        std::is_x86_feature_detected!("ermsb") && family != 0x19
    });
    *FAST
}

/// Starts to fetch the line at `at`, which may be any address, to write it or to read it.
#[inline(always)]
pub fn prefetch<const WRITE: bool>(at: *const u8) {
    macro_rules! hint {
        ($write:literal, $read:literal) => {
            // SAFETY: a prefetch never faults and changes nothing that a program can see.
            unsafe {
                if WRITE {
                    std::arch::asm!($write, in(reg) at.addr(), options(nomem, nostack, preserves_flags));
                } else {
                    std::arch::asm!($read, in(reg) at.addr(), options(nomem, nostack, preserves_flags));
                }
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    hint!("prefetchw [{}]", "prefetcht0 [{}]");
    #[cfg(target_arch = "aarch64")]
    hint!("prfm pstl1keep, [{}]", "prfm pldl1keep, [{}]");
}
