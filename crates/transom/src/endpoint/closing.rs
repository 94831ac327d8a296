//! Lets a fence on one node enter its barrier with batches unanswered.
//!
//! An origin does so only if they are few, and are all that its channel holds. So once the barrier
//! is over, its target finds them at the front of its rings, and serves them before it leaves. Until
//! then it serves nothing else: that could come from a rank that has left, and must see them all.

use transom_core::wire::Header;
use transom_shm::Meeting;

/// A fence that this rank is in.
pub(crate) struct Closing {
    /// This rank's number for the window.
    pub window: u32,
    /// Whether an odd number of its fences came before.
    pub odd: bool,
    /// The barrier.
    pub meeting: Meeting,
    pub number: u64,
}

/// Whether a batch must wait for some of these fences to end.
#[inline]
pub(super) fn holds_back(fences: &[Closing], batch: &Header) -> bool {
    let odd = batch.flags & Header::ODD_FENCES != 0;
    !fences.iter().any(|fence| (fence.window, fence.odd) == (batch.window, odd))
        && fences.iter().any(|fence| fence.meeting.absent(0, fence.number).is_none())
}
