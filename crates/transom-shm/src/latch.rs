//! The word inside every lock, which a thread that keeps taking it comes to hold on lease.
//!
//! An atomic update costs more than all the rest of a small operation. So a thread that has taken
//! a latch [`STREAK`] times in a row leaves it locked, and from then on only says in a *seat* of
//! its own whether it is inside. Anyone else *recalls* the lease: it marks the word, makes a
//! [heavy fence](crate::recall), and reads the seat. The lessee writes its seat and then reads the
//! word, so at least one sees the other, and one of them unlocks it. Neither waits for the other,
//! and whoever comes next finishes the recall of a process that died.
//!
//! A recall costs microseconds, and there is at most one for each streak.

use transom_core::Rank;

use crate::recall::{self, Reach};
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release, SeqCst, fence};
use crate::thread;

const STREAK: u64 = if cfg!(loom) { 1 } else { 1 << 14 };

/// The number of readers or, during a lease, what tells it from the lessee's earlier ones.
const COUNT: u64 = (1 << 22) - 1;
const SEATS: usize = 8;
const SEAT: u64 = (SEATS as u64 - 1) << 22;
const LEASED: u64 = 1 << 29;
/// Someone wants the lease to end, and then has made the fence that tells the lessee so.
const RECALLED: u64 = 1 << 30;
const FENCED: u64 = 1 << 31;

/// The low bit of a seat. The rest names the thread that has it for good.
const INSIDE: u64 = 1;

/// The writer's rank plus one is in the high half.
#[inline(always)]
fn writer(who: Rank) -> u64 {
    u64::from(who.0.wrapping_add(1)) << 32
}

/// The word of a lease to this thread, but for its seat and count.
#[inline(always)]
fn lessee(writer: u64) -> u64 {
    writer | LEASED | (thread::number() as u64) << 25
}

/// A lock for one writer or many readers, which never blocks.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Latch {
    word: AtomicU64,
    /// The last writer, and how many times in a row it has been that.
    streak: AtomicU64,
    leases: AtomicU64,
    seats: [AtomicU64; SEATS],
}

/// How a writer came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entered {
    ByUpdate,
    /// With the lease's word.
    OnLease(u64),
}

impl Latch {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        let seats = [const { AtomicU64::new(0) }; SEATS];
        Self {
            word: AtomicU64::new(0),
            streak: AtomicU64::new(0),
            leases: AtomicU64::new(0),
            seats,
        }
    }

    #[inline(always)]
    fn seat(&self, lease: u64) -> &AtomicU64 {
        &self.seats[(lease >> 22) as usize % SEATS]
    }

    /// Takes it as the writer. A failure may have ended this thread's own lease, so if others can
    /// be asleep on the latch, wake them before waiting.
    #[inline(always)]
    pub fn try_write(&self, who: Rank, reach: Reach) -> Option<Entered> {
        // A load alone would fetch the line once to read it and again to write it.
        crate::kernel::prefetch::<true>(std::ptr::from_ref(self).cast());
        let (word, me) = (self.word.load(Relaxed), lessee(writer(who)));
        if word & !(SEAT | COUNT) == me && self.seat(word).load(Acquire) == me {
            self.seat(word).store(me | INSIDE, Relaxed);
            recall::light();
            if self.word.load(Acquire) == word {
                return Some(Entered::OnLease(word));
            }
            self.step_out(word);
        }
        std::hint::cold_path();
        let take = || self.word.compare_exchange(0, writer(who), Acquire, Relaxed).is_ok();
        (take() || self.recall(reach) && take()).then_some(Entered::ByUpdate)
    }

    /// Takes it as a reader.
    #[inline]
    pub fn try_read(&self, reach: Reach) -> bool {
        let entered = |word: u64| (word < COUNT).then(|| word + 1);
        let take = || self.word.try_update(Acquire, Relaxed, entered).is_ok();
        take() || self.recall(reach) && take()
    }

    /// Counts as a reader at once, unless it is leased. It is held when there is no writer.
    pub fn count_reader(&self, reach: Reach) -> bool {
        self.recall(reach);
        let counted = |word: u64| (word & LEASED == 0).then(|| word.wrapping_add(1));
        self.word.try_update(Relaxed, Relaxed, counted).is_ok()
    }

    #[inline]
    pub fn end_read(&self) {
        self.word.fetch_sub(1, Release);
    }

    /// Ends a writer's turn. Unless that is under a lease, or starts one because `may_lease`, it
    /// calls `release`: [`Latch::clear`] or [`Latch::clear_writer`].
    #[inline(always)]
    pub fn end_write(&self, may_lease: bool, release: impl FnOnce(&Self)) {
        let word = self.word.load(Relaxed);
        if word & LEASED != 0 {
            return self.step_out(word & !(RECALLED | FENCED));
        }
        self.end_unleased(word, may_lease, release);
    }

    #[cold]
    #[inline(never)]
    fn end_unleased(&self, word: u64, may_lease: bool, release: impl FnOnce(&Self)) {
        let (me, last) = (lessee(word), self.streak.load(Relaxed));
        let streak = if may_lease && last & !COUNT == me { last + 1 } else { me };
        self.streak.store(streak, Relaxed);
        if !(streak & COUNT >= STREAK && self.lease(word)) {
            release(self);
        }
    }

    /// Releases a latch that never has readers, with a plain store.
    #[inline(always)]
    pub fn clear(&self) {
        self.word.store(0, Release);
    }

    /// Releases a latch in which readers may have been counted meanwhile.
    #[inline(always)]
    pub fn clear_writer(&self) {
        self.word.fetch_and(COUNT, Release);
        crate::sync::fence_after_update();
    }

    /// Turns the writer's `word` into a lease, if this thread can have one.
    #[cold]
    fn lease(&self, word: u64) -> bool {
        self.streak.store(0, Relaxed);
        let me = lessee(word);
        // Only its own thread ever writes a seat, since one may do so long after its lease ended.
        let ours = self.seats.iter().position(|seat| [me, 0].contains(&seat.load(Relaxed)));
        let Some(seat) = ours.filter(|_| word & COUNT == 0 && thread::has_number()) else {
            return false;
        };
        let lease = me | (seat as u64) << 22 | self.leases.fetch_add(1, Relaxed) & COUNT;
        self.seats[seat].store(me, Relaxed);
        let leased = recall::is_registered()
            && self.word.compare_exchange(word, lease, AcqRel, Relaxed).is_ok();
        fence(SeqCst);
        leased
    }

    /// Ends a turn under `lease`.
    #[inline(always)]
    pub fn step_out(&self, lease: u64) {
        self.seat(lease).store(lease & !(SEAT | COUNT), Release);
        recall::light();
        if self.word.load(Relaxed) != lease {
            self.end_lease(lease);
        }
    }

    /// Unlocks it, if `lease` still holds it. The lessee must be out for good.
    #[cold]
    fn end_lease(&self, lease: u64) {
        let ended = |word: u64| (word & !(RECALLED | FENCED) == lease).then_some(0);
        let _ = self.word.try_update(AcqRel, Acquire, ended);
        fence(SeqCst);
    }

    /// Ends any lease, or has the lessee do so on its way out. Returns whether to try again.
    #[cold]
    fn recall(&self, reach: Reach) -> bool {
        let word = self.word.load(Acquire);
        if word & LEASED == 0 {
            return word == 0;
        }
        let lease = word & !(RECALLED | FENCED);
        let mark = |bit: u64| {
            let marked = |word: u64| (word & !(RECALLED | FENCED) == lease).then_some(word | bit);
            self.word.try_update(AcqRel, Acquire, marked).is_ok()
        };
        let told = word & FENCED != 0 || mark(RECALLED) && reach.heavy() && mark(FENCED);
        if told && self.seat(lease).load(Acquire) & INSIDE == 0 {
            self.end_lease(lease);
        }
        true
    }

    /// The rank of the writer, counting a lessee that is not inside.
    #[inline]
    pub fn writer(&self) -> Option<Rank> {
        ((self.word.load(Acquire) >> 32) as u32).checked_sub(1).map(Rank)
    }

    /// The writer that is inside, if any, and the number of readers.
    pub fn holders(&self) -> (Option<Rank>, u32) {
        match self.word.load(Relaxed) {
            word if word & LEASED == 0 => (self.writer(), (word & COUNT) as u32),
            lease => (self.writer().filter(|_| self.seat(lease).load(Relaxed) & INSIDE != 0), 0),
        }
    }
}
