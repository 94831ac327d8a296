//! The words by which origins synchronise with one rank's part of one window.
//!
//! They are in shared memory whatever the window's kind, so ranks on the node and the agent
//! use them without the owner's help. Every change ends with a `SeqCst` fence, after which
//! whoever made it passes [`Control::watchers`] to [`Board::notify`](crate::Board::notify).

use std::sync::Arc;

use transom_core::Rank;

use crate::shared::{self, Atomics};
use crate::sync::{AcqRel, Acquire, AtomicU32, AtomicU64, Line, fence_after_update};
use crate::{AccumulateLock, EpochLock, LockMode, Segment, Shared, Watchers};

/// How many signals each rank has in each window.
pub const SIGNALS: usize = 64;

/// A member's bit that flips at each post to it. The member counts its own epochs, so it can
/// tell the next post from the last without writing here.
const ODD: u64 = 1;
/// A member's bit that says "posted to, and not yet completed".
const EXPOSED: u64 = 2;
/// A member's bit that says "holds a shared lock", for those who inspect a hung job.
const SHARING: u64 = 4;
/// Members in a word of such bits.
const PER_WORD: usize = 21;

#[derive(Debug)]
#[repr(C)]
struct Words {
    lock: Line<EpochLock>,
    accumulate: Line<AccumulateLock>,
    /// Read at every change and seldom written, so it stays in every cache.
    quiet: Line<(Watchers, AtomicU32)>,
    signals: [AtomicU64; SIGNALS],
}

// SAFETY: every field is made of atomics.
unsafe impl Atomics for Words {}

/// A view of one control block.
#[derive(Clone, Debug)]
pub struct Control {
    words: Shared<Words>,
    /// Three bits for each member of the group.
    posts: Shared<[AtomicU64]>,
}

impl Control {
    /// The size of a block for a group of `members`. It must be 128-byte aligned and zeroed.
    pub fn size(members: usize) -> usize {
        size_of::<Words>() + members.div_ceil(PER_WORD) * 8
    }

    /// The block at `offset`, or `None` if misaligned or out of range.
    pub fn at(segment: &Arc<Segment>, offset: usize, members: usize) -> Option<Self> {
        let words = shared::one(segment, offset)?;
        let posts = shared::many(segment, offset + size_of::<Words>(), members.div_ceil(PER_WORD))?;
        Some(Self { words, posts })
    }

    /// The lock of passive-target epochs.
    #[inline]
    pub fn lock(&self) -> &EpochLock {
        &self.words.lock.0
    }

    /// The lock that makes accumulates atomic.
    #[inline]
    pub fn accumulate(&self) -> &AccumulateLock {
        &self.words.accumulate.0
    }

    /// Those asleep until something here changes.
    #[inline]
    pub fn watchers(&self) -> &Watchers {
        &self.words.quiet.0.0
    }

    /// Announces that the owner will start no more epochs, as it is freeing the window.
    pub fn close(&self) {
        self.words.quiet.0.1.swap(1, AcqRel);
        fence_after_update();
    }

    /// Whether the owner has called [`Control::close`].
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.words.quiet.0.1.load(Acquire) != 0
    }

    /// The value of a signal below [`SIGNALS`].
    #[inline]
    pub fn signal(&self, index: usize) -> u64 {
        self.words.signals[index].load(Acquire)
    }

    /// Adds `value` to a signal below [`SIGNALS`], or replaces it.
    #[inline]
    pub fn raise(&self, index: usize, value: u64, replace: bool) {
        let signal = &self.words.signals[index];
        _ = if replace { signal.swap(value, AcqRel) } else { signal.fetch_add(value, AcqRel) };
        fence_after_update();
    }

    /// Whether the block has room for `member`. The methods below panic otherwise.
    pub fn admits(&self, member: Rank) -> bool {
        member.index() / PER_WORD < self.posts.len()
    }

    #[inline]
    fn bits(&self, member: Rank, bits: u64) -> (&AtomicU64, u64) {
        (&self.posts[member.index() / PER_WORD], bits << (member.index() % PER_WORD * 3))
    }

    /// Notes that `member` has been granted the lock.
    #[inline]
    pub fn note_grant(&self, mode: LockMode, member: Rank) {
        if mode == LockMode::Shared {
            let (word, mask) = self.bits(member, SHARING);
            word.fetch_or(mask, AcqRel);
        }
    }

    /// Releases the lock that `member` holds.
    #[inline(always)]
    pub fn unlock(&self, mode: LockMode, member: Rank, may_lease: bool) {
        if mode == LockMode::Shared {
            let (word, mask) = self.bits(member, SHARING);
            word.fetch_and(!mask, AcqRel);
        }
        self.lock().unlock(mode, may_lease);
    }

    /// Whether `member` holds a shared lock.
    pub fn is_shared_by(&self, member: Rank) -> bool {
        let (word, mask) = self.bits(member, SHARING);
        word.load(Acquire) & mask != 0
    }

    /// Starts to claim the cache line that [`Control::complete`] will write.
    #[inline]
    pub fn approach(&self, member: Rank) {
        crate::kernel::prefetch::<true>(std::ptr::from_ref(self.bits(member, 0).0).cast());
    }

    /// Exposes the window to `member` for one epoch. It must not be exposed already.
    #[inline]
    pub fn post(&self, member: Rank) {
        let (word, mask) = self.bits(member, ODD | EXPOSED);
        word.fetch_xor(mask, AcqRel);
        fence_after_update();
    }

    /// Whether `member` has been posted to an odd number of times.
    #[inline]
    fn has_odd_posts(&self, member: Rank) -> bool {
        let (word, mask) = self.bits(member, ODD);
        word.load(Acquire) & mask != 0
    }

    /// Whether the post that `member` awaits has come. `None` means not yet, and `false` never.
    #[inline]
    pub fn has_posted(&self, member: Rank, odd: bool) -> Option<bool> {
        let closed = self.is_closed();
        let posted = self.has_odd_posts(member) == odd;
        (posted || closed).then_some(posted)
    }

    /// Ends the access epoch of `member`.
    #[inline]
    pub fn complete(&self, member: Rank) {
        let (word, mask) = self.bits(member, EXPOSED);
        word.fetch_and(!mask, AcqRel);
        fence_after_update();
    }

    /// Whether `member` has been posted to and has not completed.
    #[inline]
    pub fn is_exposed_to(&self, member: Rank) -> bool {
        let (word, mask) = self.bits(member, EXPOSED);
        word.load(Acquire) & mask != 0
    }
}
