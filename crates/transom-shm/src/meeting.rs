//! The part of a barrier that runs within a node.
//!
//! Each rank writes its own seat, fences, and reads everyone's. So at least one of them sees
//! all the others at its first look, and that one wakes the sleepers or, if the group spans
//! nodes, tells the agent, which later publishes the verdict of the whole group.
//!
//! Between two barriers each rank may also pin one *note* to its seat, for the others to read.

use std::sync::Arc;

use bytemuck::Pod;
use transom_core::Rank;
use transom_core::barrier::Vote;

use crate::shared::{self, Atomics};
use crate::sync::{Acquire, AtomicU64, Line, Relaxed, Release, SeqCst, fence};
use crate::{Segment, Shared, Watchers};

/// The most words in a note.
const NOTE: usize = 31;

#[derive(Debug)]
#[repr(C)]
struct Head {
    watchers: Line<Watchers>,
    /// The last barrier that the agent released, and its vote.
    verdict: Line<(AtomicU64, [AtomicU64; 4])>,
}

#[derive(Debug)]
#[repr(C, align(128))]
struct Seat {
    arrived: AtomicU64,
    /// By the barrier's parity: a rank can be one barrier ahead of those who read this.
    tags: [AtomicU64; 2],
    left: AtomicU64,
    /// The processor on which the rank last arrived.
    cpu: AtomicU64,
    /// The barrier after which the note was pinned, and its words.
    note: Line<(AtomicU64, [AtomicU64; NOTE])>,
}

// SAFETY: every field is made of atomics.
unsafe impl Atomics for Head {}
// SAFETY: every field is made of atomics.
unsafe impl Atomics for Seat {}

#[inline]
fn this_cpu() -> u64 {
    // SAFETY: it takes no argument and changes nothing.
    unsafe { libc::sched_getcpu() as u64 }
}

/// Where the ranks of one group on one node meet. Barriers are numbered from 1.
#[derive(Clone, Debug)]
pub struct Meeting {
    head: Shared<Head>,
    seats: Shared<[Seat]>,
}

impl Meeting {
    /// The size of a meeting of `seats` ranks. It must be 128-byte aligned and zeroed.
    pub fn size(seats: usize) -> usize {
        size_of::<Head>() + seats * size_of::<Seat>()
    }

    /// The meeting at `offset`, or `None` if misaligned or out of range.
    pub fn at(segment: &Arc<Segment>, offset: usize, seats: usize) -> Option<Self> {
        let head = shared::one(segment, offset)?;
        Some(Self { head, seats: shared::many(segment, offset + size_of::<Head>(), seats)? })
    }

    /// Those asleep until a barrier ends.
    #[inline]
    pub fn watchers(&self) -> &Watchers {
        &self.head.watchers.0
    }

    /// Starts to claim the seat's cache line, while earlier stores are still claiming theirs.
    #[inline]
    pub fn approach(&self, seat: usize) {
        crate::kernel::prefetch::<true>(std::ptr::from_ref(&self.seats[seat]).cast());
    }

    /// Enters barrier `number` with the tag of the call being made.
    #[inline]
    pub fn arrive(&self, seat: usize, number: u64, tag: u64) {
        let seat = &self.seats[seat];
        seat.tags[number as usize % 2].store(tag, Relaxed);
        seat.cpu.store(this_cpu(), Relaxed);
        seat.arrived.store(number, Release);
        fence(SeqCst);
    }

    /// The first seat, from `seat` on, that has not entered barrier `number`.
    #[inline]
    pub fn absent(&self, seat: usize, number: u64) -> Option<usize> {
        (seat..self.seats.len()).find(|&seat| self.seats[seat].arrived.load(Acquire) < number)
    }

    /// Whether any seat that has not entered barrier `number` was last on this processor.
    pub fn lacks_one_from_here(&self, number: u64) -> bool {
        let (here, absent) = (this_cpu(), |seat: &&Seat| seat.arrived.load(Relaxed) < number);
        self.seats.iter().filter(absent).any(|seat| seat.cpu.load(Relaxed) == here)
    }

    /// The vote of a barrier that nobody is absent from, given the rank in each seat.
    #[inline]
    pub fn vote(&self, number: u64, ranks: &[Rank]) -> Vote {
        let tags = self.seats.iter().map(|seat| seat.tags[number as usize % 2].load(Relaxed));
        let votes = ranks.iter().zip(tags).map(|(&rank, tag)| Vote::new(rank, tag));
        votes.reduce(Vote::merge).expect("the caller has a seat")
    }

    /// Publishes the vote of the whole group. Wake the watchers next.
    pub fn release(&self, number: u64, vote: Vote) {
        let (released, words) = &self.head.verdict.0;
        let vote: [u64; 4] = bytemuck::cast(vote);
        words.iter().zip(vote).for_each(|(word, value)| word.store(value, Relaxed));
        released.store(number, Release);
        fence(SeqCst);
    }

    /// The vote of the whole group, once the agent has released barrier `number`.
    #[inline]
    pub fn verdict(&self, number: u64) -> Option<Vote> {
        let (released, words) = &self.head.verdict.0;
        (released.load(Acquire) >= number)
            .then(|| bytemuck::cast(words.each_ref().map(|word| word.load(Relaxed))))
    }

    /// Pins a note to `seat`, after barrier `number`. Wake its readers next.
    pub fn pin<T: Pod>(&self, seat: usize, number: u64, note: &T) {
        const { assert!(size_of::<T>() <= 8 * NOTE) };
        let ((pinned, words), mut values) = (&self.seats[seat].note.0, [0; NOTE]);
        bytemuck::cast_slice_mut(&mut values)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(note));
        words.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        pinned.store(number, Release);
        fence(SeqCst);
    }

    /// The note that `seat` has pinned after barrier `number`, if it has. It stays until the next.
    pub fn note<T: Pod>(&self, seat: usize, number: u64) -> Option<T> {
        let (pinned, words) = &self.seats[seat].note.0;
        (pinned.load(Acquire) == number).then(|| {
            let values = words.each_ref().map(|word| word.load(Relaxed));
            bytemuck::pod_read_unaligned(&bytemuck::cast_slice(&values)[..size_of::<T>()])
        })
    }

    /// Promises that the rank in `seat` will not look at the meeting again.
    pub fn leave(&self, seat: usize) {
        self.seats[seat].left.store(1, Release);
    }

    /// Whether every rank has left.
    pub fn is_deserted(&self) -> bool {
        self.seats.iter().all(|seat| seat.left.load(Acquire) != 0)
    }
}
