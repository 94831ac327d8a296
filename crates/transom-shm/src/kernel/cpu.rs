//! What the kernels ask of the CPU: its vector width, and prefetching.

use std::sync::LazyLock;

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
/// `$name(level)`, which returns the version for that level.
macro_rules! per_level {
    (fn $name:ident$(<$T:ident: $bound:path>)? = $inner:ident($($arg:ident: $type:ty),*)) => {
        #[inline(always)]
        fn $name$(<$T: $bound>)?(level: Level) -> unsafe fn($($type),*) {
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,bmi2")]
            unsafe fn avx2$(<$T: $bound>)?($($arg: $type),*) {
                // SAFETY: the caller's promise.
                unsafe { $inner$(::<$T>)?($($arg),*) }
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512bw,avx512dq,avx512vl,bmi2")]
            unsafe fn avx512$(<$T: $bound>)?($($arg: $type),*) {
                // SAFETY: the caller's promise.
                unsafe { $inner$(::<$T>)?($($arg),*) }
            }

            match level {
                Level::Baseline => $inner$(::<$T>)?,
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
