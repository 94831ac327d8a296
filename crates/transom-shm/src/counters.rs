//! Counts one rank's operations where its agent can read them.
//!
//! Each thread has a table of its own, so counting is a plain load and store. Threads beyond
//! the number of tables share the last one, and pay for atomic additions.

use std::sync::atomic::AtomicUsize;

use transom_core::{Kind, Path, Tally, Traffic};

use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release};
use crate::{Shared, thread};

/// The number of tables that belong to one thread at a time.
const PRIVATE: usize = 15;

pub(crate) type Tables = [[[AtomicU64; 2]; Traffic::CELLS]; PRIVATE + 1];

/// A bit for each private table that a thread of this process has.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// Gives a table back when its thread ends.
struct Lease(usize);

impl Lease {
    fn new() -> Self {
        let lowest_free = |taken: usize| taken.trailing_ones() as usize;
        let take = |taken| (lowest_free(taken) < PRIVATE).then(|| taken | 1 << lowest_free(taken));
        Self(TAKEN.fetch_update(AcqRel, Acquire, take).map_or(PRIVATE, lowest_free))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        thread::with(|this| this.table.set(PRIVATE));
        TAKEN.fetch_and(!(1 << self.0), Release);
    }
}

thread_local! {
    static LEASE: Lease = Lease::new();
}

/// One rank's counters.
#[derive(Clone, Debug)]
pub struct Counters(pub(crate) Shared<Tables>);

impl Counters {
    /// Counts one operation.
    #[inline(always)]
    pub fn count(&self, kind: Kind, path: Path, bytes: usize) {
        let (table, cell) =
            (thread::with(|this| this.table.get()), Traffic::cell(kind, path, bytes));
        if table >= PRIVATE {
            return self.count_shared(cell, bytes);
        }
        for (word, amount) in self.0[table][cell].iter().zip([1, bytes as u64]) {
            word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
        }
    }

    #[cold]
    fn count_shared(&self, cell: usize, bytes: usize) {
        let table = LEASE.try_with(|lease| lease.0).unwrap_or(PRIVATE);
        thread::with(|this| this.table.set(table));
        for (word, amount) in self.0[PRIVATE][cell].iter().zip([1, bytes as u64]) {
            word.fetch_add(amount, Relaxed);
        }
    }

    /// The totals so far.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = Traffic::default();
        for table in self.0.iter() {
            for (tally, [operations, bytes]) in traffic.0.iter_mut().zip(table) {
                *tally +=
                    Tally { operations: operations.load(Relaxed), bytes: bytes.load(Relaxed) };
            }
        }
        traffic
    }
}
