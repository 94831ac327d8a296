//! Counts one rank's operations where its agent can read them.
//!
//! Each thread has a table of its own, so counting is a plain load and store. Threads beyond
//! the number of tables share the last one, and pay for atomic additions.

use transom_core::{Kind, Path, Tally, Traffic};

use crate::Shared;
use crate::sync::{AtomicU64, Relaxed};
use crate::thread::{self, NUMBERS};

pub(crate) type Tables = [[[AtomicU64; 2]; Traffic::CELLS]; NUMBERS + 1];

/// One rank's counters.
#[derive(Clone, Debug)]
pub struct Counters(pub(crate) Shared<Tables>);

impl Counters {
    /// Counts one operation.
    #[inline(always)]
    pub fn count(&self, kind: Kind, path: Path, bytes: usize) {
        let (table, cell) = (thread::number(), Traffic::cell(kind, path, bytes));
        if table >= NUMBERS {
            return self.count_shared(cell, bytes);
        }
        for (word, amount) in self.0[table][cell].iter().zip([1, bytes as u64]) {
            word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
        }
    }

    #[cold]
    fn count_shared(&self, cell: usize, bytes: usize) {
        thread::take_number();
        for (word, amount) in self.0[NUMBERS][cell].iter().zip([1, bytes as u64]) {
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
