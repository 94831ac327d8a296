//! Sealed anonymous files, mapped shared.
//!
//! A segment has no name in any file system, so it vanishes with its last user.
//! Its size is sealed, so no process can make another's access fault by truncating it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

/// The size of a huge page, where ordinary ones have 4 KiB.
const HUGE: usize = 2 << 20;
/// From Linux 6.1. The `libc` crate has it only for glibc.
const MADV_COLLAPSE: libc::c_int = 25;

/// Why a segment could not be made or mapped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SegmentError {
    /// The kernel refused.
    #[error("cannot {action} {bytes} bytes of shared memory: {source}")]
    Os {
        /// What was attempted.
        action: &'static str,
        /// The size involved.
        bytes: usize,
        /// The kernel's reason.
        source: io::Error,
    },
    /// The descriptor is not what [`Segment::create`] makes.
    #[error("the descriptor is not a memfd sealed against shrinking")]
    Unsealed,
    /// The maker of a segment laid it out differently.
    #[error(
        "the agent's shared segment has {found} bytes where {expected} are expected; \
         run an agent and a client of the same release"
    )]
    Size {
        /// This build's size.
        expected: usize,
        /// The segment's.
        found: usize,
    },
    /// A job has too many ranks on one node.
    #[error("a job may have {max} ranks on one node, not {0}", max = crate::MAX_LOCAL_RANKS)]
    TooManyRanks(usize),
}

fn refused<E: Into<io::Error>>(action: &'static str, bytes: usize) -> impl Fn(E) -> SegmentError {
    move |error| SegmentError::Os { action, bytes, source: error.into() }
}

/// A mapping of a whole sealed file. Other processes and devices may write it at any time.
#[derive(Debug)]
pub struct Segment {
    base: NonNull<u8>,
    len: usize,
    /// The addresses that it lies in.
    reservation: (*mut u8, usize),
}

// SAFETY: a segment hands out raw pointers and copies only, and any thread may unmap it.
unsafe impl Send for Segment {}
// SAFETY: as above; no method relies on the contents staying still.
unsafe impl Sync for Segment {}

impl Segment {
    /// Makes a zeroed segment of `len` bytes, and the descriptor by which others map it.
    /// Pages are allocated when first touched, or by [`Segment::populate`].
    pub fn create(name: &str, len: usize) -> Result<(Self, OwnedFd), SegmentError> {
        let refused = refused("create", len);
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let fd = fs::memfd_create(name, flags).map_err(&refused)?;
        fs::ftruncate(&fd, len as u64).map_err(&refused)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fs::fcntl_add_seals(&fd, seals).map_err(&refused)?;
        Ok((Self::map(fd.as_fd())?, fd))
    }

    /// Maps a segment that another process made, after checking its seal.
    pub fn map(fd: BorrowedFd<'_>) -> Result<Self, SegmentError> {
        if !fs::fcntl_get_seals(fd).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(SegmentError::Unsealed);
        }
        let len = fs::fstat(fd).map_err(refused("measure", 0))?.st_size as usize;
        // A huge page maps as one only at an address like its offset, so reserve room to choose.
        let reserved = len.saturating_add(if len >= HUGE { HUGE } else { 0 });
        let (none, private) = (ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), reserved, none, private) };
        let start = start.map_err(refused("map", len))?.cast::<u8>();
        let base = start.wrapping_add(start.align_offset(HUGE).min(reserved - len));
        let base = NonNull::new(base).expect("the kernel never picks address 0");
        let segment = Self { base, len, reservation: (start, reserved) };
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: this replaces only part of the reservation.
        unsafe { mm::mmap(base.as_ptr().cast(), len, access, flags, fd, 0) }
            .map_err(refused("map", len))?;
        Ok(segment)
    }

    /// Allocates the pages of `len` bytes from the page boundary `offset`, on this thread's
    /// memory node and in its cgroup, as huge pages where the host allows them.
    pub fn populate(&self, offset: usize, len: usize) -> Result<(), SegmentError> {
        let refused = refused::<io::Error>("allocate", self.len);
        let start = self.range(offset, len).ok_or(refused(io::ErrorKind::InvalidInput.into()))?;
        let advise = |at: usize, len: usize, advice: libc::c_int| {
            // SAFETY: the range is in this mapping, and no advice here changes its contents.
            let failed = unsafe { libc::madvise(start.wrapping_add(at).cast(), len, advice) } != 0;
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        // Few hosts heed the first advice for shared memory. The kernel will still make a huge page
        // from one small one, sooner than it makes the other 511. If not, small ones do the job.
        let _ = advise(0, len, libc::MADV_HUGEPAGE);
        let _ = (0..len / HUGE).try_for_each(|page| {
            advise(page * HUGE, 1, libc::MADV_POPULATE_WRITE)?;
            advise(page * HUGE, HUGE, MADV_COLLAPSE)
        });
        advise(0, len, libc::MADV_POPULATE_WRITE).map_err(refused)
    }

    /// The first byte, page aligned.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    /// The size in bytes, never zero.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes at `offset`, or `None` unless all are inside.
    #[inline]
    pub fn range(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.checked_add(len)? <= self.len).then(|| self.as_ptr().wrapping_add(offset))
    }

    /// Copies bytes out from `offset`, or returns `None` unless all are inside.
    #[must_use]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Option<()> {
        let from = self.range(offset, into.len())?;
        // SAFETY: `range` checked the source, and any bits are valid bytes.
        unsafe { ptr::copy(from, into.as_mut_ptr(), into.len()) };
        Some(())
    }

    /// Copies bytes in at `offset`, or returns `None` unless all fit.
    #[must_use]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        let to = self.range(offset, bytes.len())?;
        // SAFETY: `range` checked the destination, which no user expects to stay still.
        unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) };
        Some(())
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and every borrow of it has ended.
        // Unmapping a whole mapping cannot fail.
        let _ = unsafe { mm::munmap(self.reservation.0.cast(), self.reservation.1) };
    }
}
