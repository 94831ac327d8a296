//! Finds conflicting accesses to one rank's part of a window.
//!
//! An access stays in the ledger from before it is issued until the call that completes it,
//! so two that meet here were in progress together: nothing is reported wrongly.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Rank;
use crate::wire::coded;

coded! {
    /// How an access uses memory.
    Use, "an unknown use of memory" {
        /// A get, or the origin buffer of a put.
        Read,
        /// A put, or the origin buffer of a get.
        Write,
        /// An atomic read.
        AtomicRead,
        /// Any other atomic operation.
        AtomicWrite,
    }
}

impl Use {
    fn conflicts(self, other: Self) -> bool {
        let both = |is: fn(Self) -> bool| is(self) && is(other);
        !both(|usage| matches!(usage, Self::Read | Self::AtomicRead))
            && !both(|usage| matches!(usage, Self::AtomicRead | Self::AtomicWrite))
    }
}

/// Disjoint ranges: the end of each, by its start.
#[derive(Debug, Default)]
struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    fn overlap(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..range.end).next_back()?;
        (end > range.start).then(|| start.max(range.start)..end.min(range.end))
    }

    fn add(&mut self, mut range: Range<u64>) {
        while let Some((&start, &end)) = self.0.range(..=range.end).next_back()
            && end >= range.start
        {
            self.0.remove(&start);
            range = start.min(range.start)..end.max(range.end);
        }
        self.0.insert(range.start, range.end);
    }
}

/// The unfinished accesses to one rank's part of a window.
#[derive(Debug, Default)]
pub struct Ledger(Vec<(Rank, Use, Ranges)>);

impl Ledger {
    /// Enters an access, or names an origin and some bytes that it conflicts with.
    pub fn claim(
        &mut self,
        origin: Rank,
        usage: Use,
        ranges: &[Range<u64>],
    ) -> Result<(), (Rank, Range<u64>)> {
        for (rival, _, held) in self.0.iter().filter(|(_, other, _)| usage.conflicts(*other)) {
            if let Some(bytes) = ranges.iter().find_map(|range| held.overlap(range)) {
                return Err((*rival, bytes));
            }
        }
        let known = self.0.iter().position(|entry| (entry.0, entry.1) == (origin, usage));
        let index = known.unwrap_or_else(|| {
            self.0.push((origin, usage, Ranges::default()));
            self.0.len() - 1
        });
        ranges.iter().for_each(|range| self.0[index].2.add(range.clone()));
        Ok(())
    }

    /// Forgets the accesses of `origin`, which are complete, or all of them but its puts.
    pub fn release(&mut self, origin: Rank, keep_puts: bool) {
        self.0.retain(|entry| entry.0 != origin || keep_puts && entry.1 == Use::Write);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_names_the_rival_and_the_shared_bytes_until_released() {
        let mut ledger = Ledger::default();
        ledger.claim(Rank(1), Use::Write, &[0..8, 16..24, 8..12]).unwrap();
        ledger.claim(Rank(2), Use::Write, &[12..16, 24..32]).unwrap();
        assert_eq!(ledger.claim(Rank(3), Use::Read, &[40..48, 4..14]), Err((Rank(1), 4..12)));
        ledger.release(Rank(1), false);
        assert_eq!(ledger.claim(Rank(3), Use::Read, &[40..48, 4..14]), Err((Rank(2), 12..14)));
    }

    #[test]
    fn reads_agree_with_reads_and_atomics_with_atomics() {
        let uses = [Use::Read, Use::Write, Use::AtomicRead, Use::AtomicWrite];
        let table = uses.map(|a| uses.map(|b| u8::from(a.conflicts(b))));
        assert_eq!(table, [[0, 1, 0, 1], [1, 1, 1, 1], [0, 1, 0, 0], [1, 1, 0, 0]]);
    }
}
