//! The memory attached to a dynamic window.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Layout;

/// Disjoint ranges of addresses.
#[derive(Debug, Default)]
pub struct Regions {
    /// The end of each range, by its start.
    ends: BTreeMap<u64, u64>,
}

impl Regions {
    /// Adds all of `ranges`, or none: the error is one that overlaps another or an earlier one.
    pub fn attach(&mut self, ranges: &[Range<u64>]) -> Result<(), Range<u64>> {
        for (done, range) in ranges.iter().enumerate() {
            let before = self.ends.range(..range.end).next_back();
            if before.is_some_and(|(_, &end)| end > range.start) {
                self.detach(&ranges[..done]);
                return Err(range.clone());
            }
            self.ends.insert(range.start, range.end);
        }
        Ok(())
    }

    /// Removes ranges that [`Regions::attach`] added.
    pub fn detach(&mut self, ranges: &[Range<u64>]) {
        for range in ranges {
            self.ends.remove(&range.start);
        }
    }

    /// Whether one range holds all `len` bytes at `start`.
    pub fn holds(&self, start: u64, len: u64) -> bool {
        start.checked_add(len).is_some_and(|end| self.reach(start) >= end)
    }

    /// The end of the range that holds `address`, or at most `address` if none does.
    fn reach(&self, address: u64) -> u64 {
        self.ends.range(..=address).next_back().map_or(0, |(_, &end)| end)
    }

    /// The first run, among `len` packed bytes of `layout` from `skip`, that is not wholly
    /// attached when the layout is placed at `base`. A run may cross adjacent ranges.
    pub fn first_gap(
        &self,
        base: u64,
        layout: Layout<'_>,
        skip: usize,
        mut len: usize,
    ) -> Option<(u64, usize)> {
        let span = layout.span();
        if self.holds(base.wrapping_add_signed(span.start as i64), span.len() as u64) {
            return None;
        }
        let mut known = 0..0;
        for (offset, run) in layout.runs(skip) {
            if len == 0 {
                break;
            }
            let (start, run) = (base.wrapping_add_signed(offset as i64), run.min(len));
            len -= run;
            if !known.contains(&start) {
                known = start..start;
            }
            while known.end - start < run as u64 {
                let further = self.reach(known.end);
                if further <= known.end {
                    return Some((start, run));
                }
                known.end = further;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_may_cross_adjacent_ranges_but_not_a_hole() {
        let mut regions = Regions::default();
        regions.attach(&[8..16, 16..24, 32..40]).unwrap();
        let gap = |at, len| regions.first_gap(at, Layout::bytes(len), 0, len);
        assert_eq!((gap(8, 16), gap(32, 8)), (None, None));
        assert_eq!((gap(8, 17), gap(7, 2)), (Some((8, 17)), Some((7, 2))));
        assert_eq!(gap(u64::MAX - 3, 8), Some((u64::MAX - 3, 8)));
    }

    #[test]
    fn a_refused_attach_adds_nothing() {
        let mut regions = Regions::default();
        regions.attach(&[8..16, 64..72]).unwrap();
        assert_eq!(regions.attach(&[32..40, 15..20]), Err(15..20));
        assert!(regions.holds(8, 8) && !regions.holds(32, 1));
    }
}
